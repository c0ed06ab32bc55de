"""The `raybeam` command and its arguments.

Each command imports what it needs when it runs, so that `--help` does not load torch or Ray.
"""

import io
import sys

import typer

from raybeam.cli import options as o
from raybeam.cli.exits import catch_interrupts, exit_statuses
from raybeam.data.reading import DataRequest, Reading
from raybeam.errors import InputError, printable
from raybeam.sweeps.options import MAX_WAIT_MINUTES, ComputeOptions, Placement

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
    source: o.Corpus = None,
    as_json: o.Json = False,
    train: o.Train = None,
    dev: o.Dev = None,
    test: o.Test = None,
    hold_out: o.HoldOut = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
    label: o.Label = None,
    units: o.Units = None,
) -> None:
    """Show what is read from a corpus."""
    with exit_statuses():
        from raybeam.console.data import show_data

        reading = Reading.asked(file_format, columns, label, hold_out, units)
        show_data(DataRequest(source, reading, train, dev, test), as_json)


@app.command("train", epilog=o.keys_help())
def _train(
    keys: o.Keys = None,
    data: o.Data = None,
    out: o.Out = "results",
    cuda_graphs: o.CudaGraphs = False,
    plain: o.Plain = False,
    threads: o.Threads = 1,
    train: o.Train = None,
    dev: o.Dev = None,
    test: o.Test = None,
    hold_out: o.HoldOut = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
    label: o.Label = None,
    units: o.Units = None,
) -> None:
    """Train one run, without Ray."""
    with exit_statuses(trains=True):
        from raybeam.cli.train import train as train_one

        reading = Reading.asked(file_format, columns, label, hold_out, units)
        request = DataRequest(data, reading, train, dev, test)
        if not train_one(keys or [], request, out, ComputeOptions(cuda_graphs, plain, threads)):
            raise typer.Exit(1)


@app.command("sweep", epilog=o.keys_help())
def _sweep(
    space: o.Space,
    keys: o.Axes = None,
    data: o.Corpora = None,
    out: o.Out = "results",
    seeds: o.Seeds = None,
    dry_run: o.DryRun = False,
    address: o.Address = None,
    gpus_per_trial: o.GpusPerTrial = None,
    max_concurrent: o.MaxConcurrent = None,
    max_wait: o.MaxWait = MAX_WAIT_MINUTES,
    track: o.Track = None,
    stack: o.Stack = None,
    cuda_graphs: o.CudaGraphs = False,
    plain: o.Plain = False,
    threads: o.Threads = 1,
    train: o.Train = None,
    dev: o.Dev = None,
    test: o.Test = None,
    hold_out: o.HoldOut = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
    label: o.Label = None,
    units: o.Units = None,
) -> None:
    """Train the runs of a grid or search that the results folder lacks."""
    with exit_statuses(trains=True):
        from raybeam.cli import sweep
        from raybeam.console import displays as display

        size = int(stack) if stack and stack.isdecimal() and len(stack) < 10 else stack
        placement = Placement(address, gpus_per_trial, max_concurrent, max_wait, track, size)
        compute = ComputeOptions(cuda_graphs, plain, threads)
        reading = Reading.asked(file_format, columns, label, hold_out, units)
        requests = [DataRequest(source, reading, train, dev, test) for source in data or [""]]
        plan = sweep.parse(space, keys or [], seeds, [*requests], out)
        if dry_run:
            display.dry_run(plan, placement, compute)
        elif not sweep.sweep(plan, placement, compute):
            raise typer.Exit(1)


@app.command("status")
def _status(folder: o.Folder) -> None:
    """Show what is finished, running, failed and missing, and the time left."""
    with exit_statuses():
        from raybeam.console.status import show_status

        show_status(folder)


@app.command("report")
def _report(folder: o.Folder, sweep: o.Sweep = None) -> None:
    """Write a page on the best configuration, with tables and figures, to DIR/report/."""
    with exit_statuses():
        from raybeam.report.page import write_report

        print(printable(f"The report is written. Open {write_report(folder, sweep)}"))


@app.command("merge")
def _merge(sources: o.Sources, out: o.Destination, no_models: o.NoModels = False) -> None:
    """Unite results folders, or pack their results for publishing."""
    with exit_statuses():
        from raybeam.cli.merge import merge

        merge(sources, out, models=not no_models)


@app.command("predict")
def _predict(
    model: o.Model,
    file: o.Input = "-",
    beam_size: o.BeamSize = None,
    n_best: o.NBest = None,
    weights: o.Weights = False,
    spans: o.Spans = False,
    stream: o.Stream = False,
    decoder: o.Decoder = None,
    sweep: o.Sweep = None,
    code: o.Code = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
) -> None:
    """Tag or parse a file, and print it with the labels."""
    with exit_statuses():
        if bool(n_best) + weights + spans + stream > 1:
            raise InputError("Give only one of --n-best, --weights, --spans and --stream.")
        from raybeam.console.predict import predict, predict_stream
        from raybeam.inference.loaded_model import LoadedModel

        reading = Reading.asked(file_format, columns)
        loaded = LoadedModel.of(model, sweep, code, beam_size, decoder, reading, n_best)
        if stream:
            predict_stream(loaded, file)
        else:
            predict(loaded, file, n_best, weights, spans)


@app.command("evaluate")
def _evaluate(
    model: o.Model,
    file: o.Labelled,
    beam_size: o.BeamSize = None,
    split: o.Split = None,
    as_json: o.Json = False,
    decoder: o.Decoder = None,
    sweep: o.Sweep = None,
    code: o.Code = None,
    file_format: o.Format = None,
    columns: o.Columns = None,
) -> None:
    """Show a model's accuracy on labelled data, and its most common confusions."""
    with exit_statuses():
        from raybeam.console.evaluate import evaluate
        from raybeam.inference.loaded_model import LoadedModel

        reading = Reading.asked(file_format, columns)
        loaded = LoadedModel.of(model, sweep, code, beam_size, decoder, reading)
        evaluate(loaded.predictor, loaded.labelled(file, split), as_json)


@app.command("explain")
def _explain(
    model: o.Model,
    file: o.Labelled,
    sentence: o.Sentence = 1,
    out: o.Picture = "beam.html",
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
        from raybeam.console.explain import explain
        from raybeam.inference.loaded_model import LoadedModel

        reading = Reading.asked(file_format, columns)
        loaded = LoadedModel.of(model, sweep, code, beam_size, decoder, reading)
        explain(loaded.predictor, loaded.labelled(file, split), sentence, out)


def main() -> None:
    catch_interrupts()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a corpus's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="raybeam")
