"""One run in this process, with a line for each epoch and a progress bar."""

import platform

import torch
from rich import progress as bars

from raybeam.cli.terminal import beside, console, say
from raybeam.config import Run
from raybeam.data.encoding import Dataset
from raybeam.runtime.backend import Backend
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row
from raybeam.sweeps.progress import Progress
from raybeam.training.run import Listener, train_and_record


def train_with_bar(
    run: Run, dataset: Dataset, folder: ResultsFolder, cuda_graphs: bool, progress: Progress
) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if cuda_graphs and device.type != "cuda":
        say("There is no GPU, so --cuda-graphs does nothing.")
    columns = bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()
    with bars.Progress(
        f"training on {device}", *columns, console=console, refresh_per_second=2
    ) as bar:
        backend = Backend.choose(run.config, device, cuda_graphs)
        train_and_record(run, dataset, folder, backend, _Printer(run, bar, progress))


class _Printer(Listener):
    def __init__(self, run: Run, bar: bars.Progress, progress: Progress) -> None:
        self.run, self.bar, self.progress = run, bar, progress
        self.task = bar.add_task("", total=run.config.epochs)
        self.epochs_done = 0

    def on_notice(self, text: str) -> None:
        say(text)

    def on_start(self, epochs_done: int) -> None:
        self.epochs_done = epochs_done
        self.progress.start(self.run, platform.node(), epochs_done)
        if epochs_done:
            say(f"Going on from the checkpoint of epoch {epochs_done}.")

    def on_progress(self, share: float) -> None:
        self.bar.update(self.task, completed=self.epochs_done + share)

    def on_epoch(self, row: Row) -> None:
        self.epochs_done, epochs = row["epoch"], self.run.config.epochs
        self.progress.advance(self.run, row["epoch"], row["dev_accuracy"])
        say(
            f"epoch {self.epochs_done:>{len(str(epochs))}}/{epochs}  loss {row['train_loss']:.4f}  "
            f"train {row['train_accuracy']:.2%}  dev {row['dev_accuracy']:.2%}{beside(row)}  "
            f"{row['tokens_per_second']:,.0f} tokens/s"
        )
