"""`raybeam train`"""

from collections.abc import Sequence

from rich import progress as bars

from raybeam.cli.terminal import command_line, console, other_metrics, outcome, say
from raybeam.config import Run
from raybeam.data.reading import DataRequest
from raybeam.errors import InputError
from raybeam.store.schema import Row
from raybeam.sweeps.options import ComputeOptions
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.progress import Progress
from raybeam.sweeps.runner import run_locally
from raybeam.sweeps.space import Grid, Space
from raybeam.sweeps.syntax import parse_assignments


def train(keys: Sequence[str], data: DataRequest, out: str, compute: ComputeOptions) -> bool:
    """Return whether the run finished."""
    values = parse_assignments(keys)
    if axes := [key for key in values if len(values[key]) > 1]:
        raise InputError(f"train takes one value for {axes[0]}; use sweep for several.")
    plan = Plan.of(Space("train", [Grid(values)]), data, out, command_line())
    (result,) = run_locally(plan, compute, RunDisplay())

    say(f"Run {result['run_id']}: {outcome(result)}")
    if finished := result["status"] == "finished":
        if result["test_accuracy"] is not None:
            say(f"Test accuracy: {result['test_accuracy']:.2%}{other_metrics(result, 'test')}")
        say(f"Model: {plan.folder.model_location(result['run_id'])}")
    elif result["status"] == "diverged" and result.get("best_epoch"):
        kept = plan.folder.model_location(result["run_id"])
        say(f"The model of its best epoch, {result['best_epoch']}, is kept: {kept}")
    return finished


class RunDisplay(Progress):
    """Shows a progress bar, and prints a line for each epoch."""

    on_notice = staticmethod(say)

    def display(self) -> bars.Progress:
        self.bar = bars.Progress(console=console, refresh_per_second=2)
        return self.bar

    def on_plan(self, plan: Plan, missing: Sequence[Run]) -> None:
        super().on_plan(plan, missing)
        (run,) = plan.runs
        say(f"{run.name} on {run.dataset}{'' if missing else ' is already in the folder'}")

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
