"""Assigning runs to trials, and retrying a run whose trial was lost.

Tune's own retries do not fit: they also repeat a run that raised an exception, put a lost run last
in the queue, and give up on a trial whose process died while starting.
"""

from collections import Counter, deque
from collections.abc import Sequence

from raybeam.config import Run
from raybeam.errors import MachineError, StorageError
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED, Row
from raybeam.sweeps.progress import Progress
from raybeam.training.run import record_end

MAX_RETRIES = 3


class Dispatcher:
    def __init__(
        self, runs: Sequence[Run], folder: ResultsFolder, progress: Progress, concurrency: int
    ) -> None:
        self._folder, self._progress, self._concurrency = folder, progress, concurrency
        self._waiting = deque(runs)
        self._assigned: dict[str, Run] = {}  # by trial id
        self._lost_trials: Counter[str] = Counter()  # by run id
        self._notices: set[str] = set()  # every trial on a machine may send the same one
        progress.expect(runs)

    def assign(self, trial: str) -> Run | None:
        if self._waiting and len(self._assigned) < self._concurrency:
            self._assigned[trial] = self._waiting.popleft()
        return self._assigned.get(trial)

    def is_done(self) -> bool:
        return not (self._waiting or self._assigned)

    def on_report(self, trial: str, report: Row) -> None:
        run = self._assigned[trial]
        match report:
            case {"event": "notice", "text": text} if text not in self._notices:
                self._notices.add(text)
                self._progress.on_notice(text)
            case {"event": "start", "place": place, "epochs_done": epochs_done}:
                self._progress.on_start(run, place, epochs_done)
            case {"event": "epoch"}:
                self._progress.on_epoch(run, report)
            case {"event": "end", "outcome": outcome}:
                self._progress.on_end(self._assigned.pop(trial), outcome)
            case {"event": "storage_error", "text": text}:  # other runs would fail too
                raise StorageError(text)
            case {"event": "machine_error", "text": text}:  # as would all that are sent there
                raise MachineError(text)

    def on_trial_error(self, trial: str, details: str) -> None:
        """Retry the trial's run, unless it had already ended or has been lost too often."""
        if not (run := self._assigned.pop(trial, None)):
            return
        self._lost_trials[run.id] += 1
        row = self._folder.read_runs([run.id]).get(run.id)
        if row and row["status"] in SETTLED:
            self._progress.on_end(run, row)
        elif self._lost_trials[run.id] <= MAX_RETRIES:
            self._waiting.appendleft(run)
            self._progress.on_lost(run)
        else:
            cause = "It may have been killed, or run out of memory"
            if "OutOfMemoryError" in details or "low on memory" in details:
                cause = "Its machine ran out of memory; try --max-concurrent"
            error = f"The trial's process died {self._lost_trials[run.id]} times. {cause}."
            row = record_end(self._folder, run, "failed", error=error, traceback=details)
            self._progress.on_end(run, row)
