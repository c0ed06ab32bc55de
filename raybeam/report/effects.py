"""What each key that a sweep varies is worth."""

from collections import defaultdict
from collections.abc import Iterator
from math import nan
from typing import Any

import pandas as pd

from raybeam.report.intervals import Interval, contrast
from raybeam.report.standings import NO_INTERVAL, Ranking
from raybeam.report.summary import ABSENT, SweepSummary
from raybeam.report.tables import Entry, Table, points

MAX_VALUES = 6  # a sampled key with more is cut into ranges
RANGES = 3


def key_values(sweep: SweepSummary, key: str) -> pd.Series:
    """Return each configuration's value, sorted if they are numbers. Some may lack an option."""
    values = sweep.dev[key][sweep.labels[key] != ABSENT].infer_objects()
    return values.sort_values(kind="stable") if values.dtype.kind in "if" else values


def is_quantity(values: pd.Series) -> bool:
    return values.dtype.kind in "if" and bool(values.notna().all())


def is_sampled(sweep: SweepSummary, values: pd.Series) -> bool:
    """Whether a key's values were drawn from a range, so that few configurations share one."""
    return sweep.search is not None and is_quantity(values) and values.nunique() > MAX_VALUES


def levels(sweep: SweepSummary, key: str) -> pd.Series:
    """Label each configuration with its value of a key, or with the range that the value is in."""
    values = key_values(sweep, key)
    labels = sweep.labels.loc[values.index, key]
    if not is_sampled(sweep, values):
        return labels
    ranges = labels.groupby(pd.qcut(values.rank(method="dense"), RANGES, False, duplicates="drop"))
    return ranges.transform("first") + " to " + ranges.transform("last")


def worth(sweep: SweepSummary) -> pd.Series:
    """Return each key's gain from its worst value to its best, the other keys at their best."""
    tops = {key: sweep.dev["mean"].groupby(levels(sweep, key)).max() for key in sweep.axes}
    gains = {key: top.max() - top.min() for key, top in tops.items() if top.count() > 1}
    return pd.Series(gains, dtype=float).sort_values(ascending=False, kind="stable")


def effects_table(ranking: Ranking, reference: int | None = None) -> Table:
    """Give each value of each key its best score, and its average effect with other axes equal.

    Effects are measured from the values of the `reference` configuration, by default the best.
    """
    sweep = ranking.sweep
    order = [*([] if reference is None else [reference]), *sweep.ranked]
    rows = [row for key in sweep.axes for row in _rows(ranking, key, order)]
    averaged = {row["key"] for row in rows if row["average"] is not NO_INTERVAL}
    columns = {
        "key": [Entry(row["key"]) for row in rows],
        "value": [Entry(row["value"]) for row in rows],
        "best with it": [Entry(points(row["best"]), is_best=row["in_best"]) for row in rows],
        "against the best": [Entry.of_interval(row["behind"]) for row in rows if sweep.search],
        "on average": [
            Entry(note="reference")
            if row["is_reference"] and row["key"] in averaged
            else Entry.of_interval(row["average"])
            for row in rows
        ],
    }
    if any(row["pruned"] for row in rows):
        columns["pruned"] = [Entry(f"{row['pruned']} of {row['runs']}") for row in rows]
    data = pd.DataFrame(rows).drop(columns=["behind", "average"])
    data[["average", "low", "high"]] = [row["average"] for row in rows]
    contents = (
        f"For each value, the best dev {sweep.name_of()} with it, and the average change from the "
        "reference value with the other axes equal, with its 95% interval"
    )
    return Table.of_columns(sweep.caption(contents), columns, labels=2, data=data)


def _rows(ranking: Ranking, key: str, order: list[int]) -> Iterator[dict[str, Any]]:
    """The reference is the value of the first configuration in `order` that has the key."""
    sweep, level = ranking.sweep, levels(ranking.sweep, key)
    scores = sweep.dev["mean"][level.index].dropna()
    reference = next((level[config] for config in order if config in level.index), None)

    # A component's options go with it, so they are not among the keys that must be equal.
    others = [axis for axis in sweep.axes if axis != key and not axis.startswith(f"{key}.")]
    alike: dict[tuple[str, ...], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    labels = sweep.labels.loc[scores.index, others].values
    for config, value, rest in zip(scores.index, level[scores.index], labels, strict=True):
        alike[tuple(rest)][value].append(config)
    if (sweep.runs.status == "pruned").any():  # a mean over the survivors would flatter bad values
        alike.clear()

    for value in level.unique():
        configs = level.index[level == value]
        own = sweep.ranked[sweep.ranked.isin(configs)]
        statuses = sweep.runs.status[sweep.runs.config.isin(configs)]
        pairs = [(g[value], g[reference]) for g in alike.values() if value in g and reference in g]
        yield {
            "key": key,
            "value": value,
            "runs": len(statuses),
            "pruned": int((statuses == "pruned").sum()),
            "best": scores[own[0]] if len(own) else nan,
            "in_best": sweep.best in configs,
            "is_reference": value == reference,
            "behind": ranking.against_best(own[0]) if len(own) else NO_INTERVAL,
            "average": _average(ranking, pairs) if pairs and value != reference else NO_INTERVAL,
        }


def _average(ranking: Ranking, pairs: list[tuple[list[int], list[int]]]) -> Interval:
    """Average, over the pairs, the first configurations' mean minus the second ones'."""
    weights = {
        config: sign / len(side) / len(pairs)
        for pair in pairs
        for sign, side in zip((1, -1), pair, strict=True)
        for config in side
    }
    return contrast(ranking.values[ranking.sweep.metric], weights)
