"""Assigning runs to trials, and retrying those whose trial was lost or handed them back.

Tune's own retries do not fit: they also repeat a run that raised an exception, put a lost run last
in the queue, and give up on a trial whose process died while starting.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raybeam.config.run import Run
from raybeam.errors import StorageError
from raybeam.stacking.loads import Division, Load
from raybeam.stacking.training import HandedBack
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED
from raybeam.sweeps.trackers import Tracker
from raybeam.training.events import Due, Ended, Event, Notice, Paused
from raybeam.training.progress import Progress
from raybeam.training.records import record_end, record_pruned

if TYPE_CHECKING:
    from raybeam.sweeps.ray.pruning import Pruner

MAX_RETRIES = 3
MAX_FALSE_STARTS = 8
"""Trials that die before they train are counted apart. When a machine is lost, Tune may first hand
the retry to one of the idle actors that it has kept there."""


@dataclass(frozen=True)
class Halted(Event):
    """The storage or the machine has failed, so other runs would fail too."""

    error: StorageError


class Dispatcher:
    def __init__(
        self,
        division: Division,
        folder: ResultsFolder,
        progress: Progress,
        concurrency: int,
        draws: Iterator[list[Run]] | None = None,
        pruner: "Pruner | None" = None,
        trackers: Sequence[Tracker] = (),
    ) -> None:
        """Once all loads have been assigned, `draws` is asked for more runs."""
        self._folder, self._progress, self._concurrency = folder, progress, concurrency
        self._division = division
        self._waiting = deque(load for load in division.loads if load.way != "cpu")
        self._for_cores = deque(load for load in division.loads if load.way == "cpu")
        self._draws, self.pruner = draws, pruner
        self._followers: list[Progress | Tracker] = [progress, *trackers]
        self._assigned: dict[str, Load] = {}  # by trial id; without the runs that have ended
        self._lost_trials: Counter[str] = Counter()  # by run id
        self._false_starts: Counter[str] = Counter()
        self._notices: set[str] = set()  # every trial on a machine may send the same one
        progress.expect([run for load in division.loads for run in load.runs])

    def assign(self, trial: str) -> Load | None:
        if len(self._assigned) < self._concurrency and (queue := self._next_queue()):
            self._assigned[trial] = queue.popleft()
        return self._assigned.get(trial)

    def _next_queue(self) -> deque[Load] | None:
        """No trial may wait for a GPU, since that stops Tune from requesting CPU trials."""
        devices, spare = self._division.devices, self._division.spare
        ways = Counter(load.way for load in self._assigned.values())
        if self._waiting and (ways.total() - ways["cpu"] if spare else ways["stack"]) < devices:
            return self._waiting
        if self._for_cores:
            return self._for_cores if ways.total() < devices + spare else None
        return self._next_queue() if not self._waiting and self._draw() else None

    def _queue_of(self, load: Load) -> deque[Load]:
        return self._for_cores if load.way == "cpu" else self._waiting

    def _add_alone(self, runs: Sequence[Run]) -> None:
        for load in (Load.of(run, self._division.way_alone(run)) for run in runs):
            self._queue_of(load).append(load)

    def _draw(self) -> bool:
        runs = next(filter(None, self._draws or ()), [])
        self._add_alone(runs)
        self._progress.expect(runs)
        self._draws = self._draws if runs else None
        return bool(runs)

    def is_done(self) -> bool:
        return not (self._waiting or self._for_cores or self._assigned or self._draws)

    def should_stop(self, event: Event) -> bool:
        """Tune then stops the trial, and passes the same event on as its last."""
        if not (self.pruner and isinstance(event, Due)):
            return False
        scores = [row[f"dev_{event.run.config.select}"] for row in event.epochs]
        return self.pruner.should_stop(event.run.id, scores)

    def on(self, trial: str, event: Event, is_stopped: bool = False) -> None:
        match event:
            case Notice(text):
                self._notify(text)
            case Halted(error):
                raise error
            case HandedBack(runs, cause, out_of_memory):
                self._take_back(self._take(trial, [run.id for run in runs]), cause, out_of_memory)
            case Due(run) if is_stopped:
                self.on(trial, Ended(run, record_pruned(self._folder, run)))
            case Ended(run, row):
                if self.pruner and row["status"] == "finished":  # it may have had no epoch left
                    self.pruner.recall(self._folder, [run])
                self._take(trial, [run.id])
                self._tell(event)
            case _:
                self._tell(event)

    def on_trial_error(self, trial: str, details: str) -> None:
        """Retry the trial's runs that have not ended. A lone run fails if it is lost too often."""
        if not (load := self._assigned.pop(trial, None)):
            return
        has_started = any(run.id in self._progress.running for run in load.runs)
        rows = self._folder.read_runs([run.id for run in load.runs])
        ended = {run_id for run_id, row in rows.items() if row["status"] in SETTLED}
        for run in load.only(ended).runs:
            self._tell(Ended(run, rows[run.id]))
        if not (runs := (load := load.without(ended)).runs):
            return

        (self._lost_trials if has_started else self._false_starts).update(run.id for run in runs)
        lost, false_starts = self._lost_trials[runs[0].id], self._false_starts[runs[0].id]
        may_retry = lost <= MAX_RETRIES and false_starts <= MAX_FALSE_STARTS
        out_of_memory = "OutOfMemoryError" in details or "low on memory" in details
        error = f"The trial's process died {lost + false_starts} times."
        if load.way == "stack" and (out_of_memory or not may_retry):
            self._take_back(load, error, out_of_memory)
        elif may_retry:
            self._queue_of(load).appendleft(load)
            self._on_lost(*runs)
        else:
            cause = "It may have been killed, or run out of memory"
            if out_of_memory:
                cause = "Its machine ran out of memory; try --max-concurrent"
            columns = {"error": f"{error} {cause}.", "traceback": details}
            self._tell(Ended(runs[0], record_end(self._folder, runs[0], "failed", **columns)))

    def _on_lost(self, run: Run, *stacked_with: Run) -> None:
        lost = self._progress.running.get(run.id)
        where = f" on {lost.place} after {lost.epochs_done} of its epochs" if lost else ""
        others = f" So will the {len(stacked_with)} stacked with it." if stacked_with else ""
        for each in run, *stacked_with:
            self._tell(Paused(each))
        name = self._progress.name_of(run)
        self._tell(Notice(f"{name} was lost{where}, and will resume from its checkpoint.{others}"))

    def _take(self, trial: str, run_ids: Collection[str]) -> Load:
        """Take these runs from the trial, which is forgotten once it has none."""
        load = self._assigned.pop(trial)
        if (rest := load.without(run_ids)).stacks:
            self._assigned[trial] = rest
        return load.only(run_ids)

    def _take_back(self, load: Load, error: str | None, out_of_memory: bool) -> None:
        """Halve stacks that ran out of memory, and let the runs of any others go alone."""
        for run in load.runs:  # what a stack went through does not count against its runs
            del self._lost_trials[run.id], self._false_starts[run.id]
            self._tell(Paused(run))
        if out_of_memory and (size := max(map(len, load.stacks))) > 1:
            self._notify(f"A stack of {size} ran out of memory, so it goes on in halves.")
            halves = load.halves()
            self._waiting.extendleft(Load("stack", (half,)) for half in halves if len(half) > 1)
            self._add_alone([half[0] for half in halves if len(half) == 1])
            return
        if error:
            self._notify(f"A stack failed, so its runs go on alone. {error}")
        self._add_alone(load.runs)

    def _notify(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self._tell(Notice(text))

    def _tell(self, event: Event) -> None:
        for follower in self._followers:
            follower.on(event)
