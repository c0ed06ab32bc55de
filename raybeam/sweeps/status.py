"""The status of a results folder's runs, worked out from its files without Ray."""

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
    planned: pd.DataFrame  # a row for each run of each sweep; its `status` is one of STATES
    leases: list[Lease]  # one for each process that is training

    @classmethod
    def of(cls, folder: ResultsFolder) -> Self:
        leases = [lease for lease in read_leases(folder.storage) if not lease.has_expired()]
        places = {run: at for lease in leases for run, at in lease.activity.places.items()}
        ended = folder.read("runs").set_index("run_id")[["status", "error", "seconds"]]
        begun = {*places, *folder.runs_with_checkpoints()}
        epochs = folder.table("epochs").read(begun).to_pandas()
        latest = epochs.groupby("run_id")[["epoch", "dev_accuracy"]].last()

        planned = folder.read("sweeps").sort_values("launched_at", kind="stable")
        planned = planned.drop_duplicates(["sweep_id", "run_id"])
        planned = planned.join(ended, on="run_id").join(latest, on="run_id")
        planned["place"] = planned.run_id.map(places)
        running = planned.place.notna() & ~planned.status.isin(SETTLED)
        planned["status"] = planned.status.fillna("missing").mask(running, "running")
        return cls(planned.fillna({"epoch": 0}).astype({"epoch": int}), leases)

    def runs(self, *states: str) -> list[tuple[Run, Row]]:
        """Return the distinct runs in any of these states, each with its row."""
        runs = self.planned[self.planned.status.isin(states)].drop_duplicates("run_id")
        rows = runs.astype(object).where(runs.notna(), None).to_dict("records")
        return [(_run(row), row) for row in rows]  # type: ignore[arg-type,misc]

    def trial_seconds_left(self) -> float | None:
        """Estimate the time to train the remaining runs one by one, from the finished ones."""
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
