"""Where a folder's runs stand, from its files alone."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from raybeam.config import Config, Run
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import Lease, read_leases
from raybeam.store.schema import KEYS, SETTLED, Row
from raybeam.sweeps.plan import work

STATES = "finished", "diverged", "running", "failed", "missing"


@dataclass(frozen=True)
class Status:
    asked: pd.DataFrame  # a row for each launch and run, whose `status` is one of STATES
    launches: list[Lease]  # those that are alive

    @classmethod
    def of(cls, folder: ResultsFolder) -> Self:
        launches = [lease for lease in read_leases(folder.storage) if not lease.has_expired()]
        places = {run: at for lease in launches for run, at in lease.activity.places.items()}
        ended = folder.read("runs").set_index("run_id")[["status", "error", "seconds"]]
        begun = {*places, *folder.runs_with_checkpoints()}
        epochs = folder.table("epochs").read(begun).to_pandas()
        latest = epochs.groupby("run_id")[["epoch", "dev_accuracy"]].last()

        asked = folder.read("sweeps").sort_values("launched_at", kind="stable")
        asked = asked.drop_duplicates(["sweep_id", "run_id"])
        asked = asked.join(ended, on="run_id").join(latest, on="run_id")
        asked["place"] = asked.run_id.map(places)
        running = asked.place.notna() & ~asked.status.isin(SETTLED)
        asked["status"] = asked.status.fillna("missing").mask(running, "running")
        return cls(asked.fillna({"epoch": 0}).astype({"epoch": int}), launches)

    def runs(self, *states: str) -> list[tuple[Run, Row]]:
        """Each once, however many launches asked for it."""
        runs = self.asked[self.asked.status.isin(states)].drop_duplicates("run_id")
        rows = runs.astype(object).where(runs.notna(), None).to_dict("records")
        return [(_run(row), row) for row in rows]  # type: ignore[arg-type,misc]

    def trial_seconds_left(self) -> float | None:
        """What the unsettled runs would take one after another, at the finished runs' pace."""
        paces: dict[str, list[float]] = {}
        for run, row in self.runs("finished"):
            paces.setdefault(run.data_fingerprint, []).append(row["seconds"] / work(run.config))
        typical = {data: float(pd.Series(pace).median()) for data, pace in paces.items()}
        left = self.runs("running", "failed", "missing")
        if any(run.data_fingerprint not in typical for run, _ in left):
            return None
        return sum(
            typical[run.data_fingerprint] * work(run.config) * (1 - row["epoch"] / row["epochs"])
            for run, row in left
        )


def _run(row: Row) -> Run:
    keys = {key: row[key] for key in KEYS if row[key] is not None}
    return Run(Config(**keys), row["dataset"], row["data_fingerprint"])
