"""What one run stores as it goes: its epochs, its checkpoints, and at the end its best model."""

import platform
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import torch

from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.data.overlap import overlaps
from raybeam.errors import InputError, NonFiniteScores
from raybeam.models.state import from_tensors, to_tensors
from raybeam.runtime.backend import Backend
from raybeam.store.checkpoints import Checkpoint, latest_checkpoint
from raybeam.store.curves import Curves
from raybeam.store.folder import ResultsFolder
from raybeam.store.models.files import model_files
from raybeam.store.schema import Row, metrics_of
from raybeam.training.evaluation import Evaluation
from raybeam.training.events import Ended, EpochStored, Event, Notice, Started
from raybeam.training.records import record_end
from raybeam.training.trainer import Trainer
from raybeam.training.updates import EpochStatistics

LOSS_DIVERGED = "The loss stopped being finite in epoch {}."
SCORES_DIVERGED = "The scores in decoding stopped being finite in epoch {}."


class History:
    """Goes on from the run's last checkpoint, in the precision that the run began with."""

    def __init__(self, run: Run, dataset: Dataset, folder: ResultsFolder, backend: Backend) -> None:
        self.run, self.dataset, self.folder = run, dataset, folder
        self._notices: list[str] = []
        self.state = latest_checkpoint(folder, run.id, self._notices.append) or Checkpoint(
            backend.precision, Curves.start(run.label or run.name, run.columns())
        )
        self.state.continue_on(backend.processor)
        self.backend = replace(backend, precision=self.state.precision)
        self._started = time.perf_counter() - self.state.seconds
        self.error: str | None = None  # why the run has diverged

    @property
    def epochs_done(self) -> int:
        return len(self.state.epochs)

    def is_over(self) -> bool:
        """Whether the run has diverged, or done all epochs, or `patience` of them without gain."""
        config, done, best = self.run.config, self.epochs_done, self.state.best
        since_best = done - best["epoch"] if best else 0
        return bool(self.error) or done == config.epochs or since_best == config.patience

    def start(self, place: str) -> Iterator[Event]:
        yield from map(Notice, self._notices)
        if self.state.epochs:
            self._publish(self.state.epochs)
        yield Started(self.run, place, self.epochs_done)

    def add_epoch(
        self, statistics: EpochStatistics, dev: Evaluation, train: Evaluation, saved: dict[str, Any]
    ) -> EpochStored:
        """Store the epoch and the trainer's `state_dict`. Keep the weights if they are the best."""
        state, row, tie_break = self.state, self._epoch_row(statistics), dev.measures.tie_break
        if (select := self.run.config.select) not in dev.measures.metrics:
            raise InputError(f"The task measures no {select}. Give select=accuracy.")
        row["train_accuracy"] = train.measures.metrics["accuracy"]
        row |= {f"dev_{name}": value for name, value in dev.measures.metrics.items()}

        def merit(scores: Row) -> tuple[float, float]:
            return scores[select], -scores[tie_break] if tie_break else 0

        scores = self._eval_row("best", row["epoch"], "dev", dev)
        if state.best is None or merit(scores) > merit(state.best["dev"]):
            state.best = {
                "epoch": row["epoch"],
                "weights": to_tensors(saved["model"]),
                "dev": scores,
            }
            if saved["model"].keys() == state.best["weights"].keys():  # so they are written once
                saved = saved | {"model": state.best["weights"]}
        state.ranking = {"accuracy_name": dev.measures.accuracy_name, "tie_break": tie_break}
        state.epochs.append(row)
        state.curves.add_epoch(row)
        state.trainer, state.seconds = saved, time.perf_counter() - self._started

        state.save(self.folder, self.run.id)  # first, so that an epoch once seen is never lost
        self._publish(state.epochs)
        return EpochStored(self.run, row)

    def diverge(self, statistics: EpochStatistics, why: str) -> None:
        self._publish([*self.state.epochs, self._epoch_row(statistics)])
        self.error = why.format(self.epochs_done + 1)

    def finish(self, trainer: Trainer) -> Row:
        """Store the best epoch's model and evaluations. Return how the run has ended.

        The scores of a run that has diverged stay out of `runs/` and TensorBoard's results, so that
        no mean over runs takes them in.
        """
        if (best := self.state.best) is None:
            return {"status": "diverged", "error": self.error}
        epoch, last, evals, extra = best["epoch"], self.epochs_done, [best["dev"]], []
        try:
            if not self.error:
                extra = [
                    self._eval_row("last", last, "dev", x) for x in trainer.evaluate_with_beams()
                ]
        except NonFiniteScores:
            self.error = SCORES_DIVERGED.format(last)
        trainer.model.load_state_dict(from_tensors(best["weights"]))
        try:
            if "test" in trainer.splits:
                evals.append(self._eval_row("best", epoch, "test", trainer.evaluate("test")))
        except NonFiniteScores:
            self.error = (
                self.error or f"The scores of epoch {epoch} are not finite on the test split."
            )

        vocabulary, precision = trainer.pipeline.vocabulary, self.state.precision
        files = model_files(self.run, self.dataset, vocabulary, precision, best["weights"])
        self.folder.write_model(self.run.id, files)
        self.folder.table("evals").write(self.run.id, evals + extra)
        outcome = {"best_epoch": epoch, **self.state.ranking}
        if self.error:
            return outcome | {"status": "diverged", "error": self.error}
        names = metrics_of(self.state.epochs[epoch - 1])
        scores = {f"{row['split']}_{name}": row.get(name) for row in evals for name in names}
        self.state.curves.add_result(epoch, scores)
        self.state.curves.write(self.folder)
        return outcome | scores | {"status": "finished", "last_epoch": last}

    def record(self, outcome: Row) -> Ended:
        """Write the run's row, with the columns that say how it ended."""
        outcome |= {f"{split}_overlap": share for split, share in overlaps(self.dataset).items()}
        row = record_end(
            self.folder,
            self.run,
            **outcome,
            seconds=time.perf_counter() - self._started,
            device=str(self.backend.device),
            processor=self.state.processor,
            precision_used=self.backend.precision,
            threads=self.backend.threads,
            host=platform.node(),
            torch_version=str(torch.__version__),
        )
        return Ended(self.run, row)

    def _publish(self, epochs: list[Row]) -> None:
        self.folder.table("epochs").write(self.run.id, epochs, grows_to=self.run.config.epochs)
        self.state.curves.write(self.folder)

    def _epoch_row(self, statistics: EpochStatistics) -> Row:
        figures = {name: float(value) for name, value in asdict(statistics).items()}
        return {"run_id": self.run.id, "epoch": self.epochs_done + 1, **figures}

    def _eval_row(self, checkpoint: str, epoch: int, split: str, evaluation: Evaluation) -> Row:
        row = {"run_id": self.run.id, "checkpoint": checkpoint, "epoch": epoch, "split": split}
        row |= {"decoder": evaluation.scoring, "decode_beam_size": evaluation.beam_size}
        measured: Row = {name: float(x) for name, x in evaluation.measures.metrics.items()}
        measured |= {name: counts.tolist() for name, counts in evaluation.measures.counts.items()}
        if taken := measured.keys() & {*row, "overlap"}:
            raise InputError(f"A task cannot measure {min(taken)}, since a column has that name.")
        return row | measured
