"""Dev accuracy over seeds: a row for each setting, a column for each beam size."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any

from raybeam.results.schema import Row


def summarize(runs: Sequence[Row], axes: Sequence[str]) -> tuple[list[str], list[list[Any]]]:
    """Return a header and rows. `axes` must name every key in which the runs were asked to differ.

    A run without a status is one that has not ended.
    """
    keys = [key for key in axes if key not in ("beam_size", "seed")] or ["strategy"]
    beam_sizes = sorted({run["beam_size"] for run in runs})
    cells: dict[tuple[Any, ...], dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        cells[tuple(run[key] for key in keys)][run["beam_size"]].append(run)
    header = [*keys, *(f"k={k}" for k in beam_sizes)]
    return header, [
        [*values, *(_cell(row[k]) for k in beam_sizes)] for values, row in cells.items()
    ]


def _cell(seeds: Sequence[Row]) -> str:
    """Mean and population deviation in percent. Seeds that did not finish are named."""
    percent = [100 * run["dev_accuracy"] for run in seeds if run.get("status") == "finished"]
    others = Counter(run.get("status", "missing") for run in seeds)
    del others["finished"]
    parts = [f"{fmean(percent):.2f}"] if percent else []
    if len(percent) > 1:
        parts.append(f"± {pstdev(percent):.2f}")
    if others:
        parts.append(f"({', '.join(f'{count} {status}' for status, count in others.items())})")
    return " ".join(parts)
