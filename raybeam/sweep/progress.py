"""How far a sweep has come."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

from raybeam.results.schema import Row
from raybeam.sweep.plan import work
from raybeam.training.run import Run


class Running(NamedTuple):
    run: Run
    epochs_done: int = 0
    dev_accuracy: float | None = None


class Progress:
    """Counts runs as they start and end, and calls `on_end` with each one's row."""

    def __init__(self, runs: Sequence[Run], on_end: Callable[[Run, Row], None]) -> None:
        self.total = len(runs)
        self.done = 0
        self.failed = 0
        self.running: dict[str, Running] = {}
        self._on_end = on_end
        self._work_to_end = sum(map(work, runs))  # of the runs that have not ended
        self._work_done = 0.0
        self._started_at: float | None = None
        self._ends_at: float | None = None

    def start(self, run: Run) -> None:
        self._started_at = self._started_at or monotonic()
        self.running[run.id] = Running(run)

    def advance(self, run: Run, epoch: int, dev_accuracy: float) -> None:
        self.running[run.id] = Running(run, epoch, dev_accuracy)
        self._work_done += work(run) / run.config.epochs
        self._estimate()

    def end(self, run: Run, row: Row) -> None:
        self.running.pop(run.id, None)
        self._work_to_end -= work(run)
        if row["status"] == "failed":
            self.failed += 1
        else:
            self.done += 1
        self._estimate()
        self._on_end(run, row)

    def seconds_left(self) -> float | None:
        """At the pace so far; None until an epoch has ended."""
        return None if self._ends_at is None else max(self._ends_at - monotonic(), 0.0)

    def _estimate(self) -> None:
        if self._started_at and self._work_done:
            now = monotonic()
            work_left = self._work_to_end - sum(
                work(run) * epochs_done / run.config.epochs
                for run, epochs_done, _ in self.running.values()
            )
            self._ends_at = now + (now - self._started_at) * work_left / self._work_done
