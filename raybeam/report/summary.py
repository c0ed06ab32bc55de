"""The summary of any sweep: its configurations, and a table of their scores."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from raybeam.config.recipes import PRESETS
from raybeam.report.cells import Split, cell_caption, over_seeds
from raybeam.report.labels import exact, short_labels
from raybeam.report.study import METHOD, describe, given_keys
from raybeam.report.tables import Entry, Table, by_beam_size
from raybeam.store.ranking import best_first, comparable, metric_of
from raybeam.store.schema import KEYS, TABLES, metric_label, metrics_of

CSV_KEYS = "model strategy loss accumulate_scores update_rule epochs beam_size"
"""The keys that a CSV file always has, in the same order as for the paper's tables."""

MAX_FOLLOWED = 4  # values of an axis, for each of which a caption spells out what auto chose

ABSENT = ""
"""The value of an option, such as `loss.gamma`, in the runs whose component lacks it."""


@dataclass(frozen=True)
class SweepSummary:
    """The runs of a sweep that can be ranked: those whose scores are comparable."""

    name: str
    runs: pd.DataFrame  # rows of `Study.sweeps`; `config` numbers their configurations
    axes: list[str]  # the keys that tell the configurations apart, those that the user set first

    @classmethod
    def split(cls, name: str, runs: pd.DataFrame) -> list[Self]:
        """Summarize a sweep's runs, apart for each corpus and each kind of accuracy."""
        tests = [f"test_{metric}" for metric in metrics_of(dict.fromkeys(runs.columns, True))]
        columns = dict.fromkeys([*TABLES["runs"].names, *runs, *tests, "search"])
        runs = runs.reindex(columns=list(columns))
        runs = runs.assign(preset=runs.preset.map(exact))
        runs = runs.drop_duplicates(["run_id", "preset"], ignore_index=True)
        return [cls._of(name, part) for part in comparable(runs)]

    @classmethod
    def _of(cls, name: str, runs: pd.DataFrame) -> Self:
        stored = [json.loads(keys if isinstance(keys, str) else "{}") for keys in runs.own_keys]
        options = sorted(set().union(*stored))
        runs = runs.assign(**{key: [one.get(key, ABSENT) for one in stored] for key in options})
        axes = _axes(runs, options)
        config = runs.groupby(axes, sort=False, dropna=False).ngroup() if axes else 0
        return cls(name, runs.assign(config=config), axes)

    @cached_property
    def metric(self) -> str:
        """The metric that the runs are judged by."""
        return metric_of(self.runs)

    @cached_property
    def other_metrics(self) -> list[str]:
        measured = dict.fromkeys(self.runs.dropna(axis=1, how="all").columns, True)
        return [metric for metric in metrics_of(measured) if metric != self.metric]

    def name_of(self, metric: str | None = None) -> str:
        """Name a metric, by default the one that the runs are judged by."""
        return metric_label(metric or self.metric, self.runs.accuracy_name.iloc[0])

    @cached_property
    def search(self) -> dict[str, Any] | None:
        """How the configurations were drawn, as `sweeps/` has it. None for a grid."""
        stored = self.runs.search.dropna()
        return json.loads(stored.iloc[-1]) if len(stored) else None

    @cached_property
    def labels(self) -> pd.DataFrame:
        """A short label for each configuration's value of each axis."""
        return pd.DataFrame({a: short_labels(self.dev[a]) for a in self.axes}, self.dev.index)

    def settings(self, config: int) -> list[str]:
        """Return a configuration's axes, as in `["lr=0.01", "beam_size=4"]`."""
        return [f"{key}={v}" for key, v in self.labels.loc[config].items() if v != ABSENT]

    def label(self, config: int) -> str:
        return " ".join(self.settings(config))

    def cells(self, split: Split = "dev", metric: str | None = None) -> pd.DataFrame:
        """Return a cell for each `config`. Axes that are not in `CSV_KEYS` come after them."""
        runs = self.runs.assign(table=self.name, decode_beam_size=self.runs.beam_size)
        keys = dict.fromkeys(["table", *CSV_KEYS.split(), "decode_beam_size", *self.axes])
        scores = over_seeds(runs, ["config"], f"{split}_{metric or self.metric}")
        first = runs.drop_duplicates("config").set_index("config")[list(keys)]
        return first.join(scores.set_index("config"))

    @cached_property
    def dev(self) -> pd.DataFrame:
        return self.cells()

    @cached_property
    def finished(self) -> pd.DataFrame:
        """The finished runs, the best first."""
        return best_first(self.runs)

    @cached_property
    def ranked(self) -> pd.Index:
        """The configurations with a finished run, from the best mean on dev to the worst."""
        return pd.Index(self.finished.config.unique())

    @property
    def best(self) -> int | None:
        return int(self.ranked[0]) if len(self.ranked) else None

    @property
    def has_column_per_beam_size(self) -> bool:
        return "beam_size" in self.axes and len(self.axes) > 1 and self.search is None

    def table(self, split: Split = "dev") -> Table:
        """Lay out the cells and mark the best on dev. A search's are in the order of dev."""
        cells, caption = self.cells(split), self.caption(cell_caption(split, self.name_of()))
        if self.has_column_per_beam_size:
            return by_beam_size(cells, self.labels.drop(columns="beam_size"), caption, self.best)

        trained = self.runs.groupby("config").last_epoch.max().astype(float)
        if self.search is not None:
            others = trained.drop(self.ranked).sort_values(ascending=False, kind="stable")
            cells = cells.loc[[*self.ranked, *others.index]]
        models = {"model": [*map(Entry, short_labels(cells.model))]}
        labels = len(columns := self.label_columns(cells.index) or models)
        for metric in self.metric, *self.other_metrics:
            columns[f"{split} {self.name_of(metric)}"] = self.scores(cells.index, metric, split)
        if (self.runs.status == "pruned").any():
            epochs = trained[cells.index]
            columns["epochs trained"] = [Entry(exact(n) if n > 0 else "") for n in epochs]
        return Table.of_columns(caption, columns, labels, cells)

    def scores(self, configs: pd.Index, metric: str, split: Split = "dev") -> list[Entry]:
        """Only the judged metric marks the best, and notes the seeds that did not finish."""
        cells = self.cells(split, metric).loc[configs]
        if metric == self.metric:
            return Entry.of_cells(cells, self.best)
        return Entry.of_cells(cells.assign(note=""))

    def label_columns(self, configs: pd.Index) -> dict[str, list[Entry]]:
        return {axis: [*map(Entry, self.labels.loc[configs, axis])] for axis in self.axes}

    def caption(self, contents: str) -> str:
        """Also name the model, and the keys of the method that the user gave one value."""
        given = given_keys(self.runs)
        fixed = [
            f"{key}={short_labels(self.runs[key]).iloc[0]}"
            for key in METHOD
            if key in ("model", *given) and self.runs[key].nunique() == 1
        ]
        text = f"{' '.join([self.name, *fixed])}. {contents} ({describe(self.runs)})."
        return " ".join([text, *self._followers()])

    def _followers(self) -> Iterator[str]:
        """Name the keys that `recipe=auto` has varied along with an axis."""
        runs = self.runs[self.runs.recipe == "auto"]
        of_preset = PRESETS["dagger"] if "preset" in self.axes else ()
        own = {*self.axes, *of_preset, "seed", "own_keys"}
        for key in (key for key in KEYS if key not in own and runs[key].nunique() > 1):
            leaders = (a for a in self.axes if runs.groupby(a)[key].nunique().max() == 1)
            if (axis := next(leaders, None)) and runs[axis].nunique() <= MAX_FOLLOWED:
                pairs = runs.drop_duplicates(axis)
                values = zip(short_labels(pairs[key]), short_labels(pairs[axis]), strict=True)
                yield f"auto chose {', '.join(f'{key}={v} for {axis}={a}' for v, a in values)}."
            else:
                yield f"auto also varied {key}."


def _axes(runs: pd.DataFrame, options: list[str]) -> list[str]:
    """Return the given keys that vary, and as few others as tell the configurations apart."""

    def count(keys: list[str]) -> int:
        return len(runs[keys].drop_duplicates()) if keys else 1

    keys = ["preset", "recipe", *(key for key in KEYS if key not in ("seed", "own_keys")), *options]
    varying = [key for key in keys if runs[key].nunique(dropna=False) > 1]
    axes = [key for key in given_keys(runs) if key in varying]
    for key in varying:
        if key not in axes and count([*axes, key]) > count(axes):
            axes.append(key)
    return axes
