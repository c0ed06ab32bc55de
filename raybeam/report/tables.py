"""The layout of a table, independent of the file format that it is written in."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from raybeam.config import spell


class Entry(NamedTuple):
    """One position in a table. The fields are plain text, which each format escapes."""

    text: str = ""
    deviation: str = ""
    note: str = ""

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

    @property
    def row_groups(self) -> list[list[list[Entry]]]:
        """The rows, grouped by their first label if they have more than one."""
        by_first_label = groupby(self.rows, lambda row: self.labels > 1 and row[0])
        return [list(rows) for _, rows in by_first_label]


def by_beam_size(cells: pd.DataFrame, keys: Sequence[str], caption: str) -> Table:
    """Lay out cells with a row for each combination of `keys` and a column for each beam size."""
    beam_sizes = sorted(cells.decode_beam_size.unique())
    rows: dict[tuple[Entry, ...], dict[int, Entry]] = {}
    for cell in cells.to_dict("records"):
        labels = tuple(Entry(spell(cell[key])) for key in keys)
        rows.setdefault(labels, {})[cell["decode_beam_size"]] = _entry(cell)
    return Table(
        caption,
        header=[*keys, *(f"k={k}" for k in beam_sizes)],
        labels=len(keys),
        rows=[
            [*labels, *(row.get(k, Entry()) for k in beam_sizes)] for labels, row in rows.items()
        ],
        data=cells,
    )


def _entry(cell: dict[Any, Any]) -> Entry:
    return Entry(
        text=f"{cell['mean']:.2f}" if pd.notna(cell["mean"]) else "",
        deviation=f"{cell['std']:.2f}" if cell["seeds"] > 1 and pd.notna(cell["std"]) else "",
        note=cell["note"],
    )
