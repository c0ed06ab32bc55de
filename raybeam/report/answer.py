"""What a sweep's section of the page says in words: the best configuration, and how to use it."""

import shlex
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from raybeam.assets.plugins.files import is_plugin
from raybeam.report.cells import Split
from raybeam.report.effects import worth
from raybeam.report.labels import duration, exact, short_labels, without_hash
from raybeam.report.standings import TIED, WORSE, Ranking
from raybeam.report.study import given_keys, pinned_keys
from raybeam.report.summary import ABSENT
from raybeam.report.tables import Entry
from raybeam.store.folder import ResultsFolder
from raybeam.text import count


@dataclass(frozen=True)
class Answer:
    """About a ranking in which some run has finished."""

    ranking: Ranking
    folder: ResultsFolder

    @property
    def best(self) -> int:
        return self.ranking.sweep.ranked[0]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The best configuration's finished runs, the best on dev first."""
        runs = self.ranking.sweep.finished
        return runs[runs.config == self.best]

    @property
    def configuration(self) -> list[str]:
        """What sets the best apart, or the method of a sweep's only configuration."""
        sweep, run = self.ranking.sweep, self.runs[:1]
        method = "model", "strategy", "loss", "beam_size"
        return sweep.settings(self.best) or [f"{k}={short_labels(run[k]).iloc[0]}" for k in method]

    def scores(self, split: Split) -> dict[str, Entry]:
        """Return the best configuration's scores by name, with the judged one first."""
        sweep = self.ranking.sweep
        return {
            f"{split} {sweep.name_of(metric)}": entry
            for metric in (sweep.metric, *sweep.other_metrics)
            if (entry := sweep.scores(sweep.ranked, metric, split)[0]).text
        }

    @property
    def rivals(self) -> str:
        """Say how many other configurations are not reliably worse, or were left out."""
        verdicts = self.ranking.cells.verdict
        others, tied = len(verdicts) - 1, int((verdicts == TIED).sum())
        if others == 0:
            text = ""
        elif others == 1:
            text = f"The other configuration is {verdicts.iloc[1]}."
        elif tied in (0, others):
            text = f"{'None' if tied else 'Each'} of the other {others:,} is {WORSE}."
        else:
            text = f"{tied:,} of the other {others:,} {'is' if tied == 1 else 'are'} {TIED}."
        if unranked := len(self.ranking.sweep.dev) - len(verdicts):
            runs = self.ranking.sweep.runs
            left_out = runs.status[~runs.config.isin(verdicts.index)]
            why = "pruned" if (left_out == "pruned").all() else "without a finished run"
            text += f" Not ranked: {count(unranked, 'configuration')} {why}."
        return text.strip()

    @property
    def all_keys(self) -> str:
        """The best configuration's keys in full, as arguments of `raybeam train`."""
        sweep = self.ranking.sweep
        run = self.runs.iloc[0] if self.run_with_model is None else self.run_with_model
        scaled = ["epochs"] if run.epochs_factor != 1 else []
        keys = *given_keys(self.runs), *sweep.axes, *scaled, *pinned_keys(run), "seed"
        values = {key: without_hash(exact(run.get(key, ABSENT))) for key in keys}
        words = (f"{key}={value}" for key, value in values.items() if value != ABSENT)
        return shlex.join(word for word in words if word != "preset=none")

    @cached_property
    def run_with_model(self) -> pd.Series | None:
        usable = (r for _, r in self.runs.iterrows() if self.folder.has_whole_model(r.run_id))
        return next(usable, None)

    @property
    def command(self) -> str | None:
        """The command that uses the best configuration's best model, if the folder has one.

        The page may be passed on, so the results folder goes by its last name alone, and a bucket
        by none.
        """
        if (run := self.run_with_model) is None:
            return None
        storage = self.folder.storage
        results = "RESULTS" if storage.on_s3 else storage.root.rpartition("/")[2]
        model = f"{results}/models/{run.run_id}"
        words = ["raybeam", "predict", model, "FILE"]
        names = filter(is_plugin, [run.model, run.task])
        for file in dict.fromkeys(name.rpartition(":")[0] for name in names):
            # --code takes a local file, so for a model on S3 the user must have a copy.
            words += ["--code", file if storage.on_s3 else f"{model}/code/{file}"]
        return shlex.join(words)

    @property
    def worth(self) -> str:
        """Say what each key of a grid is worth. A search's samples differ in all keys at once."""
        sweep = self.ranking.sweep
        if sweep.search is not None or (gains := worth(sweep)).empty:
            return ""
        listed = ", ".join(f"{key} {gain:.2f}" for key, gain in gains.items())
        return f"Points gained from the worst value to the best: {listed}."

    @property
    def time(self) -> str:
        sweep, cells = self.ranking.sweep, self.ranking.cells
        epochs = self.ranking.epochs.drop_duplicates(["run_id", "epoch"])
        asked = int(sweep.runs.drop_duplicates("run_id").epochs.sum())
        trained = f"{len(epochs):,} of " * (len(epochs) < asked) + count(asked, "epoch")
        text = f"Training {trained} took {duration(epochs.train_seconds.sum())}."
        if len(sweep.runs) == 1:
            return f"{text} Epoch {self.runs.best_epoch.iloc[0]:.0f} was the best on dev."
        seconds = cells.train_seconds[cells.verdict != WORSE].dropna()
        if self.best not in seconds:
            return text
        own = duration(seconds[self.best])
        text += f" On {self.ranking.processor}, a run of the best configuration takes {own}."
        if (least := duration(seconds.min())) != own:
            quickest = sweep.label(seconds.sort_values().index[0])
            text += f" The quickest there that is {TIED} is {quickest}, with {least}."
        return text
