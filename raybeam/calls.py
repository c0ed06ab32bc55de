"""The commands for Python: `load_corpus`, `train` and `sweep`, and `trainable` for one's own Tuner.

Like `cli/`, this only reads the arguments. Both then call the same functions of `console/`.
"""

import inspect
import json
import os
import reprlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeVar

import pandas as pd
import torch
from pydantic import TypeAdapter, ValidationError

from raybeam.assets.plugins import parcels
from raybeam.assets.plugins.files import describe, place_of
from raybeam.assets.plugins.objects import name_of
from raybeam.config.keys import check_key
from raybeam.config.options import refusal
from raybeam.console.sweep import show_estimate, sweep_and_show
from raybeam.console.train import train_and_show
from raybeam.data.corpus import Corpus
from raybeam.data.in_memory import holds_several, request_of
from raybeam.data.sources import load_requested
from raybeam.errors import InputError, RunError, quoted, suggest, warn
from raybeam.inference.model import Model
from raybeam.inference.predictor import Predictor
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.space import MAX_RUNS, Values
from raybeam.spaces.syntax import load_space, one_run, space_of
from raybeam.store.schema import TABLES, Row, as_table
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.connection import running_address
from raybeam.text import count
from raybeam.training.local import request_run
from raybeam.training.request import Request

Location = str | os.PathLike[str]
Options = TypeVar("Options", ComputeOptions, Placement)

READING = [name for name in inspect.signature(request_of).parameters if name != "data"]

_turn = threading.RLock()  # torch's generator, Ray and the environment belong to the whole process


class TrainedRun:
    """What `train` returns. Each column of the run's row in `runs/` is an attribute."""

    run_id: str
    status: str  # finished or diverged
    best_epoch: int | None
    dev_accuracy: float | None
    test_accuracy: float | None

    def __init__(self, request: Request, row: Row) -> None:
        columns = dict.fromkeys(TABLES["runs"].names) | row
        vars(self).update({key: value for key, value in columns.items() if key != "model"})
        self._folder = request.folder
        self._code = parcels.for_decoding(request.runs[0].config.plugins)

    def __repr__(self) -> str:
        return f"<TrainedRun {self.run_id}: {self.status}, dev_accuracy={self.dev_accuracy}>"

    def __fspath__(self) -> str:
        """The folder of its model, so that a run can be given as in `init=run`."""
        if not self.best_epoch:
            raise RunError(f"Run {self.run_id} diverged in its first epoch, so it has no model.")
        return self._folder.model_location(self.run_id)

    @cached_property
    def model(self) -> Model:
        """The model of the best epoch."""
        return Model(Predictor.load(os.fspath(self), code=self._code))

    @cached_property
    def history(self) -> pd.DataFrame:
        """The run's rows of `epochs/`."""
        return self._folder.table("epochs").scan([self.run_id]).rows.to_pandas()


def load_corpus(data: Any = None, *, name: str | None = None, **options: Any) -> Corpus:
    """Read a built-in corpus, a folder, or sentences in memory.

    The options are those of `raybeam data`: `train`, `dev`, `test`, `hold_out`, `format`,
    `columns`, `label` and `units`. `name` is what the results call the corpus.
    """
    if unknown := [option for option in options if option not in READING]:
        raise InputError(f"Unknown option {unknown[0]!r}. {suggest(unknown[0], READING)}")
    with _explaining_flags():
        request = request_of(data, **options)
        corpus = request if isinstance(request, Corpus) else load_requested(request)
    return replace(corpus, name=str(name)) if name else corpus


def train(
    *, data: Any = None, out: Location = "results", progress: bool = True, **settings: Any
) -> TrainedRun:
    """Train one run in this process, unless the results folder has it, as `raybeam train` does.

    `settings` are keys, such as `beam_size=4`, and the command's options, such as `plain=True`.
    `data` is what `load_corpus` takes or returns. A run that fails raises a RunError.
    """
    command = _command("train", [], data, settings, out)
    with _explaining_flags(), _torch_as_in_a_new_process():
        reading, keys = _reading_and_keys(settings, ComputeOptions)
        space, source = one_run(_values(keys)), request_of(data, **reading)
        request = request_run(space, source, _location(out), command)
        row = train_and_show(request, _options(ComputeOptions, settings), progress)
    if row["status"] == "failed":
        error = RunError(f"Run {row['run_id']} failed: {row['error']}")
        error.add_note(f"\n{row['traceback']}")
        raise error
    return TrainedRun(request, row)


