"""`raybeam status`: what is done in a results folder, and how to go on."""

from collections import Counter

import pandas as pd

from raybeam.config.keys import spell
from raybeam.console.terminal import print_table, say
from raybeam.report.study import pinned_keys
from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import HOW_TO_REPAIR
from raybeam.store.schema import metric_label
from raybeam.sweeps.status import STATES, Status, with_out
from raybeam.text import count, duration

MAX_MISSING_SHOWN = 10


def show_status(location: str) -> None:
    status = Status.of(folder := ResultsFolder.open_existing(location))
    sweeps = [runs for _, runs in status.planned.groupby("sweep_id", sort=False)]
    states = [s for s in STATES if s != "pruned" or (status.planned.status == s).any()]
    rows = []
    for runs in sweeps:
        name, sweep_id = runs[["sweep", "sweep_id"]].iloc[0]
        counts = Counter(runs.status) + Counter(missing=status.undrawn.get(sweep_id, 0))
        corpora = ", ".join(runs.dataset.unique())
        rows.append([name, sweep_id, corpora, counts.total(), *(counts[s] for s in states)])
    print_table(["sweep", "id", "data", "runs", *states], rows)
    for run, row, metric in status.best_runs():
        score = f"dev {metric_label(metric, row['accuracy_name'])} {row[f'dev_{metric}']:.2%}"
        say(f"\nBest on {run.dataset}: {row['run_id']}  {run.name}  {score}")
    _list_runs(status)
    needs_repair = _list_problems(status, folder)

    say()
    for stop in status.stops:
        say(f"Process {stop.pid} on {stop.host} {stop.reason}")
    for lease in status.leases:
        time_left = duration(lease.activity.seconds_left)
        say(f"Process {lease.pid} on {lease.host} is training. Time left: {time_left}.")
    idle_ids = status.idle_sweeps()
    idle = [runs for runs in sweeps if runs.sweep_id.iloc[0] in idle_ids]
    if idle and not status.leases:
        time_left = duration(status.trial_seconds_left())
        say(f"Nothing is training. Time left, with one trial at a time: {time_left}.")
    commands = [with_out(_command(runs.iloc[0]), location) for runs in idle or sweeps]
    for command in dict.fromkeys(commands) if idle else ():
        say(f"To resume: {command}")
    if not (idle or status.leases) and sweeps:
        say("Nothing is left to train.")
        if needs_repair:
            say(f"To repair: {commands[-1]}")


def _command(run: pd.Series) -> str:
    """A stored sweep goes on with its own defaults, but `train` must be told them."""
    keys = pinned_keys(run) if run.sweep == "train" else {}
    typed = "".join(f" {key}={spell(value)}" for key, value in keys.items())
    called = "".join(f"{key}={value!r}, " for key, value in keys.items())
    if run.command.startswith("raybeam.train("):
        return run.command.replace("(", f"({called}", 1)
    return run.command.replace(" train", f" train{typed}", 1)


def _list_problems(status: Status, folder: ResultsFolder) -> bool:
    """Name what is damaged, copied or gone. Return whether a sweep would repair any of it."""
    problems, notes = status.inventory.problems(), status.inventory.foreign_files()
    finished = set(status.planned.run_id[status.planned.status == "finished"])
    if not folder.is_packed() and (bare := sorted(finished - folder.runs_with_models())):
        which = bare[0] if len(bare) == 1 else f"{bare[0]} and {count(len(bare) - 1, 'other')}"
        notes.append(f"models/ lacks the model of {which}. raybeam train makes a model again.")
    if lines := [*problems, *([HOW_TO_REPAIR] if problems else []), *notes]:
        say("\n".join(["", "Problems:", *(f"  {line}" for line in lines)]))
    return bool(problems)


def _list_runs(status: Status) -> None:
    lines: dict[str, list[str]] = {"running": [], "failed": [], "missing": []}
    several_corpora = status.planned.data_fingerprint.nunique() > 1
    for run, row in status.runs(*lines):
        name = f"{run.name} on {run.dataset}" if several_corpora else run.name
        notes = [f"{row['epoch']}/{run.config.epochs} epochs done"] if row["epoch"] else []
        if row["status"] == "running":
            score = row[f"dev_{run.config.select}_now"]
            notes += [] if score is None else [f"dev {score:.2%}"]
            notes.append(f"on {row['place']}")
        elif row["status"] == "failed":
            notes.append((row["error"] or "").partition("\n")[0])
        lines[row["status"]].append("  ".join(["", row["run_id"], name, *notes]))
    if (more := len(lines["missing"]) - MAX_MISSING_SHOWN) > 0:
        lines["missing"][MAX_MISSING_SHOWN:] = [f"  and {count(more, 'other')}"]
    for state, listed in lines.items():
        if listed:
            say("\n".join(["", f"{state.title()}:", *listed]))
