"""The reports that a trial sends to the `Dispatcher`."""

from collections.abc import Callable

from raybeam.config.run import Run
from raybeam.store.schema import METRICS, Row
from raybeam.training.run import Listener

Send = Callable[[Row], None]


class Reporter(Listener):
    """Turns one run's events into reports."""

    def __init__(self, run: Run, place: str, send: Send) -> None:
        self.run, self._place, self._send = run, place, send

    def report(self, event: str, **details: object) -> None:
        self._send({"event": event, "run_id": self.run.id, **details})

    def on_notice(self, text: str) -> None:
        self.report("notice", text=text)

    def on_start(self, epochs_done: int) -> None:
        self.report("start", place=self._place, epochs_done=epochs_done)

    def on_epoch(self, row: Row) -> None:
        self.report("epoch", row=row)

    def on_end(self, row: Row) -> None:
        scores = (f"{split}_{name}" for split in ("dev", "test") for name in METRICS)
        outcome = {key: row.get(key) for key in ("status", "error", "best_epoch", *scores)}
        self.report("end", outcome=outcome)
