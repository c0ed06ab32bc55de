"""Results folders filled with simulated runs, whose right answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from raybeam.cli import app
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.report import load_study
from raybeam.report.summary import SweepSummary
from raybeam.spaces.syntax import load_space, parse_assignments
from raybeam.sweeps.plan import Plan

STAND_IN = Dataset.of(load_corpus("toy"))
TOKENS = np.full(10, 100_000)  # of each dev sentence


def plausible(config, _):
    return 70 + config.beam_size + config.seed / 10


def simulate(
    path, space, keys="", percent=plausible, data="simulated", processor=lambda _: "Abacus"
):
    """Sweep without training. `percent(config, decoding k)` gives a run's accuracy, or else its
    status. Test accuracy is 10 points lower."""
    space = load_space(str(space)).override(parse_assignments(keys.split()))
    command = f"raybeam sweep {space.name} {keys} --data {data}"
    datasets = [replace(STAND_IN, name=data, fingerprint=f"hash of {data}")]
    plan = Plan.of(space, datasets, str(path), command)
    plan.record()
    ended = set(plan.folder.read("runs").run_id)
    tables = {"runs": [], "epochs": [], "evals": []}
    for run in plan.missing():
        config, row = run.config, run.columns()
        outcome = percent(config, config.beam_size)
        if run.id in ended or outcome == "missing":
            continue
        if isinstance(outcome, str):
            tables["runs"].append(row | {"status": outcome, "error": f"<i>{outcome}</i>"})
            tables["epochs"] += [{"run_id": run.id, "epoch": 1}] * (outcome == "diverged")
            if outcome == "pruned":
                tables["runs"][-1] |= {"error": None, "last_epoch": 1}
                tables["epochs"].append(_epoch(run, 1, 0.5))
            continue
        accuracies = {"dev_accuracy": outcome / 100, "test_accuracy": outcome / 100 - 0.1}
        about = {"status": "finished", "best_epoch": config.epochs, "seconds": config.beam_size}
        tables["runs"].append(row | accuracies | about | {"processor": processor(config)})
        tables["epochs"] += [_epoch(run, n + 1, outcome / 100) for n in range(config.epochs)]
        tables["evals"].append(_eval(run, "best", config.beam_size, outcome))
        if config.beam_size == 1:
            tables["evals"] += [_eval(run, "last", k, percent(config, k)) for k in (1, 2, 4, 8)]
    for table, rows in tables.items():
        plan.folder.table(table).write(f"after-{len(ended)}", rows)
    return path


def report(path, *arguments, charts=True, images=True):
    """Charts take most of the time, so other tests do without them, or without their images."""
    with pytest.MonkeyPatch.context() as patch:
        if not images:
            patch.setattr("raybeam.report.charts.Chart.render", lambda *_: b"")
        if not charts:
            patch.setattr("raybeam.report.files.ReportFiles.chart", lambda *_: None)
        return CliRunner().invoke(app, ["report", str(path), *arguments], catch_exceptions=False)


def summaries(path):
    runs = load_study(path).sweeps
    return SweepSummary.split(runs.sweep.iloc[0], runs)


def text_of(table):
    return [[str(entry) for entry in row] for row in table.rows]


def _epoch(run, epoch, best):
    accuracy = best - 0.1 * (1 - epoch / run.config.epochs) ** 2
    return {
        "run_id": run.id,
        "epoch": epoch,
        "dev_accuracy": accuracy,
        "train_accuracy": accuracy + 0.05,
        "cost_increase_rate": 1 - accuracy,
        "train_seconds": run.config.beam_size,
        "tokens_per_second": 1000 / run.config.beam_size,
    }


def _eval(run, checkpoint, k, percent):
    return {
        "run_id": run.id,
        "checkpoint": checkpoint,
        "split": "dev",
        "decode_beam_size": k,
        "accuracy": percent / 100,
        "correct": np.round(TOKENS * percent / 100).astype(int),
        "tokens": TOKENS,
    }
