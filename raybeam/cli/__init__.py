"""The `raybeam` command: its arguments and exit statuses.

Each command imports what it needs when it runs, so that `--help` waits for neither torch nor Ray.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from raybeam.errors import InputError

app = typer.Typer(
    help="Beam-aware training in PyTorch, and the Ray Tune runner that studies it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DATA_HELP = "toy, or a folder with train.jsonl, dev.jsonl and perhaps test.jsonl."
Data = Annotated[str, typer.Option("--data", metavar="DATA", help=DATA_HELP)]
Out = Annotated[str, typer.Option("--out", metavar="DIR", help="The results folder.")]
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
            help="A Ray cluster to join. Without one, a private Ray is started on this machine.",
        ),
    ] = None,
    gpus_per_trial: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="0.25 puts four trials on a GPU, 0 uses the CPUs. By default, as many as fit.",
        ),
    ] = None,
    cuda_graphs: CudaGraphs = False,
) -> None:
    """Train the runs of a grid that the results folder lacks."""
    with _exit_statuses():
        from raybeam.cli.sweep import plan_sweep, preview_sweep, run_sweep

        if gpus_per_trial is not None and not 0 <= gpus_per_trial <= 1:
            raise InputError(f"--gpus-per-trial must be from 0 to 1, not {gpus_per_trial:g}.")
        plan = plan_sweep(space, keys or [], data, out, seeds)
        if dry_run:
            preview_sweep(plan, address, gpus_per_trial, cuda_graphs)
        elif not run_sweep(plan, address, gpus_per_trial, cuda_graphs):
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
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The results folder.")],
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
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are kept; the same command goes on.", file=sys.stderr)
        raise typer.Exit(130) from None


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="raybeam")
