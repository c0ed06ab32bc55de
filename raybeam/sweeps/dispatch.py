"""Which run is trained next, and what becomes of one whose trial is lost.

Tune's own retries would also repeat a run that raised, would put a lost run last in the queue,
and would give up on one whose process died while starting.
"""

from collections import Counter, deque
from collections.abc import Sequence

from raybeam.config import Run
from raybeam.errors import StorageError
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED, Row
from raybeam.sweeps.progress import Progress
from raybeam.training.records import record_end

MAX_RESUMPTIONS = 3


class Dispatcher:
    def __init__(
        self, runs: Sequence[Run], folder: ResultsFolder, progress: Progress, at_once: int
    ) -> None:
        self._folder, self._progress, self._at_once = folder, progress, at_once
        self._waiting = deque(runs)
        self._out: dict[str, Run] = {}  # by trial
        self._losses: Counter[str] = Counter()  # by run
        progress.expect(runs)

    def hand_out(self, trial: str) -> Run | None:
        if self._waiting and len(self._out) < self._at_once:
            self._out[trial] = self._waiting.popleft()
        return self._out.get(trial)

    def is_done(self) -> bool:
        return not (self._waiting or self._out)

    def hear(self, trial: str, report: Row) -> None:
        run = self._out[trial]
        match report:
            case {"event": "notice", "text": text}:
                self._progress.tell(text)
            case {"event": "start", "place": place, "epochs_done": epochs_done}:
                self._progress.start(run, place, epochs_done)
            case {"event": "epoch", "epoch": epoch, "accuracy": accuracy}:
                self._progress.advance(run, epoch, accuracy)
            case {"event": "end", "outcome": outcome}:
                self._progress.end(self._out.pop(trial), outcome)
            case {"event": "storage_error", "text": text}:  # every other run would meet it too
                raise StorageError(text)

    def lose(self, trial: str, details: str) -> None:
        """The trial's process is gone. If it had reported its end, nothing is lost."""
        if not (run := self._out.pop(trial, None)):
            return
        self._losses[run.id] += 1
        row = self._folder.read_runs([run.id]).get(run.id)
        if row and row["status"] in SETTLED:
            self._progress.end(run, row)
        elif self._losses[run.id] <= MAX_RESUMPTIONS:
            self._waiting.appendleft(run)
            self._progress.lose(run)
        else:
            cause = "It may have been killed, or run out of memory"
            if "OutOfMemoryError" in details or "low on memory" in details:
                cause = "Its node ran out of memory; try --max-concurrent"
            error = f"The trial's process died {self._losses[run.id]} times. {cause}."
            row = record_end(self._folder, run, "failed", error=error, traceback=details)
            self._progress.end(run, row)
