"""What one run stores as it goes: its epochs, its checkpoints, and at the end its best model."""

import time
from collections.abc import Sequence
from dataclasses import asdict

from raybeam.config.keys import Precision
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import NonFiniteScores
from raybeam.models.state import from_tensors, to_tensors
from raybeam.store.checkpoints import Checkpoint, latest_checkpoint
from raybeam.store.curves import Curves
from raybeam.store.folder import ResultsFolder
from raybeam.store.model_files import model_files
from raybeam.store.schema import METRICS, Row
from raybeam.tasks.base import task_class
from raybeam.training.evaluation import Evaluation
from raybeam.training.trainer import EpochStatistics, Trainer

NOT_FINITE = "The scores in decoding stopped being finite in epoch {epoch}."


class Listener:
    """Callbacks that follow a run's progress."""

    def on_notice(self, text: str) -> None:
        """There is something that the user should know."""

    def on_start(self, epochs_done: int) -> None:
        """Training begins, or resumes from a checkpoint."""

    def on_progress(self, share: float) -> None:
        """This share of the current epoch is done."""

    def on_epoch(self, row: Row) -> None:
        """An epoch has been stored."""

    def on_continue(self, epochs: Sequence[Row]) -> None:
        """These epochs are stored, and another is due. This is where a scheduler stops a run."""


class History:
    """Goes on from the run's last checkpoint. `index` is the run's place among a trainer's runs.

    An outcome is the part of the run's row in `runs/` that says how it ended.
    """

    def __init__(
        self,
        run: Run,
        dataset: Dataset,
        folder: ResultsFolder,
        precision: Precision,
        listener: Listener,
    ) -> None:
        self.run, self.dataset, self.folder, self.listener = run, dataset, folder, listener
        self.state = latest_checkpoint(folder, run.id, listener.on_notice) or Checkpoint(
            precision, Curves.start(run.label or run.name, run.columns())
        )
        self._started = time.perf_counter() - self.state.seconds

    @property
    def epochs_done(self) -> int:
        return len(self.state.epochs)

    def seconds(self) -> float:
        """Return the run's time so far, as if it had never been interrupted."""
        return time.perf_counter() - self._started

    def is_trained(self) -> bool:
        """Whether all epochs are done, or the last `patience` of them have brought no gain."""
        config, done, best = self.run.config, self.epochs_done, self.state.best
        since_best = done - best["epoch"] if best else 0
        return done == config.epochs or since_best == config.patience

    def start(self) -> None:
        if self.state.epochs:
            self._publish(self.state.epochs)
        self.listener.on_start(self.epochs_done)

    def add_epoch(
        self,
        trainer: Trainer,
        index: int,
        statistics: EpochStatistics,
        dev: Evaluation,
        train: Evaluation,
    ) -> None:
        """Store the epoch, and keep its weights if it is the best by the run's `select`."""
        state, select, row = self.state, self.run.config.select, self._epoch_row(statistics)
        scores = self._eval_row("best", row["epoch"], "dev", dev)
        row["train_accuracy"] = train.metrics["accuracy"]
        row |= {f"dev_{name}": scores[name] for name in METRICS}
        if state.best is None or _merit(scores, select) > _merit(state.best["dev"], select):
            weights = to_tensors(trainer.model_of(index))
            state.best = {"epoch": row["epoch"], "weights": weights, "dev": scores}
        state.epochs.append(row)
        state.curves.add_epoch(row)
        state.trainer, state.seconds = trainer.state_dict(index), self.seconds()

        state.save(self.folder, self.run.id)  # first, so that an epoch once seen is never lost
        self._publish(state.epochs)
        self.listener.on_epoch(row)

    def diverge(self, trainer: Trainer, index: int, statistics: EpochStatistics, why: str) -> Row:
        """End at this epoch. The best of the earlier ones is kept, if there are any."""
        row = self._epoch_row(statistics)
        self._publish([*self.state.epochs, row])
        error = why.format(epoch=row["epoch"])
        if self.state.best is None:
            return {"status": "diverged", "error": error}
        return self._keep_best(trainer, index, [], error)

    def finish(self, trainer: Trainer, index: int) -> Row:
        config, last = self.run.config, self.epochs_done
        try:
            ways = trainer.evaluate_ways("dev", task_class(config).extra_decodings(config), index)
        except NonFiniteScores:
            return self._keep_best(trainer, index, [], NOT_FINITE.format(epoch=last))
        extra = [self._eval_row("last", last, "dev", way) for way in ways]
        return self._keep_best(trainer, index, extra)

    def _publish(self, epochs: list[Row]) -> None:
        self.folder.table("epochs").write(self.run.id, epochs, grows_to=self.run.config.epochs)
        self.state.curves.write(self.folder)

    def _keep_best(
        self, trainer: Trainer, index: int, extra: list[Row], error: str | None = None
    ) -> Row:
        """Test the best epoch's weights once, and store them with every evaluation.

        With an `error` the run has diverged. Its accuracies then stay out of `runs/` and
        TensorBoard's results, so that no mean over runs takes them in.
        """
        run, best = self.run, self.state.best
        assert best is not None
        epoch, evals = best["epoch"], [best["dev"]]
        if "test" in self.dataset.splits:
            trainer.load_weights(from_tensors(best["weights"]), index)
            try:
                test = trainer.evaluate("test", 0, None, index)
                evals.append(self._eval_row("best", epoch, "test", test))
            except NonFiniteScores:
                error = error or f"The scores of epoch {epoch} are not finite on the test split."

        files = model_files(run, self.dataset, self.state.precision, best["weights"])
        self.folder.write_model(run.id, files)
        self.folder.table("evals").write(run.id, evals + extra)
        if error:
            return {"status": "diverged", "best_epoch": epoch, "error": error}
        scores = {f"{row['split']}_{name}": row.get(name) for row in evals for name in METRICS}
        self.state.curves.add_result(epoch, scores)
        self.state.curves.write(self.folder)
        return {"status": "finished", "best_epoch": epoch, "last_epoch": self.epochs_done, **scores}

    def _epoch_row(self, statistics: EpochStatistics) -> Row:
        return {"run_id": self.run.id, "epoch": self.epochs_done + 1, **asdict(statistics)}

    def _eval_row(self, checkpoint: str, epoch: int, split: str, evaluation: Evaluation) -> Row:
        return {
            "run_id": self.run.id,
            "checkpoint": checkpoint,
            "epoch": epoch,
            "split": split,
            "decoder": evaluation.scoring,
            "decode_beam_size": evaluation.beam_size,
            **evaluation.metrics,
            **{name: counts.tolist() for name, counts in evaluation.counts.items()},
        }


def _merit(scores: Row, select: str) -> tuple[float, float]:
    """Exact match ties often, and on long targets may stay at 0. The edit rate then decides."""
    return scores[select], -(scores.get("edit_rate") or 0)
