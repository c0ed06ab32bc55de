"""The charts of any sweep: its score against each key, by epoch, and against training time.

They are narrow, so that two corpora fit side by side and one fits a phone. Each takes a
summary, and the epochs of its runs as `Ranking` has them.
"""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from raybeam.report.charts import LINE_STYLES, Chart, styled
from raybeam.report.effects import is_quantity, is_sampled, key_values, worth
from raybeam.report.standings import train_seconds
from raybeam.report.study import on_one_processor
from raybeam.report.summary import SweepSummary

WIDTH_INCHES, PANEL_INCHES, KEY_INCHES, LINE_INCHES = 4.8, 2.7, 1.9, 0.19
LEGEND_CHARACTERS = 66  # what fits on a line of the legend
MAX_TICKS = 8
NAMED = 4  # the number of best configurations that a legend names
LOG_SPAN = 10  # values that span a greater factor get a logarithmic axis
SMALL_LEGEND = dict[str, Any](fontsize=8, handletextpad=0.1, columnspacing=0.8, borderpad=0)
OTHER = dict[str, Any](color="0.7", marker=".")
PRUNED = dict[str, Any](color="0.4", marker="x", ls="", mew=0.9)
RING = dict[str, Any](marker="o", ms=10, mew=1, mec="k", mfc="none", ls="", label="best")


@styled
def score_by_key(sweep: SweepSummary, epochs: pd.DataFrame) -> Chart | None:
    """Draw a panel for each axis, with a point for each configuration."""
    pruned = _pruned(epochs, sweep.metric)
    if not sweep.axes or (sweep.best is None and pruned.empty):
        return None
    values = {key: key_values(sweep, key) for key in sweep.axes}
    heights = [
        KEY_INCHES if is_quantity(column) else 0.9 + 0.25 * column.nunique(dropna=False)
        for column in values.values()
    ]
    figure = _figure(sum(heights))
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
    by_worth = [str(key) for key in worth(sweep).index] if sweep.search is None else []
    hues = [key for key in by_worth if sweep.labels[key].nunique() <= len(LINE_STYLES)]
    for (key, column), part in zip(values.items(), parts, strict=True):
        hue = next((other for other in hues if other != key), None)
        _draw_key(part.subplots(), sweep, column, hue, pruned[pruned.index.isin(column.index)])
    return Chart(figure, sweep.caption(f"Dev {sweep.name_of()} against each key"))


