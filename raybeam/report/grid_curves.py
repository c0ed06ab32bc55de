"""The figure of a user's own grid."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from raybeam.report.charts import (
    DASHES,
    DEV_ACCURACY,
    LOOKS,
    PANEL_INCHES,
    RING,
    Chart,
    draw_line,
    finish,
    legend_lines,
    new_figure,
    styled,
)
from raybeam.report.grids import Grid
from raybeam.store.schema import spell

MAX_NAMED_LINES = 2 * len(LOOKS)
MAX_RANKED = 40
RANK_INCHES = 0.15


@styled
def grid_curves(grid: Grid) -> Chart | None:
    """A panel for each axis, with a line for each combination of the others.

    Lines too many to name still show a trend over numbers, but nothing over names. A ranking
    takes the place of such panels.
    """
    cells = grid.cells().dropna(subset="mean")
    if cells.empty or not grid.axes:
        return None
    lines = {axis: _lines(cells, [key for key in grid.axes if key != axis]) for axis in grid.axes}
    shown = [a for a in grid.axes if _ordered(cells[a]) or len(lines[a]) <= MAX_NAMED_LINES]
    ranked = cells.nlargest(0 if shown == grid.axes else MAX_RANKED, "mean")

    heights = [PANEL_INCHES] * len(shown)
    if not ranked.empty:
        heights.append(0.8 + RANK_INCHES * len(ranked))
    figure = new_figure(sum(heights))
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
    panels = [part.subplots() for part in parts]
    for axis, panel in zip(shown, panels, strict=False):
        _draw_axis(panel, cells[axis], lines[axis])
    if not ranked.empty:
        _draw_ranking(panels[-1], ranked, grid.axes)
        if len(ranked) < len(cells):
            panels[-1].set_title(f"the best {len(ranked)} of {len(cells)} configurations")
    return finish(figure, f"{grid.name}: dev accuracy over the axes", grid.runs, legend=False)


def _lines(cells: pd.DataFrame, keys: list[str]) -> dict[str, pd.DataFrame]:
    """The cells of each combination of the keys, by its label."""
    return {
        " ".join(f"{key}={spell(value)}" for key, value in zip(keys, values, strict=True)): line
        for values, line in (cells.groupby(keys, sort=False) if keys else [((), cells)])
    }


def _ordered(column: pd.Series) -> bool:
    return column.dtype.kind in "if"


def _draw_axis(panel: Axes, column: pd.Series, lines: dict[str, pd.DataFrame]) -> None:
    axis, ordered, named = str(column.name), _ordered(column), len(lines) <= MAX_NAMED_LINES
    values = (column.sort_values() if ordered else column).drop_duplicates()
    place = {value: i for i, value in enumerate(values)}
    for i, (label, line) in enumerate(lines.items()):
        line = line.sort_values(axis, key=lambda column: column.map(place))
        look = LOOKS[i % len(LOOKS)] | {"linestyle": DASHES[i // len(LOOKS) % 2]}
        plain = {"color": "0.5", "marker": "."}
        draw_line(panel, line[axis].map(place), line, label, **(look if named else plain))
    slanted: dict[str, Any] = {} if ordered else {"rotation": 20, "ha": "right"}
    panel.set_xticks(range(len(place)), map(spell, place), **slanted)
    panel.set(xlabel=axis, ylabel=DEV_ACCURACY)
    if named and any(lines):
        panel.legend(
            handles=legend_lines(panel), loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7
        )


def _draw_ranking(panel: Axes, cells: pd.DataFrame, axes: list[str]) -> None:
    cells = cells.reset_index(drop=True)
    panel.errorbar(cells["mean"], cells.index, xerr=cells["std"], fmt="o", color=LOOKS[0]["color"])
    lacking = cells[cells.note.astype(bool)]
    if not lacking.empty:
        panel.legend(handles=panel.plot(lacking["mean"], lacking.index, **RING), fontsize=7)
    labels = [", ".join(map(spell, row)) for row in cells[axes].itertuples(index=False)]
    panel.set_yticks(cells.index, labels, fontsize=7)
    panel.set(xlabel=DEV_ACCURACY, ylabel=", ".join(axes), ylim=(len(cells), -1))
