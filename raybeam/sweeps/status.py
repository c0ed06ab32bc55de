"""The status of a results folder's runs, worked out from its files without Ray."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow.compute as pc

from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import Inventory
from raybeam.store.leases import Lease, watch_leases
from raybeam.store.ranking import all_runs, best_first, comparable, metric_of
from raybeam.store.schema import KEYS, RESULTS, SETTLED, Row
from raybeam.store.stops import Stop, read_stops
from raybeam.text import user_path

STATES = "finished", "diverged", "pruned", "running", "failed", "missing"

SCORES = "dev_accuracy", "dev_f1"


@dataclass(frozen=True)
class Status:
    planned: pd.DataFrame  # a row for each run of each sweep; its `status` is one of STATES
    undrawn: dict[str, int]  # the runs that a search has yet to choose, by sweep id
    leases: list[Lease]  # one for each process that is training
    stops: list[Stop]  # one for each launch whose runs are neither done nor taken over
    inventory: Inventory

    @classmethod
    def of(cls, folder: ResultsFolder) -> Self:
        leases, silent = watch_leases(folder.storage)
        places = {run: at for lease in leases for run, at in lease.activity.places.items()}
        inventory = Inventory.of(folder.storage)
        ended = inventory.rows("runs").select(["run_id", "status", "error", "seconds", *SCORES])
        ended = ended.to_pandas().set_index("run_id")
        begun = [*places, *folder.runs_with_checkpoints()] or [""]
        epochs = inventory.rows("epochs").filter(pc.field("run_id").isin(begun)).to_pandas()
        latest = epochs.groupby("run_id")[["epoch", *SCORES]].last()
        latest = latest.rename(columns={score: f"{score}_now" for score in SCORES})

        planned = inventory.rows("sweeps").to_pandas().sort_values("launched_at", kind="stable")
        planned = planned.drop_duplicates(["sweep_id", "run_id"])
        planned = planned.astype({"run_id": object})  # pandas cannot join on empty Arrow strings
        planned = planned.join(ended, on="run_id").join(latest, on="run_id")
        planned["place"] = planned.run_id.map(places)
        running = planned.place.notna() & ~planned.status.isin(SETTLED)
        searches = {
            sweep_id: json.loads(text)
            for sweep_id, text in planned.groupby("sweep_id").search.first().dropna().items()
        }
        pruning = [key for key, search in searches.items() if search["scheduler"] != "none"]
        to_continue = (planned.status == "pruned") & ~planned.sweep_id.isin(pruning)
        status = planned.status.mask(to_continue).fillna("missing")
        planned["status"] = status.mask(running, "running")
        drawn = planned.sweep_id.value_counts()
        lacking = {str(key): search.get("runs", 0) - drawn[key] for key, search in searches.items()}
        undrawn = {key: int(n) for key, n in lacking.items() if n > 0}
        planned = planned.fillna({"epoch": 0}).astype({"epoch": int})

        leased = {run_id for lease in leases for run_id in lease.run_ids}
        idle = {*planned.run_id[~planned.status.isin(RESULTS)], *undrawn} - leased
        stops = [*read_stops(folder.storage).values(), *(lease.as_stop() for lease in silent)]
        stops = [stop for stop in stops if idle & {*stop.run_ids}]
        return cls(planned, undrawn, leases, stops, inventory)

    def idle_sweeps(self) -> set[str]:
        """Return the ids of the sweeps with work left that no process has taken on."""
        leased = {run_id for lease in self.leases for run_id in lease.run_ids}
        left = self.planned[~self.planned.status.isin(RESULTS) & ~self.planned.run_id.isin(leased)]
        return {*left.sweep_id, *(self.undrawn.keys() - leased)}

    def runs(self, *states: str) -> list[tuple[Run, Row]]:
        """Return the distinct runs in any of these states, each with its row."""
        return _runs(self.planned[self.planned.status.isin(states)].drop_duplicates("run_id"))

    def best_runs(self) -> Iterator[tuple[Run, Row, str]]:
        """Yield the best of each group of comparable runs, with its row and the metric."""
        for runs in comparable(all_runs(self.inventory)):
            yield from ((*best, metric_of(runs)) for best in _runs(best_first(runs)[:1]))

    def trial_seconds_left(self) -> float | None:
        """Estimate the time to train the remaining runs one by one, from the finished ones."""
        paces: dict[str, list[float]] = {}
        for run, row in self.runs("finished"):
            paces.setdefault(run.data_fingerprint, []).append(row["seconds"] / run.work)
        typical = {data: float(pd.Series(pace).median()) for data, pace in paces.items()}
        left = self.runs("running", "failed", "missing")
        if self.undrawn or any(run.data_fingerprint not in typical for run, _ in left):
            return None
        return sum(
            typical[run.data_fingerprint] * run.work * (1 - row["epoch"] / row["epochs"])
            for run, row in left
        )


def with_out(command: str, location: str) -> str:
    """Point a stored command at `location`, since its folder may have been moved or merged."""
    if command.startswith("raybeam."):  # a call from Python, whose last argument is `out`
        return f"{command.rpartition('out=')[0]}out={location!r})"
    words, out = [], "results"
    arguments = iter(shlex.split(command))
    for word in arguments:
        if word == "--out":
            out = next(arguments, out)
        elif word.startswith("--out="):
            out = word.removeprefix("--out=")
        else:
            words.append(word)
    if "://" not in location:
        out, location = (str(user_path(path).resolve()) for path in (out, location))
    return command if out == location or not words else shlex.join([*words, "--out", location])


def _runs(runs: pd.DataFrame) -> list[tuple[Run, Row]]:
    values = runs.to_numpy(object, na_value=None)  # type: ignore[arg-type]
    rows = [dict(zip(runs.columns.tolist(), row, strict=True)) for row in values]
    return [(_run(row), row) for row in rows]


def _run(row: Row) -> Run:
    keys = {key: row[key] for key in KEYS if row[key] is not None}
    return Run(Config(**keys), row["dataset"], row["data_fingerprint"])
