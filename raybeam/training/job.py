"""One run from start to end: what `raybeam train` does, and what each trial of a sweep does."""

import platform
import time
import traceback
from dataclasses import asdict, replace

import torch

from raybeam.data.encoding import Dataset
from raybeam.errors import StorageError
from raybeam.store.curves import Curves
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import MEASURES, Row
from raybeam.training import own_code
from raybeam.training.backend import Backend
from raybeam.training.checkpoints import Best, Checkpoint, latest_checkpoint
from raybeam.training.evaluation import Evaluation
from raybeam.training.model_files import model_files
from raybeam.training.records import record_end
from raybeam.training.run import Run
from raybeam.training.trainer import Trainer

TABLE_1_BEAM_SIZES = 1, 2, 4, 8
"""Table 1 adds a beam at decoding to runs trained without one, whose last weights are not kept.
Every such run is decoded so, since a later sweep may want what this one has not asked for."""


class Listener:
    """Hears how a run is doing."""

    def on_notice(self, text: str) -> None:
        """Something that the user should know."""

    def on_start(self, epochs_done: int) -> None:
        """Training begins, or goes on from a checkpoint."""

    def on_progress(self, share: float) -> None:
        """So much of the present epoch is done."""

    def on_epoch(self, row: Row) -> None:
        """An epoch is stored."""


def train_and_record(
    run: Run,
    dataset: Dataset,
    folder: ResultsFolder,
    backend: Backend,
    listener: Listener | None = None,
) -> Row:
    """Train from the last checkpoint on, and return the run's row.

    A run that raises is recorded as failed, with its error. A StorageError is not its fault.
    """
    listener = listener or Listener()
    state = latest_checkpoint(folder, run.id, listener.on_notice) or Checkpoint(
        backend.precision, Curves.start(run.name, run.columns())
    )
    backend = replace(backend, precision=state.precision)
    job = _Job(run, dataset, folder, state, listener)
    try:
        with backend.arithmetic():
            outcome = job.fit(Trainer(run.config, dataset, backend))
    except StorageError:
        raise
    except Exception as error:
        message = own_code.describe(error)
        outcome = {"status": "failed", "error": message, "traceback": traceback.format_exc()}
    return record_end(
        folder,
        run,
        **outcome,
        seconds=job.seconds(),
        device=str(backend.device),
        precision_used=backend.precision,
        host=platform.node(),
        torch_version=str(torch.__version__),
    )


class _Job:
    def __init__(
        self,
        run: Run,
        dataset: Dataset,
        folder: ResultsFolder,
        state: Checkpoint,
        listener: Listener,
    ) -> None:
        self.run, self.dataset, self.folder = run, dataset, folder
        self.state, self.listener = state, listener
        self._started = time.perf_counter() - state.seconds

    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def fit(self, trainer: Trainer) -> Row:
        """Train the epochs that are left, keep the best by dev accuracy, and test with it once."""
        state = self.state
        if state.trainer:
            trainer.load_state_dict(state.trainer)
            self._publish(state.epochs)
        self.listener.on_start(len(state.epochs))

        for epoch in range(len(state.epochs) + 1, self.run.config.epochs + 1):
            training_pass = trainer.train_epoch(epoch, self.listener.on_progress)
            row = {"run_id": self.run.id, "epoch": epoch, **asdict(training_pass)}
            if trainer.diverged(training_pass):
                self._publish([*state.epochs, row])
                error = f"The loss stopped being finite in epoch {epoch}."
                return {"status": "diverged", "error": error}

            dev = trainer.evaluate("dev")
            row |= {f"dev_{name}": getattr(dev, name) for name in MEASURES}
            row["train_accuracy"] = trainer.evaluate("train_sample").accuracy
            if state.best is None or dev.accuracy > state.best.dev["accuracy"]:
                weights = {k: v.to("cpu", copy=True) for k, v in trainer.model.state_dict().items()}
                state.best = Best(epoch, weights, self._eval_row("best", epoch, "dev", dev))
            state.epochs.append(row)
            state.curves.add_epoch(row)
            state.trainer, state.seconds = trainer.state_dict(), self.seconds()

            state.save(self.folder, self.run.id)  # first, so that an epoch once seen is never lost
            self._publish(state.epochs)
            self.listener.on_epoch(row)
        return self._conclude(trainer)

    def _publish(self, epochs: list[Row]) -> None:
        self.folder.table("epochs").write(self.run.id, epochs, grows_to=self.run.config.epochs)
        self.state.curves.write(self.folder)

    def _conclude(self, trainer: Trainer) -> Row:
        run, best = self.run, self.state.best
        assert best is not None
        last = [
            trainer.evaluate_with("dev", k, "log_softmax")
            for k in TABLE_1_BEAM_SIZES
            if run.config.beam_size == 1
        ]
        evals = [best.dev]
        if "test" in self.dataset.splits:
            trainer.model.load_state_dict(best.weights)
            evals.append(self._eval_row("best", best.epoch, "test", trainer.evaluate("test")))
        scores = {f"{row['split']}_{name}": row[name] for row in evals for name in MEASURES}
        evals += [self._eval_row("last", run.config.epochs, "dev", e) for e in last]

        self.state.curves.add_result(best.epoch, scores)
        self.state.curves.write(self.folder)
        files = model_files(run, self.dataset, self.state.precision, best.weights)
        self.folder.write_model(run.id, files)
        self.folder.table("evals").write(run.id, evals)
        return {"status": "finished", "best_epoch": best.epoch, **scores}

    def _eval_row(self, checkpoint: str, epoch: int, split: str, evaluation: Evaluation) -> Row:
        return {
            "run_id": self.run.id,
            "checkpoint": checkpoint,
            "epoch": epoch,
            "split": split,
            "decoder": evaluation.scoring,
            "decode_beam_size": evaluation.beam_size,
            **{name: getattr(evaluation, name) for name in MEASURES},
            "correct": evaluation.correct.tolist(),
            "tokens": evaluation.tokens.tolist(),
        }
