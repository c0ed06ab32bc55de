"""Finding the folder of the model that a user names."""

import shlex
from dataclasses import replace

import pandas as pd

from raybeam.errors import InputError, printable, suggest, warn
from raybeam.store.folder import MARKER, ResultsFolder
from raybeam.store.inventory import Inventory
from raybeam.store.models.card import CONFIG, VOCABULARY, WEIGHTS
from raybeam.store.ranking import all_runs, best_first, comparable
from raybeam.store.storage import Storage


def find_model(location: str, sweep: str | None) -> Storage:
    """Return a model's folder. A results folder stands for its best run on dev."""
    storage = Storage.at(location)
    names = storage.list() if storage.is_folder() else {}
    if MARKER in names:
        folder = ResultsFolder.open_existing(location)
        return folder.model(_best_run(folder, sweep))
    if not names.keys() & {CONFIG, VOCABULARY, WEIGHTS}:
        raise InputError(f"{location} is neither a model's folder nor a results folder.")
    if sweep is not None:
        raise InputError(f"{location} is one model, so there is no sweep to choose from.")
    return storage


def find_run(location: str, sweep: str | None) -> tuple[ResultsFolder, str] | None:
    """Return the results folder and the id of a model's run, unless the model was moved out of it.

    The run need not have its model any more.
    """
    storage = Storage.at(location)
    if storage.is_folder() and MARKER in storage.list():
        folder = ResultsFolder.open_existing(location)
        return folder, _best_run(folder, sweep, needs_model=bool(folder.runs_with_models()))
    root, _, run_id = storage.root.rpartition("/models/")
    around = replace(storage, root=root)
    is_inside = root and "/" not in run_id and around.is_folder() and MARKER in around.list()
    return (ResultsFolder(around), run_id) if is_inside else None


def _best_run(folder: ResultsFolder, sweep: str | None, needs_model: bool = True) -> str:
    inventory, location = Inventory.of(folder.storage), folder.storage.location()
    asked, runs = inventory.rows("sweeps").to_pandas(), all_runs(inventory)
    for problem in inventory.problems():
        warn(problem)
    if sweep is not None:
        names = list(asked.sweep.unique())
        chosen = asked.run_id[(asked.sweep == sweep) | (asked.sweep_id == sweep)]
        if chosen.empty:
            raise InputError(f"No sweep {sweep!r}. {suggest(sweep, names)}")
        runs = runs[runs.run_id.isin(chosen)]
    if len(parts := comparable(runs)) > 1:  # also if only one has a model: it may be the wrong one
        problem = f"{location} holds runs on different data or tasks, which cannot be compared."
        advice = "Choose a sweep with --sweep, or give a model's folder:"
        choices = (_choice(folder, asked, part) for part in parts)
        raise InputError("\n".join([f"{problem} {advice}", *choices]))

    if (ranked := best_first(runs).run_id).empty:
        problem = f"{location} holds no finished run{f' of {sweep}' if sweep else ''}"
        raise InputError(f"{problem}{f' ({_statuses(runs)})' if len(runs) else ' yet'}.")
    usable = ranked[ranked.isin(folder.runs_with_models())] if needs_model else ranked
    advice = "raybeam train with a run's keys makes its model again."
    if usable.empty:
        raise InputError(f"{location} holds the results of its runs, but no model. {advice}")
    if (used := usable.iloc[0]) != ranked.iloc[0]:
        warn(f"The best run, {ranked.iloc[0]}, has no model, so {used} is used. {advice}")
    return str(used)


def _choice(folder: ResultsFolder, asked: pd.DataFrame, runs: pd.DataFrame) -> str:
    """Describe comparable runs by all that can set them apart, and say how to choose them."""
    first, is_own = runs.iloc[0], asked.run_id.isin(runs.run_id)
    tasks = ",".join(runs.task.unique())
    lines = [f"{first.dataset} (fingerprint {first.data_fingerprint}), task={tasks}"]
    lines += [f"  from {command}" for command in asked.command[is_own].iloc[-1:] if command]
    if (ranked := best_first(runs)).empty:
        lines.append(f"  has no finished run ({_statuses(runs)})")
    else:
        lines.append(f"  {folder.model_location(best := ranked.run_id.iloc[0])}")
        names = asked.loc[asked.run_id == best, ["sweep", "sweep_id"]].values.flat
        others = {*asked.sweep[~is_own], *asked.sweep_id[~is_own]}
        lines += [f"  --sweep {shlex.quote(name)}" for name in names if name not in others][:1]
    return "\n".join(f"  {printable(line)}" for line in lines)


def _statuses(runs: pd.DataFrame) -> str:
    statuses = runs.status.replace("missing", "stopped or still training").value_counts()
    return ", ".join(f"{count:,} {status}" for status, count in statuses.items())
