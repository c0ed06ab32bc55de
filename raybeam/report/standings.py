"""Ranking a sweep's configurations against the best, on one corpus and across several."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import NamedTuple, Self

import pandas as pd

from raybeam.report.intervals import RATIOS, Interval, Values, contrast, has_counts, values_of
from raybeam.report.labels import duration, exact
from raybeam.report.study import Study, describe, on_one_processor
from raybeam.report.summary import SweepSummary
from raybeam.report.tables import Entry, Table

BEST, TIED, WORSE = VERDICTS = "best", "not reliably worse", "reliably worse"
NO_INTERVAL = Interval(nan, nan, nan)
ROUNDING = 1e-9  # in points; equal scores may differ by this much


@dataclass(frozen=True)
class Ranking:
    """A sweep's summary, with the rows that compare its configurations. Each has a `config`."""

    sweep: SweepSummary
    evals: pd.DataFrame  # of each finished run, its best epoch on dev
    epochs: pd.DataFrame  # of all runs, in order

    @classmethod
    def of(cls, sweep: SweepSummary, study: Study) -> Self:
        runs = sweep.runs[["run_id", "config", "seed", "status", "best_epoch", "processor"]]
        evals = study.evals[(study.evals.checkpoint == "best") & (study.evals.split == "dev")]
        finished = runs.query("status == 'finished'").merge(evals, on="run_id", suffixes=("", "_"))
        epochs = runs.merge(study.epochs, on="run_id").sort_values(["config", "run_id", "epoch"])
        return cls(sweep, finished, epochs)

    @cached_property
    def values(self) -> dict[str, Values]:
        """Those of the judged metric, and of the others that have intervals."""
        metrics = self.sweep.metric, *(m for m in self.sweep.other_metrics if m in RATIOS)
        return {metric: values_of(self.evals, self.evals.config, metric) for metric in metrics}

    @cached_property
    def processor(self) -> str | None:
        """The processor whose times `cells` has."""
        return next(iter(on_one_processor(self.epochs).processor), None)

    def against_best(self, config: int, metric: str | None = None) -> Interval:
        if config == self.sweep.best:
            return NO_INTERVAL
        return contrast(self.values[metric or self.sweep.metric], {config: 1, self.sweep.best: -1})

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The cells with a finished run, by `verdict` and then by score, so the best is first."""
        cells = self.sweep.dev.loc[self.sweep.ranked]
        intervals = [self.against_best(config) for config in cells.index]
        cells = cells.join(pd.DataFrame(intervals, cells.index, ["difference", "low", "high"]))
        verdicts = [WORSE if high < -ROUNDING else TIED for high in cells.high[1:]]
        seconds = train_seconds(self.epochs)
        cells = cells.assign(verdict=[BEST, *verdicts][: len(cells)], train_seconds=seconds)
        return cells.sort_values("verdict", key=lambda v: v.map(VERDICTS.index), kind="stable")

    @property
    def caveats(self) -> list[str]:
        """What the intervals and the times leave out."""
        caveats = [
            f"Some runs have no counts for each sentence, so the intervals of "
            f"{self.sweep.name_of(metric)} are over seeds alone, and need two seeds."
            for metric in self.values
            if not has_counts(self.evals, metric)
        ]
        if (self.cells.seeds == 1).any():
            caveats.append("With one seed, an interval leaves out the variation between seeds.")
        if self.processor:
            caveats.append(f"Training times are of the runs on {self.processor} alone.")
        return caveats

    def table(self) -> Table:
        sweep, cells = self.sweep, self.cells
        columns = {"verdict": [*map(Entry, cells.verdict)], **sweep.label_columns(cells.index)}
        labels, data = len(columns), cells.copy()
        columns[f"dev {sweep.name_of()}"] = sweep.scores(cells.index, sweep.metric)
        differences = map(Interval._make, cells[["difference", "low", "high"]].values)
        columns["against the best"] = [*map(Entry.of_interval, differences)]
        for metric in sweep.other_metrics:
            name, means = sweep.name_of(metric), sweep.cells("dev", metric)["mean"]
            name = f"dev {name}" if name in (*columns, "training") else name  # such as `loss`
            data[f"dev_{metric}" if metric in data else metric] = means
            columns[name] = sweep.scores(cells.index, metric)
            if metric in self.values:
                intervals = [self.against_best(config, metric) for config in cells.index]
                columns[f"{name} against the best"] = [*map(Entry.of_interval, intervals)]
        columns["training"] = [Entry(duration(seconds)) for seconds in cells.train_seconds]
        contents = "Configurations by dev score in percent, with 95% intervals of the differences"
        caption = " ".join([sweep.caption(contents), *self.caveats])
        return Table.of_columns(caption, columns, labels, data)


def train_seconds(epochs: pd.DataFrame) -> pd.Series:
    """Return each configuration's mean training time, where `on_one_processor` has runs of it."""
    runs = on_one_processor(epochs).groupby(["config", "run_id"])
    return runs.train_seconds.sum().groupby("config").mean()


class Across(NamedTuple):
    table: Table  # of the configurations with a finished run on every corpus, the best mean first
    never_worse: int  # how many of them are not reliably worse than the best on any corpus
    best: pd.Series  # the first one's `config` on each corpus


def across_corpora(rankings: Mapping[str, Ranking]) -> Across | None:
    """Return None unless the named corpora share a metric and at least two configurations."""
    sweeps = {name: ranking.sweep for name, ranking in rankings.items()}
    runs = pd.concat(sweep.runs for sweep in sweeps.values())
    kinds = {(sweep.name_of(), *sweep.axes) for sweep in sweeps.values()}
    if len(kinds) > 1 or not 1 < runs.data_fingerprint.nunique() == len(sweeps):
        return None
    configs = pd.DataFrame({name: _by_keys(sweep) for name, sweep in sweeps.items()})
    if len(configs := configs.dropna().astype(int).reset_index(drop=True)) < 2:
        return None

    def on_each_corpus(column: str) -> pd.DataFrame:
        return configs.apply(lambda own: own.map(rankings[own.name].cells[column]))

    means = on_each_corpus("mean").mean(axis=1).sort_values(ascending=False, kind="stable")
    configs = configs.loc[means.index]
    scores, verdicts = on_each_corpus("mean"), on_each_corpus("verdict")
    sweep, order = sweeps[configs.columns[0]], pd.Index(configs.iloc[:, 0])
    columns = sweep.label_columns(order)
    columns["mean"] = [Entry(f"{m:.2f}", is_best=i == 0) for i, m in enumerate(means)]
    for name in rankings:
        pairs = zip(scores[name], verdicts[name], strict=True)
        columns[f"on {name}"] = [Entry(f"{score:.2f}", note=said) for score, said in pairs]
    keys = sweep.dev.loc[order, sweep.axes].set_axis(means.index).assign(mean=means)
    data = keys.join([scores.add_prefix("mean on "), verdicts.add_prefix("verdict on ")])
    caption = (
        f"{sweep.name}. Dev {sweep.name_of()} in percent on each corpus, and whether it is "
        f"reliably worse than the best there ({describe(runs)})."
    )
    table = Table.of_columns(caption, columns, len(sweep.axes), data)
    return Across(table, int((verdicts != WORSE).all(axis=1).sum()), configs.iloc[0])


def _by_keys(sweep: SweepSummary) -> pd.Series:
    """Return the configurations with a finished run, indexed by the values of their axes."""
    cells = sweep.dev.dropna(subset="mean")
    keys = [repr([*map(exact, values)]) for values in cells[sweep.axes].astype(object).values]
    return pd.Series(cells.index, keys)
