"""The `raybeam` command and its arguments.

Each command imports what it needs when it runs, so that `--help` does not load torch or Ray.
"""

import signal
from typing import Annotated

import typer

from raybeam.cli import options as o
from raybeam.cli.exits import exit_statuses
from raybeam.data.reading import DataRequest, Reading
from raybeam.errors import InputError
from raybeam.sweeps.options import ComputeOptions, Placement

app = typer.Typer(
    help="Beam-aware training in PyTorch, and the Ray Tune runner that studies it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command("data")
def _data(
    source: Annotated[str | None, typer.Argument(metavar="DATA", help=o.DATA_HELP)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    train: o.Train = None,
    dev: o.Dev = None,
    test: o.Test = None,
    hold_out: o.HoldOut = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
    label: o.Label = None,
) -> None:
    """Show what is read from a corpus."""
    with exit_statuses():
        from raybeam.cli.data import show_data

        reading = Reading.asked(file_format, columns, label, hold_out)
        show_data(DataRequest(source, reading, train, dev, test), as_json)


@app.command("train")
def _train(
    keys: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="As in model=simplified beam_size=8."),
    ] = None,
    data: o.Data = None,
    out: o.Out = "results",
    cuda_graphs: o.CudaGraphs = False,
    train: o.Train = None,
    dev: o.Dev = None,
    test: o.Test = None,
    hold_out: o.HoldOut = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
    label: o.Label = None,
) -> None:
    """Train one run, without Ray."""
    with exit_statuses(trains=True):
        from raybeam.cli.train import train as train_one

        reading = Reading.asked(file_format, columns, label, hold_out)
        request = DataRequest(data, reading, train, dev, test)
        if not train_one(keys or [], request, out, ComputeOptions(cuda_graphs)):
            raise typer.Exit(1)


@app.command("sweep")
def _sweep(
    space: Annotated[
        str,
        typer.Argument(
            metavar="SPACE",
            help="quickstart, table1 to table6, paper, algorithms, parsing, attention, schedules, "
            "or your own YAML file.",
        ),
    ],
    keys: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUES",
            help="Replace a key's values, as in model=simplified beam_size=1,4.",
        ),
    ] = None,
    data: o.Data = None,
    out: o.Out = "results",
    seeds: Annotated[
        int | None, o.option("--seeds", "N", "Use seeds 0 to N-1.", min=1, max=100_000)
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs to train, and estimate the time.")
    ] = False,
    address: Annotated[
        str | None,
        o.option(
            "--address",
            "ADDRESS",
            "A Ray cluster to join; auto on its head. By default, a private Ray is started.",
            envvar="RAY_ADDRESS",
        ),
    ] = None,
    gpus_per_trial: Annotated[
        float | None,
        o.option(
            "--gpus-per-trial",
            "SHARE",
            "0.25 puts four trials on a GPU, 0 uses the CPUs. By default, as many as fit.",
        ),
    ] = None,
    max_concurrent: Annotated[
        int | None, o.option("--max-concurrent", "N", "Run at most N trials at once.", min=1)
    ] = None,
    cuda_graphs: o.CudaGraphs = False,
    train: o.Train = None,
    dev: o.Dev = None,
    test: o.Test = None,
    hold_out: o.HoldOut = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
    label: o.Label = None,
) -> None:
    """Train the runs of a grid that the results folder lacks."""
    with exit_statuses(trains=True):
        from raybeam.cli import sweep

        placement = Placement(address, gpus_per_trial, max_concurrent)
        compute = ComputeOptions(cuda_graphs)
        reading = Reading.asked(file_format, columns, label, hold_out)
        request = DataRequest(data, reading, train, dev, test)
        plan = sweep.parse(space, keys or [], seeds, request, out)
        if dry_run:
            sweep.dry_run(plan, placement, compute)
        elif not sweep.sweep(plan, placement, compute):
            raise typer.Exit(1)


@app.command("status")
def _status(folder: o.Folder) -> None:
    """Show what is finished, running, failed and missing, and the time left."""
    with exit_statuses():
        from raybeam.cli.status import show_status

        show_status(folder)


@app.command("report")
def _report(folder: o.Folder, sweep: o.Sweep = None) -> None:
    """Write the paper's tables, figures and findings to DIR/report/."""
    with exit_statuses():
        from raybeam.report.page import write_report

        print(f"The report is written. Open {write_report(folder, sweep)}")


@app.command("predict")
def _predict(
    model: o.Model,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="In any format; - for standard input.")
    ] = "-",
    beam_size: o.BeamSize = None,
    n_best: Annotated[
        int | None,
        o.option("--n-best", "N", "Print JSON Lines with the N best outputs.", min=1, max=1024),
    ] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Print each word's labels in the final beam.")
    ] = False,
    stream: Annotated[
        bool, typer.Option("--stream", help="Read a word a line, and answer as soon as possible.")
    ] = False,
    decoder: o.Decoder = None,
    sweep: o.Sweep = None,
    code: o.Code = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
) -> None:
    """Tag or parse a file, and print it with the labels."""
    with exit_statuses():
        if bool(n_best) + weights + stream > 1:
            raise InputError("Give only one of --n-best, --weights and --stream.")
        from raybeam.cli.predict import predict, predict_stream
        from raybeam.cli.using import Use

        reading = Reading.asked(file_format, columns)
        use = Use.of(model, sweep, code, beam_size, decoder, reading, n_best)
        if stream:
            predict_stream(use, file)
        else:
            predict(use, file, n_best, weights)


@app.command("evaluate")
def _evaluate(
    model: o.Model,
    file: o.Labelled,
    beam_size: o.BeamSize = None,
    split: o.Split = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    decoder: o.Decoder = None,
    sweep: o.Sweep = None,
    code: o.Code = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
) -> None:
    """Show a model's accuracy on labelled data, and its commonest confusions."""
    with exit_statuses():
        from raybeam.cli.evaluate import evaluate
        from raybeam.cli.using import Use

        use = Use.of(model, sweep, code, beam_size, decoder, Reading.asked(file_format, columns))
        evaluate(use.predictor, use.labelled(file, split), as_json)


@app.command("explain")
def _explain(
    model: o.Model,
    file: o.Labelled,
    sentence: Annotated[int, o.option("--sentence", "N", "Counting from 1.", min=1)] = 1,
    out: Annotated[str, o.option("--out", "FILE", "An .html or .svg file.")] = "beam.html",
    beam_size: o.BeamSize = None,
    split: o.Split = None,
    decoder: o.Decoder = None,
    sweep: o.Sweep = None,
    code: o.Code = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
) -> None:
    """Draw one sentence's search."""
    with exit_statuses():
        from raybeam.cli.explain import explain
        from raybeam.cli.using import Use

        use = Use.of(model, sweep, code, beam_size, decoder, Reading.asked(file_format, columns))
        explain(use.predictor, use.labelled(file, split), sentence, out)


def main() -> None:
    for interrupt in signal.SIGINT, signal.SIGTERM:  # a shell's `&` leaves SIGINT ignored
        signal.signal(interrupt, signal.default_int_handler)
    app(prog_name="raybeam")
