"""The `raybeam` command and its arguments.

Each command imports what it needs when it runs, so that `--help` does not load torch or Ray.
"""

import inspect
import io
import shlex
import sys
from collections.abc import Callable
from typing import Any

import typer

from raybeam.cli import groups
from raybeam.cli import options as o
from raybeam.cli.exits import catch_interrupts, exit_statuses
from raybeam.errors import InputError, printable, warn
from raybeam.text import count

Command = Callable[..., None]

app = typer.Typer(
    help="Beam-aware training in PyTorch, and the Ray Tune runner that studies it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def command(name: str, trains: bool = False) -> Callable[[Command], None]:
    """Add a command. A parameter whose default is one of `groups` stands for that one's options."""

    def add(function: Command) -> None:
        own = inspect.signature(function).parameters.values()
        parts = {
            p.name: inspect.signature(p.default).parameters
            for p in own
            if inspect.isfunction(p.default)
        }

        def run(**given: Any) -> None:
            with exit_statuses(trains):
                for p in own:
                    if p.name in parts:
                        given[p.name] = p.default(**{key: given.pop(key) for key in parts[p.name]})
                function(**given)

        flat = [q for p in own for q in parts.get(p.name, {"": p}).values()]
        signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
        vars(run)["__signature__"], run.__annotations__ = (
            signature,
            {p.name: p.annotation for p in flat},
        )
        app.command(name, help=function.__doc__, epilog=o.keys_help() if trains else None)(run)

    return add


@command("data")
def _data(source: o.Corpus = None, as_json: o.Json = False, files: Any = groups.files) -> None:
    """Show what is read from a corpus."""
    from raybeam.console.data import show_data

    show_data(files._replace(source=source), as_json)


@command("train", trains=True)
def _train(
    keys: o.Keys = None,
    data: o.Data = None,
    out: o.Out = "results",
    compute: Any = groups.compute,
    files: Any = groups.files,
) -> None:
    """Train one run, without Ray."""
    from raybeam.console.train import train_and_show
    from raybeam.spaces.syntax import one_run, parse_assignments
    from raybeam.training.local import request_run

    space = one_run(parse_assignments(keys or []))
    request = request_run(space, files._replace(source=data), out, _command_line())
    if train_and_show(request, compute)["status"] != "finished":
        raise typer.Exit(1)


@command("sweep", trains=True)
def _sweep(
    space: o.Space,
    keys: o.Axes = None,
    data: o.Corpora = None,
    out: o.Out = "results",
    seeds: o.Seeds = None,
    dry_run: o.DryRun = False,
    placement: Any = groups.placement,
    compute: Any = groups.compute,
    files: Any = groups.files,
) -> None:
    """Train the runs of a grid or search that the results folder lacks."""
    from raybeam.console.sweep import show_estimate, show_results, sweep_and_show
    from raybeam.spaces.syntax import load_space, parse_assignments
    from raybeam.sweeps.plan import Plan

    overrides = parse_assignments(keys or [])
    sources = [files._replace(source=source) for source in data or [""]]
    plan = Plan.of(load_space(space).override(overrides, seeds), sources, out, _command_line())
    if dry_run:
        show_estimate(plan, placement, compute)
        return
    show_results(plan, rows := sweep_and_show(plan, placement, compute))
    if not all(map(plan.is_done, rows)):
        raise typer.Exit(1)


@command("status")
def _status(folder: o.Folder) -> None:
    """Show what is finished, running, failed and missing, and the time left."""
    from raybeam.console.status import show_status

    show_status(folder)


@command("report")
def _report(folder: o.Folder, sweep: o.Sweep = None, data: o.ReportedData = None) -> None:
    """Write a page on the best configuration, with tables and figures, to DIR/report/."""
    from raybeam.console.report import report

    report(folder, sweep, data or [])


@command("merge")
def _merge(sources: o.Sources, out: o.Destination, no_models: o.NoModels = False) -> None:
    """Unite results folders, or pack their results for publishing."""
    from raybeam.store.merge import merge

    added, settled = merge(sources, out, warn, models=not no_models)
    holds = f"{count(settled, 'finished or diverged run')}{', packed' * no_models}"
    print(printable(f"Added {count(added, 'run')}. {out} now holds {holds}."))


@command("predict")
def _predict(
    loaded: Any = groups.model,
    file: o.Input = "-",
    n_best: o.NBest = None,
    weights: o.Weights = False,
    spans: o.Spans = False,
    stream: o.Stream = False,
    threads: o.Cores = None,
) -> None:
    """Tag or parse a file, and print it with the labels."""
    from raybeam.console.predict import predict, predict_stream

    if bool(n_best) + weights + spans + stream > 1:
        raise InputError("Give only one of --n-best, --weights, --spans and --stream.")
    with loaded.on_threads(threads) as loaded:
        if stream:
            predict_stream(loaded, file)
        else:
            predict(loaded, file, n_best, weights, spans)


@command("evaluate")
def _evaluate(
    *,
    loaded: Any = groups.model,
    file: o.Labelled,
    split: o.Split = None,
    as_json: o.Json = False,
    threads: o.Cores = None,
) -> None:
    """Show a model's accuracy on labelled data, its search errors and its confusions."""
    from raybeam.console.evaluate import evaluate

    with loaded.on_threads(threads) as loaded:
        evaluate(loaded, loaded.labelled(file, split), as_json)


@command("compare")
def _compare(
    first: o.Model,
    second: o.Other,
    split: o.ComparedSplit = None,
    data: o.ComparedData = None,
    sweep: o.Sweep = None,
    code: o.Code = None,
    as_json: o.Json = False,
) -> None:
    """Show the difference between two runs on one corpus, with its paired interval."""
    from raybeam.console.compare import compare, show_comparison

    found = compare(first, second, split=split, data=data, sweep=sweep, code=code or ())
    show_comparison(found, [first, second], as_json)


@command("explain")
def _explain(
    *,
    loaded: Any = groups.model,
    file: o.Labelled,
    sentence: o.Sentence = 1,
    out: o.Picture = "beam.html",
    split: o.Split = None,
) -> None:
    """Draw one sentence's search."""
    from raybeam.console.explain import explain

    explain(loaded.predictor, loaded.labelled(file, split), sentence, out)


def _command_line() -> str:
    return shlex.join(["raybeam", *sys.argv[1:]])


def main() -> None:
    catch_interrupts()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a corpus's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="raybeam")
