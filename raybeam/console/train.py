"""`raybeam train` and `raybeam.train`: one run, and what is said of its result."""

from raybeam.console.displays import Notices, RunDisplay
from raybeam.console.remarks import against_lookup, large_overlaps, outcome, scores
from raybeam.console.terminal import say
from raybeam.runtime.options import ComputeOptions
from raybeam.store.schema import Row
from raybeam.training.local import train_locally
from raybeam.training.request import Request


def train_and_show(request: Request, compute: ComputeOptions, is_shown: bool = True) -> Row:
    """Return the run's row."""
    (row,) = train_locally(request, compute, RunDisplay() if is_shown else Notices())
    if is_shown:
        _show_result(request, row)
    return row


def _show_result(request: Request, row: Row) -> None:
    say(f"Run {row['run_id']}: {outcome(row)}")
    model, (dataset,) = request.folder.model_location(row["run_id"]), request.datasets.values()
    if row["status"] == "finished":
        if row["test_accuracy"] is not None:
            say(f"Test {scores(row, 'test')}")
        say(f"Model: {model}")
        say(
            "\n".join(
                [against_lookup(request.runs[0].config, dataset, row), *large_overlaps(dataset)]
            )
        )
    elif row["status"] == "diverged" and row.get("best_epoch"):
        say(f"The model of its best epoch, {row['best_epoch']}, is kept: {model}")