def sweep(
    space: Mapping[str, Any] | Location,
    *,
    data: Any = None,
    out: Location = "results",
    seeds: int | None = None,
    name: str | None = None,
    dry_run: bool = False,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Train the runs of a space that the results folder lacks, as `raybeam sweep` does.

    The space is a dict whose lists are axes, a built-in name, or a YAML file. `settings` are keys
    that override it, and the command's options. `data` may be a list of corpora. Return the sweep's
    rows of `runs/`, with a column for each option. A run that fails has a row, and raises nothing.
    """
    command = _command("sweep", [space], data, settings | {"seeds": seeds, "name": name}, out)
    with _explaining_flags(), _torch_as_in_a_new_process():
        if not (seeds is None or (isinstance(seeds, Integral) and 1 <= seeds <= MAX_RUNS)):
            raise InputError(f"seeds takes a count from 1 to {MAX_RUNS:,}, not {quoted(seeds)}.")
        reading, keys = _reading_and_keys(settings, ComputeOptions, Placement)
        compute, placement = _options(ComputeOptions, settings), _placement(settings)
        asked = (
            space_of(space, "sweep") if isinstance(space, Mapping) else load_space(_location(space))
        )
        asked = replace(asked, name=str(name or asked.name))
        asked = asked.override(_values(keys), seeds)
        corpora = data if holds_several(data) else [data]
        plan = Plan.of(asked, [request_of(c, **reading) for c in corpora], _location(out), command)
        if dry_run:
            show_estimate(plan, placement, compute)
            return _frame(plan.results())
        runs = _frame(sweep_and_show(plan, placement, compute, progress))
    if len(failed := runs[runs.status == "failed"]):
        warn(f"{count(len(failed), 'run')} failed. The first error: {failed.error.iloc[0]}")
    return runs


def trainable(
    *, data: Any = None, out: Location = "results", name: str = "tune", **settings: Any
) -> type[Any]:
    """Return a Tune trainable whose config is raybeam's keys, and whose step is an epoch.

    Its runs are stored in `out`, as a search called `name`. `settings` are as for `train`, and
    hold for every trial whose config does not override them.
    """
    command = _command("trainable", [], data, settings, out)
    with _explaining_flags():
        reading, keys = _reading_and_keys(settings, ComputeOptions)
        compute, values = _options(ComputeOptions, settings), _values(keys)
        if axes := [key for key in values if len(values[key]) > 1]:
            raise InputError(f"Give several values of {axes[0]} in the Tuner's param_space.")
        space = replace(one_run(values), name=str(name))
        plan = Plan.of(space, [request_of(data, **reading)], _location(out), command)
    from raybeam.sweeps.ray.trainable import trainable_of

    return trainable_of(plan, _location(out), compute)


def _reading_and_keys(
    settings: Mapping[str, Any], *kinds: type[ComputeOptions | Placement]
) -> tuple[dict[str, Any], dict[str, Any]]:
    options = [*READING, *(field.name for kind in kinds for field in fields(kind))]
    for key in settings:
        check_key(key, also=options)
    reading = {option: settings[option] for option in READING if option in settings}
    return reading, {key: value for key, value in settings.items() if key not in options}


def _values(keys: Mapping[str, Any]) -> Values:
    if sampled := [
        key
        for key, value in keys.items()
        if isinstance(value, Mapping) or hasattr(value, "sampler")
    ]:
        raise InputError(f"{sampled[0]} can be sampled only in a sweep's space.")
    return space_of(keys, "keys").grids[0].values


def _options(kind: type[Options], settings: Mapping[str, Any]) -> Options:
    """Each field of these classes is an option, with the name of its flag."""
    given = {field.name: settings[field.name] for field in fields(kind) if field.name in settings}
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        raise refusal(str(error.errors()[0]["loc"][0]), error) from None


def _placement(settings: Mapping[str, Any]) -> Placement:
    placement, running = _options(Placement, settings), running_address()
    if running and placement.address not in (None, "auto", running):
        problem = f"This process is connected to the Ray at {running}."
        raise InputError(f"{problem} Leave out address, or call ray.shutdown() first.")
    return replace(placement, address=running or placement.address or os.getenv("RAY_ADDRESS"))


def _location(given: Any) -> str:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Expected a name or a path, not {quoted(given)}.")
    return os.fspath(given)


def _frame(results: list[Row]) -> pd.DataFrame:
    rows = list({(row["run_id"], row["preset"]): row for row in results}.values())
    runs = as_table("runs", rows).to_pandas().fillna({"status": "missing"})
    return runs.join(pd.DataFrame([json.loads(row["own_keys"] or "{}") for row in rows]))


def _command(
    function: str, arguments: list[Any], data: Any, settings: Mapping[str, Any], out: Any
) -> str:
    """Describe a call for `raybeam status`. Data and objects are only named."""

    def spelt(value: Any) -> str:
        if isinstance(value, str | os.PathLike):
            return repr(os.fspath(value))
        if isinstance(value, Mapping):
            return f"{{{', '.join(f'{key!r}: {spelt(one)}' for key, one in value.items())}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(spelt, value))}]"
        return name_of(value) if callable(value) else reprlib.repr(value)

    def named(data: Any) -> str:
        if holds_several(data):
            return f"[{', '.join(map(named, data))}]"
        is_short = isinstance(data, str | os.PathLike)
        return spelt(data) if is_short else f"<{data.name if isinstance(data, Corpus) else 'data'}>"

    given = {key: value for key, value in {**settings, "data": data}.items() if value is not None}
    parts = [*map(spelt, arguments)]
    for key, value in given.items():
        text = named(value) if key in ("data", "train", "dev", "test") else spelt(value)
        parts.append(f"{key}={text}" if key.isidentifier() else f"**{{{key!r}: {text}}}")
    return f"raybeam.{function}({', '.join([*parts, f'out={spelt(out)}'])})"


@contextmanager
def _explaining_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if " --" in f" {error}":
            error.add_note("In Python, an option such as --hold-out 0.1 is hold_out=0.1.")
        raise


@contextmanager
def _torch_as_in_a_new_process() -> Iterator[None]:
    """The caller's settings must not change a run's result, nor a run the caller's generator."""
    with _turn, torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        except SystemExit as error:
            if not place_of(error):
                raise
            raise RunError(describe(error)) from error
        finally:
            torch.set_default_dtype(dtype)
