"""Averaging runs into cells. A cell summarizes the runs that differ only in their seed."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

Split = Literal["dev", "test"]


def over_seeds(runs: pd.DataFrame, keys: Sequence[str], accuracy: str) -> pd.DataFrame:
    """Return one cell for each combination of `keys`. `runs` must hold each seed of a cell once.

    `mean` and `std` (of the population) are in percent, and `seeds` counts the finished runs.
    `note` counts the other seeds by status. It is empty if no run of the cell has ended.
    """
    statuses = "finished", "diverged", "failed"
    percent = 100 * runs[accuracy].astype(float).where(runs.status == "finished")
    flags = {status: runs.status == status for status in statuses}
    flagged = pd.DataFrame({key: runs[key] for key in keys} | flags | {"percent": percent})
    groups = flagged.groupby(list(keys), sort=False, dropna=False)
    counts = groups[list(statuses)].sum()
    ended = counts.sum(axis=1)
    others = counts.drop(columns="finished").assign(missing=runs.seed.nunique() - ended)
    notes = [
        ", ".join(f"{count} {status}" for status, count in row.items() if count)
        for row in others.to_dict("records")
    ]
    cells = {
        "mean": groups.percent.mean(),
        "std": groups.percent.std(ddof=0),
        "seeds": counts.finished,
        "note": pd.Series(notes, counts.index, dtype=str).where(ended > 0, ""),
    }
    return pd.DataFrame(cells).reset_index()


def cell_caption(split: Split) -> str:
    return f"{split.title()} accuracy in percent, mean and deviation over seeds"
