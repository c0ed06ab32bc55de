"""Comparing a sweep's configurations across its corpora."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd

from raybeam.report.labels import exact
from raybeam.report.standings import WORSE, Ranking
from raybeam.report.study import describe
from raybeam.report.summary import SweepSummary
from raybeam.report.tables import Entry, Table


@dataclass(frozen=True)
class Across:
    """The configurations that have a finished run on every corpus."""

    rankings: Mapping[str, Ranking]  # by the corpus's name
    configs: pd.DataFrame  # their `config` on each corpus, with the best mean score first

    @classmethod
    def of(cls, rankings: Mapping[str, Ranking]) -> Self | None:
        """Return None unless several corpora share a metric and at least two configurations."""
        sweeps = {name: ranking.sweep for name, ranking in rankings.items()}
        kinds = {(sweep.name_of(), *sweep.axes) for sweep in sweeps.values()}
        corpora = {sweep.runs.data_fingerprint.iloc[0] for sweep in sweeps.values()}
        if len(kinds) > 1 or not 1 < len(corpora) == len(sweeps):
            return None
        configs = pd.DataFrame({name: _by_keys(sweep) for name, sweep in sweeps.items()})
        configs = configs.dropna().astype(int).reset_index(drop=True)
        if len(configs) < 2:
            return None
        means = cls(rankings, configs)._column("mean").mean(axis=1)
        return cls(rankings, configs.loc[means.sort_values(ascending=False, kind="stable").index])

    def _column(self, column: str) -> pd.DataFrame:
        """Return a column of the rankings' cells, with a column for each corpus."""
        return self.configs.apply(lambda own: own.map(self.rankings[own.name].cells[column]))

    @cached_property
    def never_worse(self) -> int:
        """How many configurations are not reliably worse than the best on any corpus."""
        return int((self._column("verdict") != WORSE).all(axis=1).sum())

    def table(self) -> Table:
        (first, ranking), *_ = self.rankings.items()
        sweep, configs = ranking.sweep, pd.Index(self.configs[first])
        scores, verdicts = self._column("mean"), self._column("verdict")
        columns = sweep.label_columns(configs)
        labels, means = len(columns), scores.mean(axis=1)
        columns["mean"] = [Entry(f"{m:.2f}", is_best=i == 0) for i, m in enumerate(means)]
        for name in self.rankings:
            pairs = zip(scores[name], verdicts[name], strict=True)
            columns[f"on {name}"] = [Entry(f"{score:.2f}", note=said) for score, said in pairs]
        keys = sweep.dev.loc[configs, sweep.axes].set_axis(means.index).assign(mean=means)
        data = keys.join([scores.add_prefix("mean on "), verdicts.add_prefix("verdict on ")])
        runs = pd.concat(one.sweep.runs for one in self.rankings.values())
        caption = (
            f"{sweep.name}. Dev {sweep.name_of()} in percent on each corpus, and whether it is "
            f"reliably worse than the best there ({describe(runs)})."
        )
        return Table.of_columns(caption, columns, labels, data)


def _by_keys(sweep: SweepSummary) -> pd.Series:
    """Return the configurations with a finished run, indexed by the values of their axes."""
    cells = sweep.dev.dropna(subset="mean")
    keys = [repr([*map(exact, values)]) for values in cells[sweep.axes].astype(object).values]
    return pd.Series(cells.index, keys)
