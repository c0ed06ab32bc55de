"""The layout of a table, independent of the file format that it is written in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

import pandas as pd

from raybeam.report.intervals import Interval


def points(score: float) -> str:
    return "" if pd.isna(score) else f"{score:.2f}"


class Entry(NamedTuple):
    """One position in a table. The fields are plain text, which each format escapes."""

    text: str = ""
    deviation: str = ""
    note: str = ""
    is_best: bool = False

    @classmethod
    def of_cells(cls, cells: pd.DataFrame, best: int | None = None) -> list[Self]:
        """Show each cell's mean, deviation and note. `best` is the index of the one to mark."""
        std = cells["std"].where(cells.seeds > 1)
        fields = map(points, cells["mean"]), map(points, std), cells.note, cells.index == best
        return [*map(cls, *fields)]

    @classmethod
    def of_interval(cls, interval: Interval) -> Self:
        """Show a difference. An estimate of NaN is left empty."""
        if math.isnan(interval.estimate):
            return cls()
        estimate, low, high = (f"{bound:+z.2f}" for bound in interval)
        return cls(estimate, note=f"{low} to {high}" if math.isfinite(interval.low) else "")

    def __str__(self) -> str:
        parts = self.text, self.deviation and f"± {self.deviation}", self.note and f"({self.note})"
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    labels: int  # the number of leading columns that label a row; the others hold numbers
    rows: list[list[Entry]]
    data: pd.DataFrame  # the cells behind `rows`, unrounded

    @classmethod
    def of_columns(
        cls, caption: str, columns: Mapping[str, Sequence[Entry]], labels: int, data: pd.DataFrame
    ) -> Self:
        """Columns of numbers that are wholly empty are left out."""
        kept = {
            name: entries
            for i, (name, entries) in enumerate(columns.items())
            if i < labels or any(map(str, entries))
        }
        rows = [list(row) for row in zip(*kept.values(), strict=True)]
        return cls(caption, list(kept), labels, rows, data)

    @property
    def row_groups(self) -> list[list[list[Entry]]]:
        """The rows, grouped by their first label if they have more than one."""
        by_first_label = groupby(self.rows, lambda row: self.labels > 1 and row[0].text)
        return [list(rows) for _, rows in by_first_label]


def by_beam_size(
    cells: pd.DataFrame, labels: pd.DataFrame, caption: str, best: int | None = None
) -> Table:
    """Lay out cells with a row for each distinct row of `labels`, and a column for each beam size.

    `labels` has text for each cell, and `best` is the index of the cell to mark.
    """
    beam_sizes = sorted(cells.decode_beam_size.unique())
    rows: dict[tuple[str, ...], dict[int, Entry]] = {}
    entries = Entry.of_cells(cells, best)
    for row, k, entry in zip(labels.values, cells.decode_beam_size, entries, strict=True):
        rows.setdefault(tuple(row), dict.fromkeys(beam_sizes, Entry()))[k] = entry
    header = [*labels, *(f"k={k}" for k in beam_sizes)]
    body = [[*map(Entry, row), *by_k.values()] for row, by_k in rows.items()]
    return Table(caption, header, labels.shape[1], body, cells)
