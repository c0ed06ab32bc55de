"""The files of a report, collected while its page is put together."""

import gc
import pickle
import re
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, NamedTuple, Self

from raybeam.report.charts import Chart
from raybeam.report.formats import to_csv, to_latex, to_markdown
from raybeam.report.tables import Table
from raybeam.runtime.host import usable_cores

FORMATS = {"md": to_markdown, "tex": to_latex, "csv": to_csv}
MAX_PROCESSES = 4


class RenderedChart(NamedTuple):
    caption: str
    png: bytes
    pdf: bytes


PendingChart = Future[RenderedChart | None]


class ReportFiles:
    """Charts take most of a report's time, so other processes draw them."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._charts: dict[str, PendingChart] = {}
        processes = min(MAX_PROCESSES, usable_cores())
        self._pool = ProcessPoolExecutor(processes, initializer=_start_worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def table(self, name: str, table: Table) -> Table:
        self._files |= {f"{name}.{end}": write(table).encode() for end, write in FORMATS.items()}
        return table

    def chart(self, name: str, draw: Callable[..., Chart | None], *data: Any) -> PendingChart:
        """Pickle the data now: the pool would do it in a thread, while their caches still fill."""
        self._charts[name] = self._pool.submit(_render, draw, pickle.dumps(data))
        return self._charts[name]

    def contents(self) -> dict[str, bytes]:
        """Wait for the charts, and return every file by its name."""
        for name, pending in self._charts.items():
            if chart := pending.result():
                self._files |= {f"{name}.png": chart.png, f"{name}.pdf": chart.pdf}
        return self._files


def suffix(number: int, name: str) -> str:
    """Return an ending for file names that is safe everywhere, and distinct for each `number`."""
    return f"-{number}-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:60]}".rstrip("-")


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles interrupts
    gc.freeze()  # keeps the collector from scanning everything that the parent has imported


def _render(draw: Callable[..., Chart | None], data: bytes) -> RenderedChart | None:
    if not (chart := draw(*pickle.loads(data))):
        return None
    png = chart.render("png")
    chart.figure.set_layout_engine(None)  # laying it out again would take longer than drawing it
    return RenderedChart(chart.caption, png, chart.render("pdf"))
