"""A cell: the runs that differ only in their seed, as one number."""

from collections.abc import Sequence

import pandas as pd


def over_seeds(runs: pd.DataFrame, keys: Sequence[str], accuracy: str) -> pd.DataFrame:
    """A row for each combination of `keys`, of which `runs` holds each seed once.

    `mean` and the population's `std` are in percent, over the `seeds` that finished. `note` says
    what became of the others among all the seeds in `runs`, unless the cell has not begun.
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
