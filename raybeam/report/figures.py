"""The paper's Figures 4 and 5, and more. Lines differ in marker or dash as well as in colour."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raybeam.report.cells import over_seeds
from raybeam.report.grids import Grid
from raybeam.report.paper import cell_runs, paper_cells
from raybeam.report.study import Study, describe
from raybeam.results.schema import spell

__all__ = ["Chart", "accuracy_by_k", "accuracy_by_time", "figure4", "figure5"]

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # Okabe–Ito
LOOKS = [{"color": c, "marker": m} for c, m in zip(COLOURS, "os^DvPX", strict=True)]
DASHES = ["-", "--", ":"]
STRATEGIES = ["continue", "reset", "stop", "oracle", "reset_multiple"]
BEAM_SIZES = [1, 2, 4, 8]
LACKING = "seeds lacking"
SPLITS = {"dev_accuracy": "dev", "train_accuracy": "training"}
STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.9",
    "lines.markersize": 4,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a name is text
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
_styled = matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Chart:
    figure: Figure
    caption: str

    @_styled
    def render(self, file_format: str) -> bytes:
        """The contents of a file, such as a `png` or a `pdf`."""
        buffer = BytesIO()
        self.figure.savefig(buffer, format=file_format, dpi=200)
        return buffer.getvalue()


@_styled
def figure4(study: Study) -> Chart | None:
    """Accuracy by epoch for Table 1's runs. Like the others, it is None if none has finished."""
    runs = cell_runs(study).query("table == 1 and decode_beam_size == 1")
    return _learning_curves(study, runs, "Training with k=1")


@_styled
def figure5(study: Study) -> Chart | None:
    """Accuracy by epoch for continue and reset at k = 1, 2 and 4."""
    runs = cell_runs(study).query("table == 2 and strategy in @STRATEGIES[:2] and beam_size <= 4")
    return _learning_curves(study, runs, "Training with a beam")


@_styled
def accuracy_by_k(study: Study) -> Chart | None:
    """Table 2 as lines, beside teacher forcing that gets its beam only at decoding."""
    runs = cell_runs(study).query("table == 2")
    if not (models := _models(runs)):
        return None
    cells = paper_cells(study).dropna(subset="mean")
    figure, (panels,) = _panels(1, len(models))
    for model, panel in zip(models, panels, strict=True):
        ours = cells[cells.model == model]
        for strategy, look in zip(STRATEGIES, LOOKS, strict=False):
            line = ours[(ours.table == 2) & (ours.strategy == strategy)]
            _draw(panel, np.log2(line.beam_size), line, strategy, **look)
        line = ours[(ours.table == 1) & (ours.strategy == "reset")]
        label = "teacher forcing, decoded with k"
        _draw(panel, np.log2(line.decode_beam_size), line, label, **LOOKS[-1], linestyle="--")
        panel.set_xticks(np.log2(BEAM_SIZES), map(str, BEAM_SIZES))
        panel.set(title=model, xlabel="beam size k", ylabel="dev accuracy (%)")
    return _finish(figure, "Dev accuracy against the beam size, for each strategy", runs)


@_styled
def accuracy_by_time(study: Study) -> Chart | None:
    """What a wider beam costs: continue's dev accuracy against the time that it has trained."""
    runs = cell_runs(study).query("table == 2 and strategy == 'continue'")
    if not (models := _models(runs)):
        return None
    figure, (panels,) = _panels(1, len(models))
    for model, panel in zip(models, panels, strict=True):
        for k, look in zip(BEAM_SIZES, LOOKS, strict=False):
            seeds = runs[(runs.model == model) & (runs.beam_size == k)]
            line = _by_epoch(study, seeds, "dev_accuracy", runs.seed.nunique())
            _draw(panel, line.train_seconds.cumsum(), line, f"k={k}", **look)
        panel.set(title=model, xlabel="training time (s)", ylabel="dev accuracy (%)", xlim=0)
    return _finish(figure, "Dev accuracy of continue against training time, by epoch", runs)


