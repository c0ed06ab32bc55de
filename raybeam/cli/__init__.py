"""The `raybeam` command: its arguments and exit statuses.

Each command imports what it needs when it runs, so that `--help` waits for neither torch nor Ray.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from raybeam.errors import InputError, StorageError

app = typer.Typer(
    help="Beam-aware training in PyTorch, and the Ray Tune runner that studies it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

GO_ON = "Run the same command again to go on from the last finished epochs."
DATA_HELP = "toy, or a folder with train.jsonl, dev.jsonl and perhaps test.jsonl."
Data = Annotated[str, typer.Option("--data", metavar="DATA", help=DATA_HELP)]
DIR_HELP = "The results folder: a path or an s3:// URI."
Out = Annotated[str, typer.Option("--out", metavar="DIR", help=DIR_HELP)]
Folder = Annotated[str, typer.Argument(metavar="DIR", help=DIR_HELP)]
CudaGraphs = Annotated[
    bool, typer.Option("--cuda-graphs", help="On a GPU, replay training steps as CUDA graphs.")
]


@app.command()
def sweep(
    space: Annotated[
        str,
        typer.Argument(
            metavar="SPACE",
            help="quickstart, table1 to table6, paper, algorithms, or your own YAML file.",
        ),
    ],
    keys: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE[,VALUE...]]...",
            help="Replace a key's values, as in model=simplified beam_size=1,4.",
        ),
    ] = None,
    data: Data = "toy",
    out: Out = "results",
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=100_000, help="Use seeds 0 to N-1.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs to train, and estimate the time.")
    ] = False,
    address: Annotated[
        str | None,
        typer.Option(
            "--address",
            metavar="ADDRESS",
            envvar="RAY_ADDRESS",
            help="A Ray cluster to join; auto on its head. By default, a private Ray is started.",
        ),
    ] = None,
    gpus_per_trial: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="0.25 puts four trials on a GPU, 0 uses the CPUs. By default, as many as fit.",
        ),
    ] = None,
    max_concurrent: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Run at most so many trials at once.")
    ] = None,
    cuda_graphs: CudaGraphs = False,
) -> None:
    """Train the runs of a grid that the results folder lacks."""
    with _exit_statuses():
        from raybeam.cli.sweep import Placement, plan_sweep, preview_sweep, run_sweep

        if gpus_per_trial is not None and not 0 <= gpus_per_trial <= 1:
            raise InputError(f"--gpus-per-trial must be from 0 to 1, not {gpus_per_trial:g}.")
        plan = plan_sweep(space, keys or [], data, out, seeds)
        placement = Placement(address, gpus_per_trial, max_concurrent, cuda_graphs)
        if dry_run:
            preview_sweep(plan, placement)
        elif not run_sweep(plan, placement):
            raise typer.Exit(1)


@app.command()
def train(
    keys: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="As in model=simplified beam_size=8."),
    ] = None,
    data: Data = "toy",
    out: Out = "results",
    cuda_graphs: CudaGraphs = False,
) -> None:
    """Train one run, without Ray."""
    with _exit_statuses():
        from raybeam.cli.train import run_train

        if not run_train(keys or [], data, out, cuda_graphs):
            raise typer.Exit(1)


@app.command()
def status(folder: Folder) -> None:
    """Show what is finished, running, failed and missing, and the time left."""
    with _exit_statuses():
        from raybeam.cli.status import show_status

        show_status(folder)


@app.command()
def report(
    folder: Folder,
    sweep: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where the folder holds several, a sweep's name or id."),
    ] = None,
) -> None:
    """Write the paper's tables, figures and findings to DIR/report/."""
    with _exit_statuses():
        from raybeam.cli.report import write_report

        write_report(folder, sweep)


@app.command()
def data(
    source: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
) -> None:
    """Show what is read from a corpus."""
    with _exit_statuses():
        from raybeam.cli.data import show_data

        show_data(source, as_json)


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        print(f"raybeam: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    except BrokenPipeError:  # as under `| head`, which typer knows how to end quietly
        raise
    except (StorageError, OSError) as error:  # the second: Ray's own files, on a full disk
        print(f"raybeam: {error}\nWhat is stored is whole. {GO_ON}", file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print(f"Interrupted. {GO_ON}", file=sys.stderr)
        raise typer.Exit(130) from None


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="raybeam")
