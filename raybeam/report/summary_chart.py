"""The chart of any sweep: dev accuracy against each key that varies in it."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from raybeam.config import spell
from raybeam.report import charts
from raybeam.report.charts import DASHES, DEV_ACCURACY, LINE_STYLES, PANEL_INCHES, RING, Chart
from raybeam.report.summary import SweepSummary

MAX_NAMED_LINES = 2 * len(LINE_STYLES)
MAX_RANKED = 40
RANK_INCHES = 0.15


@charts.styled
def summary_chart(sweep: SweepSummary) -> Chart | None:
    """Draw a panel for each axis, with a line for each combination of the other axes.

    If the lines are too many for a legend, a numeric axis gets grey lines, which still show a
    trend. The panels of other axes are replaced by one ranking of the configurations.
    """
    cells = sweep.cells().dropna(subset="mean")
    if cells.empty or not sweep.axes:
        return None
    lines = {axis: _lines(cells, [key for key in sweep.axes if key != axis]) for axis in sweep.axes}
    shown = [a for a in sweep.axes if _is_numeric(cells[a]) or len(lines[a]) <= MAX_NAMED_LINES]
    ranked = cells.nlargest(0 if shown == sweep.axes else MAX_RANKED, "mean")

    heights = [PANEL_INCHES] * len(shown)
    if not ranked.empty:
        heights.append(0.8 + RANK_INCHES * len(ranked))
    figure = charts.new_figure(sum(heights))
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
    panels = [part.subplots() for part in parts]
    for axis, panel in zip(shown, panels, strict=False):
        _draw_axis(panel, cells[axis], lines[axis])
    if not ranked.empty:
        _draw_ranking(panels[-1], ranked, sweep.axes)
        if len(ranked) < len(cells):
            panels[-1].set_title(f"the best {len(ranked)} of {len(cells)} configurations")
    title = f"{sweep.name}: dev accuracy over the axes"
    return charts.finish(figure, title, sweep.runs, legend=False)


def _lines(cells: pd.DataFrame, keys: list[str]) -> dict[str, pd.DataFrame]:
    """Group the cells by the values of `keys`, under a label for the legend."""
    return {
        " ".join(f"{key}={spell(value)}" for key, value in zip(keys, values, strict=True)): line
        for values, line in (cells.groupby(keys, sort=False) if keys else [((), cells)])
    }


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "if"


def _draw_axis(panel: Axes, column: pd.Series, lines: dict[str, pd.DataFrame]) -> None:
    axis, numeric, named = str(column.name), _is_numeric(column), len(lines) <= MAX_NAMED_LINES
    values = (column.sort_values() if numeric else column).drop_duplicates()
    place = {value: i for i, value in enumerate(values)}
    for i, (label, line) in enumerate(lines.items()):
        line = line.sort_values(axis, key=lambda column: column.map(place))
        style = LINE_STYLES[i % len(LINE_STYLES)] | {"linestyle": DASHES[i // len(LINE_STYLES) % 2]}
        plain = {"color": "0.5", "marker": "."}
        charts.draw_line(panel, line[axis].map(place), line, label, **(style if named else plain))
    slanted: dict[str, Any] = {} if numeric else {"rotation": 20, "ha": "right"}
    panel.set_xticks(range(len(place)), map(spell, place), **slanted)
    panel.set(xlabel=axis, ylabel=DEV_ACCURACY)
    if named and any(lines):
        handles = charts.legend_lines(panel)
        panel.legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)


def _draw_ranking(panel: Axes, cells: pd.DataFrame, axes: list[str]) -> None:
    cells = cells.reset_index(drop=True)
    panel.errorbar(cells["mean"], cells.index, xerr=cells["std"], ls="", **LINE_STYLES[0])
    if len(ringed := cells[cells.note.astype(bool)]):
        panel.legend(handles=panel.plot(ringed["mean"], ringed.index, **RING), fontsize=7)
    labels = [", ".join(map(spell, row)) for row in cells[axes].itertuples(index=False)]
    panel.set_yticks(cells.index, labels, fontsize=7)
    panel.set(xlabel=DEV_ACCURACY, ylabel=", ".join(axes), ylim=(len(cells), -1))
