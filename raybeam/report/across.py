"""Comparing a sweep's configurations across its corpora."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from raybeam.report.labels import exact
from raybeam.report.standings import WORSE, Ranking
from raybeam.report.study import describe
from raybeam.report.summary import SweepSummary
from raybeam.report.tables import Entry, Table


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
