"""The sweep's live view. Where the output is not a terminal, a line for each run that ends."""

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from raybeam.cli.terminal import console, duration, outcome, say
from raybeam.config import Run
from raybeam.store.schema import Row
from raybeam.sweeps.progress import Progress

MAX_RUNS_SHOWN = 8


def new_progress() -> Progress:
    def on_end(run: Run, row: Row) -> None:
        if not console.is_interactive:
            say(f"[{_counts(progress)}] {run.name}  {outcome(row)}")
        elif row["status"] != "finished":
            say(f"{run.name}  {outcome(row)}")

    progress = Progress(on_end, say)
    return progress


def live_view(progress: Progress) -> Live:
    return Live(
        get_renderable=lambda: _view(progress),
        console=console,
        refresh_per_second=2,
        transient=True,
    )


def _view(progress: Progress) -> Group:
    headline = Table.grid(padding=(0, 2))
    bar = ProgressBar(progress.total, progress.done + progress.failed, width=20)
    headline.add_row(bar, _counts(progress))
    running = Table.grid(Column(overflow="ellipsis"), Column(no_wrap=True), padding=(0, 2))
    for run, _, epochs_done, accuracy in list(progress.running.values())[:MAX_RUNS_SHOWN]:
        dev = "" if accuracy is None else f"  dev {accuracy:.2%}"
        running.add_row(f"  {run.name}", f"epoch {epochs_done}/{run.config.epochs}{dev}")
    return Group(headline, running)


def _counts(progress: Progress) -> str:
    return (
        f"{progress.done}/{progress.total} done, {len(progress.running)} running, "
        f"{progress.failed} failed, "
        f"time left {duration(progress.seconds_left())}"
    )
