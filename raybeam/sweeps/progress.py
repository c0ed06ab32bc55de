"""How far a sweep has come."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

from raybeam.config import Run
from raybeam.store.leases import Activity
from raybeam.store.schema import Row
from raybeam.sweeps.plan import work


class Running(NamedTuple):
    run: Run
    place: str
    epochs_done: int
    dev_accuracy: float | None = None


class Progress:
    """Counts runs as they start and end. Calls `on_end` with each one's row, `tell` with news."""

    def __init__(self, on_end: Callable[[Run, Row], None], tell: Callable[[str], None]) -> None:
        self.total = 0
        self.done = 0
        self.failed = 0
        self.running: dict[str, Running] = {}
        self.tell = tell
        self._on_end = on_end
        self._work_to_end = 0.0  # of the runs that have not ended
        self._work_done = 0.0
        self._started_at: float | None = None
        self._ends_at: float | None = None

    def expect(self, runs: Sequence[Run]) -> None:
        self.total += len(runs)
        self._work_to_end += sum(work(run.config) for run in runs)

    def start(self, run: Run, place: str, epochs_done: int) -> None:
        self._started_at = self._started_at or monotonic()
        self.running[run.id] = Running(run, place, epochs_done)

    def advance(self, run: Run, epoch: int, dev_accuracy: float) -> None:
        self.running[run.id] = Running(run, self.running[run.id].place, epoch, dev_accuracy)
        self._work_done += work(run.config) / run.config.epochs
        self._estimate()

    def lose(self, run: Run) -> None:
        lost = self.running.pop(run.id, None)
        where = f" on {lost.place} after {lost.epochs_done} of its epochs" if lost else ""
        self.tell(f"{run.name} was lost{where}, and will go on from its checkpoint.")

    def end(self, run: Run, row: Row) -> None:
        self.running.pop(run.id, None)
        self._work_to_end -= work(run.config)
        if row["status"] == "failed":
            self.failed += 1
        else:
            self.done += 1
        self._estimate()
        self._on_end(run, row)

    def seconds_left(self) -> float | None:
        """At the pace so far; None until an epoch has ended."""
        return None if self._ends_at is None else max(self._ends_at - monotonic(), 0.0)

    def activity(self) -> Activity:
        """Safe to ask from another thread."""
        places = {run_id: running.place for run_id, running in self.running.copy().items()}
        return Activity(places=places, seconds_left=self.seconds_left())

    def _estimate(self) -> None:
        if self._started_at and self._work_done:
            now = monotonic()
            work_left = self._work_to_end - sum(
                work(run.config) * epochs_done / run.config.epochs
                for run, _, epochs_done, _ in self.running.values()
            )
            self._ends_at = now + (now - self._started_at) * work_left / self._work_done
