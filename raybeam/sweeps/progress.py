"""Tracking the runs that one command trains, and estimating the time left."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from typing import Any, NamedTuple

from raybeam.config.run import Run
from raybeam.store.leases import Activity
from raybeam.store.schema import Row
from raybeam.sweeps.plan import Plan, work


class Running(NamedTuple):
    run: Run
    place: str  # the host, and the GPU if there is one
    epochs_done: int
    dev_score: float | None = None  # by the metric that the run selects


class Progress:
    """Counts runs as they start and end. To show progress, extend `display` and the `on_` hooks."""

    def __init__(self) -> None:
        self.total = self.done = self.failed = 0
        self.running: dict[str, Running] = {}
        self.name_of: Callable[[Run], str] = lambda run: run.name  # until the plan is known
        self._work: Callable[[Run], float] = lambda run: work(run.config)
        self._work_unended = self._work_done = 0.0
        self._undrawn: Sequence[Run] = ()
        self._started_at: float | None = None
        self._ends_at: float | None = None

    def display(self) -> AbstractContextManager[Any]:
        """Return a context that is entered for as long as runs are training."""
        return nullcontext()

    def expect(self, runs: Sequence[Run]) -> None:
        self.total += len(runs)
        self._work_unended += sum(self._work(run) for run in runs)

    def expect_undrawn(self, stand_ins: Sequence[Run]) -> None:
        """Count the runs that a search has yet to choose, in place of those counted before."""
        self.total -= len(self._undrawn)
        self._work_unended -= sum(map(self._work, self._undrawn))
        self._undrawn = stand_ins
        self.expect(stand_ins)

    def on_notice(self, text: str) -> None:
        """Receive a message for the user."""

    def on_plan(self, plan: Plan, missing: Sequence[Run]) -> None:
        """Called first, even if no run is missing."""
        self.name_of, self._work = plan.name_of, plan.work
        for notice in plan.notices():
            self.on_notice(notice)

    def on_start(self, run: Run, place: str, epochs_done: int) -> None:
        self._started_at = self._started_at or monotonic()
        self.running[run.id] = Running(run, place, epochs_done)

    def on_batch(self, run: Run, share_of_epoch: float) -> None:
        """Only called for runs that train in this process."""

    def on_epoch(self, run: Run, row: Row) -> None:
        place, score = self.running[run.id].place, row[f"dev_{run.config.select}"]
        self.running[run.id] = Running(run, place, row["epoch"], score)
        self._work_done += self._work(run) / run.config.epochs
        self._update_estimate()

    def on_pause(self, run: Run) -> None:
        """The run waits for another trial."""
        self.running.pop(run.id, None)

    def on_lost(self, run: Run, *stacked_with: Run) -> None:
        lost = self.running.get(run.id)
        where = f" on {lost.place} after {lost.epochs_done} of its epochs" if lost else ""
        text = f"{self.name_of(run)} was lost{where}, and will resume from its checkpoint."
        others = f" So will the {len(stacked_with)} stacked with it." if stacked_with else ""
        for each in run, *stacked_with:
            self.on_pause(each)
        self.on_notice(text + others)

    def on_end(self, run: Run, row: Row) -> None:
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
            now = monotonic()
            work_left = self._work_unended - sum(
                self._work(run) * epochs_done / run.config.epochs
                for run, _, epochs_done, _ in self.running.values()
            )
            self._ends_at = now + (now - self._started_at) * work_left / self._work_done
