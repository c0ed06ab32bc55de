"""The paper's Figures 4 and 5, and two more charts of its runs.

Each function returns None if none of the runs that it would show has finished.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raybeam.report.charts import LINE_STYLES, Chart, new_panels, styled
from raybeam.report.labels import metric_name
from raybeam.report.paper.contrasts import BEAM_SIZES
from raybeam.report.paper.tables import cell_runs, paper_cells
from raybeam.report.study import Study, describe, on_one_processor

STRATEGIES = ["continue", "reset", "stop", "oracle", "reset_multiple"]
DASHES = {1: "-", 2: "--", 4: ":"}  # by beam size
RING = dict[str, Any](marker="o", ms=9, mew=0.5, mec="k", mfc="none", ls="", label="seeds missing")


@styled
def figure4(study: Study) -> Chart | None:
    """Plot accuracy by epoch for the runs of Table 1."""
    runs = cell_runs(study, 1).query("decode_beam_size == 1")
    return _learning_curves(study, runs, "Training with k=1")


@styled
def figure5(study: Study) -> Chart | None:
    """Plot accuracy by epoch for continue and reset at k = 1, 2 and 4."""
    runs = cell_runs(study, 2).query("strategy in ('continue', 'reset') and beam_size <= 4")
    return _learning_curves(study, runs, "Training with a beam")


@styled
def accuracy_by_k(study: Study) -> Chart | None:
    """Plot Table 2, along with teacher forcing that uses a beam only for decoding."""
    runs = cell_runs(study, 2)
    if not (models := _models(runs)):
        return None
    cells, name = paper_cells(study).dropna(subset="mean"), study.metric_name
    figure, (panels,) = new_panels(1, len(models))
    for model, panel in zip(models, panels, strict=True):
        ours = cells[cells.model == model]
        for strategy, style in zip(STRATEGIES, LINE_STYLES, strict=False):
            line = ours[(ours.table == 2) & (ours.strategy == strategy)]
            _draw_line(panel, np.log2(line.beam_size), line, strategy, **style)
        line = ours[(ours.table == 1) & (ours.strategy == "reset")]
        label, style = "teacher forcing, decoded with k", LINE_STYLES[-1] | {"linestyle": "--"}
        _draw_line(panel, np.log2(line.decode_beam_size), line, label, **style)
        panel.set_xticks(np.log2(BEAM_SIZES), map(str, BEAM_SIZES))
        panel.set(title=model, xlabel="beam size k", ylabel=f"dev {name} (%)")
    return _with_legend(figure, f"Dev {name} against the beam size, for each strategy", runs)


@styled
def accuracy_by_time(study: Study) -> Chart | None:
    """Plot continue's dev accuracy against training time, to show what a wider beam costs."""
    runs = on_one_processor(cell_runs(study, 2).query("strategy == 'continue'"))
    if not (models := _models(runs)):
        return None
    name = study.metric_name
    figure, (panels,) = new_panels(1, len(models))
    for model, panel in zip(models, panels, strict=True):
        for k, style in zip(BEAM_SIZES, LINE_STYLES, strict=False):
            seeds = runs[(runs.model == model) & (runs.beam_size == k)]
            line = _by_epoch(study, seeds, f"dev_{study.metric}", runs.seed.nunique())
            _draw_line(panel, line.train_seconds.cumsum(), line, f"k={k}", **style)
        panel.set(title=model, xlabel="training time (s)", ylabel=f"dev {name} (%)", xlim=0)
    title = f"Dev {name} of continue against training time on {runs.processor.iloc[0]}, by epoch"
    return _with_legend(figure, title, runs)


def _learning_curves(study: Study, runs: pd.DataFrame, title: str) -> Chart | None:
    if not (models := _models(runs)):
        return None
    scores = [("dev", "dev", study.metric), ("training", "train", "accuracy")]
    figure, panels = new_panels(len(models), len(scores))
    for model, row in zip(models, panels, strict=True):
        for (split, prefix, metric), panel in zip(scores, row, strict=True):
            for _, seeds in runs[runs.model == model].groupby(["strategy", "beam_size"]):
                strategy, k = seeds.strategy.iloc[0], seeds.beam_size.iloc[0]
                style = LINE_STYLES[STRATEGIES.index(strategy)] | {"ls": DASHES[k]}
                line = _by_epoch(study, seeds, f"{prefix}_{metric}", runs.seed.nunique())
                _draw_line(panel, line.epoch, line, f"{strategy}, k={k}", **style)
            name = metric_name(metric, study.runs)
            panel.set(title=f"{model}, {split}", xlabel="epoch", ylabel=f"{name} (%)")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _with_legend(figure, f"{title}: dev and training scores by epoch", runs)


def _draw_line(panel: Axes, x: Any, cells: pd.DataFrame, label: str, **style: Any) -> None:
    """Draw the cells' means in a band of one deviation, and ring the cells with missing seeds."""
    if cells.empty:
        return
    mean, std, incomplete = cells["mean"], cells["std"], cells.note.astype(bool)
    panel.plot(x, mean, label=label, **style)
    panel.fill_between(x, mean - std, mean + std, color=style["color"], alpha=0.15, lw=0)
    if incomplete.any():
        panel.plot(x[incomplete], mean[incomplete], **RING)


def _with_legend(figure: Figure, title: str, runs: pd.DataFrame) -> Chart:
    """The legend has each distinct label once, with the ring last."""
    lines = {line.get_label(): line for panel in figure.axes for line in panel.get_lines()}
    handles = sorted(lines.values(), key=lambda line: line.get_label() == RING["label"])
    figure.legend(handles=handles, loc="outside upper center", ncols=3)
    return Chart(figure, f"{title}. Mean and deviation over seeds ({describe(runs)}).")


def _models(runs: pd.DataFrame) -> list[str]:
    return list(runs[runs.status == "finished"].model.unique())


def _by_epoch(study: Study, runs: pd.DataFrame, score: str, seeds: int) -> pd.DataFrame:
    """Return one configuration's cell for each epoch, marked if it has fewer than `seeds` runs."""
    finished = study.epochs.run_id.isin(runs.run_id[runs.status == "finished"])
    epochs = study.epochs[finished].groupby("epoch")
    cells = {
        "mean": 100 * epochs[score].mean(),
        "std": 100 * epochs[score].std(ddof=0),
        "note": epochs.size() < seeds,
        "train_seconds": epochs.train_seconds.mean(),
    }
    return pd.DataFrame(cells).reset_index()
