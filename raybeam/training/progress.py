"""Following the runs that one command trains, and estimating the time left."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from typing import Any, NamedTuple

from raybeam.config.run import Run
from raybeam.store.leases import Activity
from raybeam.training.events import Ended, EpochStored, Event, Notice, Paused, Started
from raybeam.training.request import Request


class Running(NamedTuple):
    run: Run
    place: str
    epochs_done: int
    dev_score: float | None = None  # by the metric that the run selects


class Progress:
    """Counts runs as they start and end. To show that, extend `begin`, `display` and `on`."""

    def __init__(self) -> None:
        self.total = self.done = self.failed = 0
        self.running: dict[str, Running] = {}
        self.name_of: Callable[[Run], str] = lambda run: run.name  # until the request is known
        self._work: Callable[[Run], float] = lambda run: run.work
        self._work_unended = self._work_done = 0.0
        self._undrawn: Sequence[Run] = ()
        self._started_at: float | None = None
        self._ends_at: float | None = None

    def begin(self, request: Request, missing: Sequence[Run]) -> None:
        """This is called first, even if no run is missing."""
        self.name_of, self._work = request.name_of, request.work

    def display(self) -> AbstractContextManager[Any]:
        """Return a context that is entered for as long as runs are training."""
        return nullcontext()

    def expect(self, runs: Sequence[Run]) -> None:
        self.total += len(runs)
        self._work_unended += sum(map(self._work, runs))

    def expect_undrawn(self, stand_ins: Sequence[Run]) -> None:
        """Count the runs that a search has yet to choose, in place of those counted before."""
        self.total -= len(self._undrawn)
        self._work_unended -= sum(map(self._work, self._undrawn))
        self._undrawn = stand_ins
        self.expect(stand_ins)

    def notify(self, text: str) -> None:
        self.on(Notice(text))

    def on(self, event: Event) -> None:
        match event:
            case Started(run, place, epochs_done):
                self._started_at = self._started_at or monotonic()
                self.running[run.id] = Running(run, place, epochs_done)
            case EpochStored(run, row):
                place, score = self.running[run.id].place, row[f"dev_{run.config.select}"]
                self.running[run.id] = Running(run, place, row["epoch"], score)
                self._work_done += self._work(run) / run.config.epochs
                self._update_estimate()
            case Paused(run):
                self.running.pop(run.id, None)
            case Ended(run, row):
                self.running.pop(run.id, None)
                self._work_unended -= self._work(run)
                self.failed += row["status"] == "failed"
                self.done += row["status"] != "failed"
                self._update_estimate()

    def seconds_left(self) -> float | None:
        """Estimate from the speed so far. This is None until an epoch has ended."""
        return None if self._ends_at is None else max(self._ends_at - monotonic(), 0.0)

    def activity(self) -> Activity:
        """Summarize the progress for the lease. This is safe to call from another thread."""
        places = {run_id: running.place for run_id, running in self.running.copy().items()}
        return Activity(places=places, seconds_left=self.seconds_left())

    def _update_estimate(self) -> None:
        if self._started_at and self._work_done:
            now, left = monotonic(), self._work_unended
            for run, _, epochs_done, _ in self.running.values():
                left -= self._work(run) * epochs_done / run.config.epochs
            self._ends_at = now + (now - self._started_at) * left / self._work_done
