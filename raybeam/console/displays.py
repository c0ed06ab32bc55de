"""Showing the progress of a run or a sweep, in a terminal, a log or a notebook."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from rich import progress as bars
from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from raybeam.config.run import Run
from raybeam.console.remarks import against_lookup, introduction, overlaps
from raybeam.console.terminal import console, count, duration, live, other_metrics, outcome, say
from raybeam.errors import printable, warn
from raybeam.store.schema import Row
from raybeam.sweeps.options import ComputeOptions, Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.progress import Progress

MAX_RUNS_SHOWN = 8


def dry_run(plan: Plan, placement: Placement, compute: ComputeOptions) -> None:
    """List the runs that would be trained, and estimate their time."""
    plan.check_placement(placement)
    SweepDisplay().on_plan(plan, missing := plan.missing())
    for run in missing:
        say(f"{run.id}  {plan.name_of(run)}")
    if undrawn := plan.undrawn():
        say(f"Optuna will choose {count(len(undrawn), 'run')} as results come in.")
    from raybeam.sweeps.ray.estimate import estimate_sweep

    if (missing or undrawn) and (estimate := estimate_sweep(plan, placement, compute, say)):
        hours, concurrency, allocation, stacking = estimate
        time = f"{hours:,.1f} hours" if hours >= 1 else count(math.ceil(60 * hours), "minute")
        if stacking and (trials := stacking.trials()):
            say("\n".join([*trials, f"{stacking} About {time}."]))
        else:
            say(f"About {time}, with {count(concurrency, 'trial')} at once. {allocation}")
        if plan.prunes:
            say("That is for all epochs. The scheduler will stop many runs earlier.")


class RunDisplay(Progress):
    """Shows a progress bar, and prints a line for each epoch."""

    on_notice = staticmethod(say)

    def display(self) -> AbstractContextManager[Any]:
        self.bar = bars.Progress(console=console)
        return live(self.bar.get_renderable, transient=False)

    def on_plan(self, plan: Plan, missing: Sequence[Run]) -> None:
        super().on_plan(plan, missing)
        (run,) = plan.runs
        say(f"{run.name} on {run.dataset}{'' if missing else ' is already in the folder'}")
        for line in introduction(run.config, plan.datasets[run.data_fingerprint], plan.space.keys):
            say(line)

    def on_start(self, run: Run, place: str, epochs_done: int) -> None:
        super().on_start(run, place, epochs_done)
        self.task = self.bar.add_task(f"training on {place}", total=run.config.epochs)
        if epochs_done:
            say(f"Resuming from the checkpoint of epoch {epochs_done}.")

    def on_batch(self, run: Run, share_of_epoch: float) -> None:
        self.bar.update(self.task, completed=self.running[run.id].epochs_done + share_of_epoch)

    def on_epoch(self, run: Run, row: Row) -> None:
        super().on_epoch(run, row)
        epochs = run.config.epochs
        say(
            f"epoch {row['epoch']:>{len(str(epochs))}}/{epochs}  loss {row['train_loss']:.4f}  "
            f"train {row['train_accuracy']:.2%}  dev {row['dev_accuracy']:.2%}"
            f"{other_metrics(row)}  {row['tokens_per_second']:,.0f} tokens/s"
        )

    def on_result(self, plan: Plan, row: Row) -> None:
        say(f"Run {row['run_id']}: {outcome(row)}")
        model = plan.folder.model_location(row["run_id"])
        if row["status"] == "finished":
            if row["test_accuracy"] is not None:
                say(f"Test accuracy: {row['test_accuracy']:.2%}{other_metrics(row, 'test')}")
            say(f"Model: {model}")
            (dataset,) = plan.datasets.values()
            say("\n".join([against_lookup(plan.runs[0].config, dataset, row), *overlaps(dataset)]))
        elif row["status"] == "diverged" and row.get("best_epoch"):
            say(f"The model of its best epoch, {row['best_epoch']}, is kept: {model}")


class SweepDisplay(Progress):
    """Shows a live view in a terminal. Elsewhere, it prints a line for each run that ends."""

    on_notice = staticmethod(say)

    def display(self) -> AbstractContextManager[Any]:
        return live(self.view, transient=True)

    def on_plan(self, plan: Plan, missing: Sequence[Run]) -> None:
        super().on_plan(plan, missing)
        undrawn = len(plan.undrawn())
        total, left = len({run.id for run in plan.runs}) + undrawn, len(missing) + undrawn
        corpora = ", ".join(dataset.name for dataset in plan.datasets.values())
        say(
            f"{plan.space.name} on {corpora}: {count(total, 'run')}, "
            f"{total - left:,} already done, {left:,} to train"
        )

    def on_end(self, run: Run, row: Row) -> None:
        super().on_end(run, row)
        if not console.is_interactive:
            say(f"[{self.counts()}] {self.name_of(run)}  {outcome(row)}")
        elif row["status"] not in ("finished", "pruned"):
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


class WarningsOnly(Progress):
    """Prints notices to standard error, and nothing else."""

    on_notice = staticmethod(warn)