def _draw_key(
    panel: Axes, sweep: SweepSummary, values: pd.Series, hue: str | None, pruned: pd.Series
) -> None:
    """Numbers run along the x axis. Names are listed down the y axis, and no line joins them."""
    key, across = str(values.name), is_quantity(values)
    key_axis, score_axis = (panel.xaxis, panel.yaxis) if across else (panel.yaxis, panel.xaxis)
    place = _place(panel, sweep, values)
    scores = sweep.dev["mean"][values.index].dropna()
    labels = sweep.labels.loc[scores.index]
    colours = list(sweep.labels[hue].unique()) if hue else [""]
    colour = labels[hue].map(colours.index) if hue else pd.Series(0, scores.index)
    if not across:  # each colour gets its own height, so that points do not hide each other
        place = place.add(0.5 * ((colour + 0.5) / len(colours) - 0.5), fill_value=0)

    def plot(points: pd.Series, **style: Any) -> None:
        if len(points):
            coordinates = place[points.index].to_numpy(), points.to_numpy()
            panel.plot(*coordinates[:: 1 if across else -1], **style)

    if across and sweep.search is None:  # join the configurations that differ in this key alone
        rest = [labels[other] for other in sweep.axes if other != key] or colour
        lines = list(pd.DataFrame({"x": place, "y": scores}).loc[scores.index].groupby(rest))
        tints = [LINE_STYLES[colour[line.index[0]]]["color"] for _, line in lines]
        segments = [line.to_numpy() for _, line in lines]
        panel.add_collection(LineCollection(segments, colors=tints, lw=0.9, alpha=0.6))
    for i, name in enumerate(colours):
        plot(scores[colour == i], ls="", label=name or "finished", **LINE_STYLES[i])
    plot(pruned, label="pruned, at its best epoch", **PRUNED)
    plot(scores[scores.index == sweep.best], **RING)
    key_axis.set_label_text(key, fontweight="bold")
    score_axis.set_label_text(_score_label(sweep))
    (panel.set_ymargin if across else panel.set_xmargin)(0.1)

    handles = panel.get_lines()
    if hue or key == sweep.axes[0]:  # without a hue, the panels are alike and share a legend
        widest = max((len(str(line.get_label())) for line in handles), default=0)
        ncols = len(handles) if sweep.search else max(1, LEGEND_CHARACTERS // (widest + 8))
        if hue and handles:
            handles[0].set_label(f"{hue}={handles[0].get_label()}")
        panel.figure.legend(handles=handles, ncols=ncols, loc="outside upper right", **SMALL_LEGEND)


def _place(panel: Axes, sweep: SweepSummary, values: pd.Series) -> pd.Series:
    """Lay out a key's axis, and return each configuration's position on it."""
    if is_sampled(sweep, values):
        drawn_from = (sweep.search or {}).get("distributions", {}).get(values.name)
        if "loguniform" in drawn_from if drawn_from else _spans_widely(values):
            _make_logarithmic(panel, values)
        return values
    positions, names = sweep.labels.loc[values.index, str(values.name)].factorize()
    if is_quantity(values):
        step = -(-len(names) // MAX_TICKS)
        panel.set_xticks(range(0, len(names), step), names[::step])
    else:
        panel.set_yticks(range(len(names)), names)
        panel.set_ylim(len(names) - 0.5, -0.5)
    return pd.Series(positions, values.index, float)


@styled
def learning_curves(sweep: SweepSummary, epochs: pd.DataFrame) -> Chart | None:
    """Draw a line for each run. Seeds are not averaged, since they may stop at different epochs."""
    score = f"dev_{sweep.metric}"
    epochs = epochs.dropna(subset=score)
    if epochs.empty:
        return None
    panel, named = _figure(PANEL_INCHES).subplots(), _named(sweep)

    def draw(rows: pd.DataFrame, column: str, **style: Any) -> None:
        """One line that breaks between runs is much quicker to draw than a line for each."""
        points = rows[["epoch", column]].to_numpy(float) * [1, 100]
        if len(rows):
            starts = np.flatnonzero(rows.run_id != rows.run_id.shift())[1:]
            panel.plot(*np.insert(points, starts, np.nan, axis=0).T, **style)

    is_named = epochs.config.isin(list(named)) & (epochs.status == "finished")
    for (config, label), style in zip(named.items(), LINE_STYLES, strict=False):
        rows, style = epochs[is_named & (epochs.config == config)], style | {"ms": 3}
        draw(rows, score, label=label, zorder=3 + (config == sweep.best), **style)
    if not sweep.axes and sweep.metric == "accuracy":
        draw(epochs, "train_accuracy", label="training", ls="--", **LINE_STYLES[1], ms=3)
    draw(epochs[~is_named], score, label="the other runs", lw=0.7, ms=2, **OTHER)
    last = epochs[epochs.status == "pruned"].drop_duplicates("run_id", keep="last")
    draw(last, score, label="pruned here", **PRUNED)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.set(xlabel="epoch", ylabel=_score_label(sweep).removeprefix("dev " * (not sweep.axes)))
    return _with_legend(panel, sweep.caption(f"Dev {sweep.name_of()} of each run by epoch"))


@styled
def score_by_time(sweep: SweepSummary, epochs: pd.DataFrame) -> Chart | None:
    """Draw a point for each configuration, at the mean training time of its finished runs."""
    cells = sweep.dev.assign(train_seconds=train_seconds(epochs)).dropna(subset="train_seconds")
    if len(cells) < 2:
        return None
    panel, named = _figure(PANEL_INCHES).subplots(), _named(sweep)
    points = cells[["train_seconds", "mean"]]
    for (config, label), style in zip(named.items(), LINE_STYLES, strict=False):
        if config in points.index:
            panel.plot(*points.loc[config], ls="", ms=6, label=label, zorder=3, **style)
    if len(others := points[~points.index.isin(list(named))]):
        panel.plot(*others.to_numpy().T, ls="", ms=7, label="the other configurations", **OTHER)
    if _spans_widely(cells.train_seconds):
        _make_logarithmic(panel, cells.train_seconds)
    else:
        panel.set_xlim(0, 1.05 * cells.train_seconds.max())
    panel.set(xlabel="training time of a run (s)", ylabel=_score_label(sweep))
    processor = on_one_processor(epochs).processor.iloc[0]
    title = f"Dev {sweep.name_of()} against training time on {processor}"
    return _with_legend(panel, sweep.caption(title))


def _pruned(epochs: pd.DataFrame, metric: str) -> pd.Series:
    """Return each pruned run's best score in percent, by configuration."""
    best = epochs[epochs.status == "pruned"].groupby(["config", "run_id"])[f"dev_{metric}"].max()
    return 100 * best.droplevel("run_id")


def _named(sweep: SweepSummary) -> dict[int, str]:
    best = sweep.ranked[:NAMED]
    return {c: textwrap.fill(sweep.label(c), LEGEND_CHARACTERS) or "dev" for c in best}


def _figure(inches: float) -> Figure:
    return Figure(figsize=(WIDTH_INCHES, inches), layout="constrained")


def _with_legend(panel: Axes, caption: str) -> Chart:
    """Put the legend below the panel, and make the figure taller by as much."""
    figure, handles = panel.figure, panel.get_lines()
    assert isinstance(figure, Figure)
    lines = sum(len(str(handle.get_label()).splitlines()) for handle in handles)
    figure.set_figheight(PANEL_INCHES + LINE_INCHES * lines)
    figure.legend(handles=handles, loc="outside lower left", fontsize=8)
    return Chart(figure, caption)


def _score_label(sweep: SweepSummary) -> str:
    return f"dev {sweep.name_of()} (%)"


def _spans_widely(values: pd.Series) -> bool:
    return bool(0 < LOG_SPAN * values.min() < values.max())


def _make_logarithmic(panel: Axes, values: pd.Series) -> None:
    """Label the x axis with plain numbers, more of them for each decade if there are few."""
    decades = np.log10(values.max() / values.min())
    panel.set_xscale("log")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.1 else (1,)))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_locator(NullLocator())
