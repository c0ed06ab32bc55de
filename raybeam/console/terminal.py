"""Printing for people. Users' text never acts as markup or as a control code, and is never cut."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table

from raybeam.errors import printable, printable_lines

REFRESH_SECONDS = 0.5
IN_NOTEBOOK = Console().is_jupyter

console = Console(
    markup=False,
    emoji=False,
    highlight=False,
    force_jupyter=False,  # which would make each line an output of its own
    force_terminal=False if IN_NOTEBOOK else None,
)


def say(text: str = "") -> None:
    console.print(printable_lines(text), soft_wrap=True)


def live(view: Callable[[], RenderableType], transient: bool) -> AbstractContextManager[Any]:
    """Keep drawing the view, in one place. If it is `transient`, it is removed at the end."""
    if IN_NOTEBOOK:
        return _live_in_notebook(view, transient)
    return _live_in_console(view, transient)


@contextmanager
def _live_in_console(view: Callable[[], RenderableType], transient: bool) -> Iterator[None]:
    rate = 1 / REFRESH_SECONDS
    try:
        with Live(
            console=console, get_renderable=view, refresh_per_second=rate, transient=transient
        ):
            yield
    finally:
        if not (transient or console.is_terminal):  # rich leaves a log's last line open
            console.line()


@contextmanager
def _live_in_notebook(view: Callable[[], RenderableType], transient: bool) -> Iterator[None]:
    """rich's own `Live` would need ipywidgets."""
    display = import_module("IPython.display").display
    output, ended = display(Padding(view(), 0), display_id=True), threading.Event()

    def keep_drawing() -> None:
        while not ended.wait(REFRESH_SECONDS):
            output.update(Padding(view(), 0))

    (thread := threading.Thread(target=keep_drawing, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        output.update({"text/plain": ""} if transient else Padding(view(), 0), raw=transient)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*map(printable, header), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table, crop=False)
