"""`raybeam train`"""

from collections.abc import Sequence

from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from raybeam.cli.terminal import command_line, console, outcome, say
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.errors import InputError
from raybeam.results.folder import ResultsFolder
from raybeam.results.schema import Row
from raybeam.sweep.plan import Plan
from raybeam.sweep.space import Grid, Space
from raybeam.sweep.syntax import parse_assignments
from raybeam.training.run import Run


def run_train(keys: Sequence[str], data: str, out: str, cuda_graphs: bool) -> bool:
    """Return whether there is a model."""
    values = parse_assignments(keys)
    if axes := [key for key in values if len(values[key]) > 1]:
        raise InputError(f"train takes one value for {axes[0]}; use sweep for several.")
    space = Space("train", [Grid(values)])
    plan = Plan.of(space, Dataset.of(load_corpus(data)), ResultsFolder.open(out))
    (run,) = plan.runs
    missing = plan.missing()

    plan.record(command_line())
    say(f"{run.name} on {run.dataset}{'' if missing else ' is already in the folder'}")
    if missing:
        _train_with_bar(run, plan, cuda_graphs)

    (result,) = plan.results()
    say(f"Run {run.id}: {outcome(result)}")
    if result["status"] == "finished":
        if result["test_accuracy"] is not None:
            say(f"Test accuracy: {result['test_accuracy']:.2%}")
        say(f"Model: {plan.folder.model_path(run.id)}")
    return result["status"] == "finished"


def _train_with_bar(run: Run, plan: Plan, cuda_graphs: bool) -> None:
    import torch

    from raybeam.training.backend import Backend
    from raybeam.training.job import train_and_record

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if cuda_graphs and device.type != "cuda":
        say("There is no GPU, so --cuda-graphs does nothing.")
    epochs, epochs_done = run.config.epochs, 0
    columns = f"training on {device}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn()

    def on_epoch(row: Row) -> None:
        nonlocal epochs_done
        epochs_done = row["epoch"]
        say(
            f"epoch {epochs_done:>{len(str(epochs))}}/{epochs}  loss {row['train_loss']:.4f}  "
            f"train {row['train_accuracy']:.2%}  dev {row['dev_accuracy']:.2%}  "
            f"{row['tokens_per_second']:,.0f} tokens/s"
        )

    with Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task("", total=epochs)
        train_and_record(
            run,
            plan.dataset,
            plan.folder,
            Backend.choose(run.config, device, cuda_graphs),
            on_epoch=on_epoch,
            on_progress=lambda share: bar.update(task, completed=epochs_done + share),
        )
