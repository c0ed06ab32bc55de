"""One run from start to end: what `raybeam train` does, and what each trial of a sweep does."""

import platform
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

import torch

from raybeam.data.encoding import Dataset
from raybeam.results.curves import Curves
from raybeam.results.folder import ResultsFolder
from raybeam.results.schema import Row
from raybeam.training.backend import Backend
from raybeam.training.evaluation import Evaluation
from raybeam.training.model_files import model_files
from raybeam.training.records import record_end
from raybeam.training.run import Run
from raybeam.training.trainer import Trainer

TABLE_1_BEAM_SIZES = 1, 2, 4, 8
"""Table 1 adds a beam at decoding to runs trained without one, whose last weights are not kept.
Every such run is decoded so, since a later sweep may want what this one has not asked for."""


class Checkpoint(NamedTuple):
    epoch: int
    dev: Evaluation
    weights: dict[str, torch.Tensor]


def train_and_record(
    run: Run,
    dataset: Dataset,
    folder: ResultsFolder,
    backend: Backend,
    *,
    on_epoch: Callable[[Row], None] | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Row:
    """Train, and return the run's row. A run that raises is recorded as failed, with its error.

    `on_epoch` gets each epoch's row; `on_progress`, the share of the present epoch that is done.
    """
    started = time.perf_counter()
    try:
        with backend.arithmetic():
            trainer = Trainer(run.config, dataset, backend)
            outcome = _fit(trainer, run, dataset, folder, on_epoch, on_progress)
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        outcome = {"status": "failed", "error": message, "traceback": traceback.format_exc()}
    return record_end(
        folder,
        run,
        **outcome,
        seconds=time.perf_counter() - started,
        device=str(backend.device),
        precision_used=backend.precision,
        host=platform.node(),
        torch_version=str(torch.__version__),
    )


def _fit(
    trainer: Trainer,
    run: Run,
    dataset: Dataset,
    folder: ResultsFolder,
    on_epoch: Callable[[Row], None] | None,
    on_progress: Callable[[float], None] | None,
) -> Row:
    """Train every epoch, keep the best by dev accuracy, and test with it once."""
    history: list[Row] = []
    best: Checkpoint | None = None
    with Curves(folder, run.name, run.columns()) as curves:
        for epoch in range(1, run.config.epochs + 1):
            training_pass = trainer.train_epoch(epoch, on_progress)
            row = {"run_id": run.id, "epoch": epoch, **asdict(training_pass)}
            history.append(row)
            if trainer.diverged(training_pass):
                folder.write("epochs", run.id, history)
                error = f"The loss stopped being finite in epoch {epoch}."
                return {"status": "diverged", "error": error}

            dev = trainer.evaluate("dev")
            row["dev_accuracy"] = dev.accuracy
            row["train_accuracy"] = trainer.evaluate("train_sample").accuracy
            if best is None or dev.accuracy > best.dev.accuracy:
                weights = {k: v.to("cpu", copy=True) for k, v in trainer.model.state_dict().items()}
                best = Checkpoint(epoch, dev, weights)

            folder.write("epochs", run.id, history)
            curves.add_epoch(row)
            if on_epoch:
                on_epoch(row)

        assert best is not None
        ordinary = [
            trainer.evaluate_with("dev", k, "log_softmax")
            for k in TABLE_1_BEAM_SIZES
            if run.config.beam_size == 1
        ]
        evaluations = {"dev": best.dev}
        if "test" in dataset.splits:
            trainer.model.load_state_dict(best.weights)
            evaluations["test"] = trainer.evaluate("test")
        accuracies = {f"{split}_accuracy": e.accuracy for split, e in evaluations.items()}
        curves.add_result(best.epoch, accuracies)

    folder.write_model(run.id, model_files(run, dataset.vocabulary, best.weights))
    evals = [_eval_row(run, "best", best.epoch, *e) for e in evaluations.items()]
    evals += [_eval_row(run, "last", run.config.epochs, "dev", e) for e in ordinary]
    folder.write("evals", run.id, evals)
    return {"status": "finished", "best_epoch": best.epoch, **accuracies}


def _eval_row(run: Run, checkpoint: str, epoch: int, split: str, evaluation: Evaluation) -> Row:
    return {
        "run_id": run.id,
        "checkpoint": checkpoint,
        "epoch": epoch,
        "split": split,
        "decoder": evaluation.scoring,
        "decode_beam_size": evaluation.beam_size,
        "accuracy": evaluation.accuracy,
        "correct": evaluation.correct,
        "tokens": evaluation.tokens,
    }
