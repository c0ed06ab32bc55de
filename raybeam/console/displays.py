"""Showing the progress of a run or a sweep, in a terminal, a log or a notebook."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from rich import progress as bars
from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from raybeam.config.run import Run
from raybeam.console.remarks import introduction, outcome, scores
from raybeam.console.terminal import console, live, say
from raybeam.errors import printable, warn
from raybeam.text import count, duration
from raybeam.training.events import Ended, EpochStored, Event, Notice, Started, Updated
from raybeam.training.progress import Progress
from raybeam.training.request import Request

MAX_RUNS_SHOWN = 8


class Notices(Progress):
    """Prints notices to standard error, and nothing else."""

    def on(self, event: Event) -> None:
        super().on(event)
        if isinstance(event, Notice):
            warn(event.text)


class RunDisplay(Progress):
    """Shows a progress bar, and prints a line for each epoch."""

    def display(self) -> AbstractContextManager[Any]:
        self.bar = bars.Progress(console=console)
        return live(self.bar.get_renderable, transient=False)

    def begin(self, request: Request, missing: Sequence[Run]) -> None:
        super().begin(request, missing)
        (run,), (dataset,) = request.runs, request.datasets.values()
        say(f"{run.name} on {run.dataset}{'' if missing else ' is already in the folder'}")
        say("\n".join(introduction(run.config, dataset, request.space.keys)))

    def on(self, event: Event) -> None:
        super().on(event)
        match event:
            case Notice(text):
                say(text)
            case Started(run, place, epochs_done):
                self.task = self.bar.add_task(f"training on {place}", total=run.config.epochs)
                if epochs_done:
                    say(f"Resuming from the checkpoint of epoch {epochs_done}.")
            case Updated(share):
                (running,) = self.running.values()
                self.bar.update(self.task, completed=running.epochs_done + share)
            case EpochStored(run, row):
                epochs, dev = run.config.epochs, scores(row, "dev").removeprefix("accuracy ")
                say(
                    f"epoch {row['epoch']:>{len(str(epochs))}}/{epochs}  "
                    f"loss {row['train_loss']:.4f}  train {row['train_accuracy']:.2%}  dev {dev}  "
                    f"{row['tokens_per_second']:,.0f} tokens/s"
                )


class SweepDisplay(Progress):
    """Shows a live view in a terminal. Elsewhere, it prints a line for each run that ends."""

    def display(self) -> AbstractContextManager[Any]:
        return live(self.view, transient=True)

    def begin(self, request: Request, missing: Sequence[Run]) -> None:
        super().begin(request, missing)
        undrawn = len(request.undrawn())
        total, left = len({run.id for run in request.runs}) + undrawn, len(missing) + undrawn
        corpora = ", ".join(dataset.name for dataset in request.datasets.values())
        say(
            f"{request.space.name} on {corpora}: {count(total, 'run')}, "
            f"{total - left:,} already done, {left:,} to train"
        )

    def on(self, event: Event) -> None:
        super().on(event)
        match event:
            case Notice(text):
                say(text)
            case Ended(run, row) if not console.is_interactive:
                say(f"[{self.counts()}] {self.name_of(run)}  {outcome(row)}")
            case Ended(run, row) if row["status"] not in ("finished", "pruned"):
                say(f"{self.name_of(run)}  {outcome(row)}")

    def view(self) -> Group:
        headline = Table.grid(padding=(0, 2))
        headline.add_row(ProgressBar(self.total, self.done + self.failed, width=20), self.counts())
        running = Table.grid(Column(overflow="ellipsis"), Column(no_wrap=True), padding=(0, 2))
        for run, _, epochs_done, score in list(self.running.values())[:MAX_RUNS_SHOWN]:
            dev = "" if score is None else f"  dev {score:.2%}"
            running.add_row(
                Text(printable(f"  {self.name_of(run)}")),
                f"epoch {epochs_done}/{run.config.epochs}{dev}",
            )
        return Group(headline, running)

    def counts(self) -> str:
        runs = f"{self.done}/{self.total} done, {len(self.running)} running, {self.failed} failed"
        return f"{runs}, time left {duration(self.seconds_left())}"