@_styled
def grid_curves(grid: Grid) -> Chart | None:
    """A panel for each axis, with a line for each combination of the others."""
    cells = grid.cells().dropna(subset="mean")
    if cells.empty or not grid.axes:
        return None
    figure, panels = _panels(len(grid.axes), 1)
    for axis, (panel,) in zip(grid.axes, panels, strict=True):
        values = cells[axis].drop_duplicates()
        ordered = values.dtype.kind in "if"
        place = {value: i for i, value in enumerate(values.sort_values() if ordered else values)}
        others = [key for key in grid.axes if key != axis]
        lines = list(cells.groupby(others, sort=False)) if others else [((), cells)]
        named = len(lines) <= 2 * len(LOOKS)
        for i, (combination, line) in enumerate(lines):
            line = line.sort_values(axis, key=lambda column: column.map(place))
            label = " ".join(f"{k}={spell(v)}" for k, v in zip(others, combination, strict=True))
            look = LOOKS[i % len(LOOKS)] | {"linestyle": DASHES[i // len(LOOKS) % 2]}
            plain = {"color": "0.5", "marker": "."}
            _draw(panel, line[axis].map(place), line, label, **(look if named else plain))
        slanted: dict[str, Any] = {} if ordered else {"rotation": 20, "ha": "right"}
        panel.set_xticks(range(len(place)), map(spell, place), **slanted)
        panel.set(xlabel=axis, ylabel="dev accuracy (%)")
        if others and named:
            panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)
    return _finish(figure, f"{grid.name}: dev accuracy over each axis", grid.runs, legend=False)


def _learning_curves(study: Study, runs: pd.DataFrame, title: str) -> Chart | None:
    if not (models := _models(runs)):
        return None
    figure, panels = _panels(len(models), len(SPLITS))
    for model, row in zip(models, panels, strict=True):
        for (column, split), panel in zip(SPLITS.items(), row, strict=True):
            for _, seeds in runs[runs.model == model].groupby(["strategy", "beam_size"]):
                strategy, k = seeds.strategy.iloc[0], seeds.beam_size.iloc[0]
                look = LOOKS[STRATEGIES.index(strategy)] | {"linestyle": DASHES[int(np.log2(k))]}
                line = _by_epoch(study, seeds, column, runs.seed.nunique())
                _draw(panel, line.epoch, line, f"{strategy}, k={k}", **look)
            panel.set(title=f"{model}, {split}", xlabel="epoch", ylabel="accuracy (%)")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _finish(figure, f"{title}: dev and training accuracy by epoch", runs)


def _models(runs: pd.DataFrame) -> list[str]:
    return list(runs[runs.status == "finished"].model.unique())


def _by_epoch(study: Study, runs: pd.DataFrame, accuracy: str, seeds: int) -> pd.DataFrame:
    """One configuration's cells, an epoch each. It ought to have so many `seeds`."""
    epochs = study.epochs.merge(runs.loc[runs.status == "finished", ["run_id", "seed", "status"]])
    cells = over_seeds(epochs, ["epoch"], accuracy).sort_values("epoch")
    cells = cells.join(epochs.groupby("epoch").train_seconds.mean(), on="epoch")
    return cells.assign(note=cells.seeds < seeds)


def _panels(rows: int, columns: int) -> tuple[Figure, Sequence[Sequence[Axes]]]:
    figure = Figure(figsize=(7, 1 + 2.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).tolist()


def _draw(panel: Axes, x: Any, cells: pd.DataFrame, label: str, **look: Any) -> None:
    """The mean within its deviation, and a ring around each cell that lacks seeds."""
    if cells.empty:
        return
    mean, deviation, lacking = cells["mean"], cells["std"], cells.note.astype(bool)
    panel.plot(x, mean, label=label, **look)
    panel.fill_between(x, mean - deviation, mean + deviation, color=look["color"], alpha=0.15, lw=0)
    if lacking.any():
        ring: dict[str, Any] = {"markersize": 9, "fillstyle": "none", "label": LACKING}
        panel.plot(x[lacking], mean[lacking], "ko", markeredgewidth=0.5, **ring)


def _finish(figure: Figure, title: str, runs: pd.DataFrame, legend: bool = True) -> Chart:
    if legend:
        lines = {line.get_label(): line for panel in figure.axes for line in panel.get_lines()}
        handles = sorted(lines.values(), key=lambda line: line.get_label() == LACKING)
        figure.legend(handles=handles, loc="outside upper center", ncols=3)
    setting = f"Mean and deviation over seeds ({describe(runs)})."
    figure.supxlabel(textwrap.fill(setting, 120), fontsize=7, color="0.3")
    return Chart(figure, f"{title}. {setting}")
