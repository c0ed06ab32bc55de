"""What a results folder holds, by one rule: a run counts once, and only if its rows are whole.

Every command that asks whether a run is done asks here.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from raybeam.store.older import with_accuracy_names
from raybeam.store.schema import BY_PRECEDENCE, RESULTS, RUN_TABLES, TABLES, Row
from raybeam.store.storage import Storage
from raybeam.store.tables.scan import PACK, SCHEMA_FILE, Scan, own_file
from raybeam.store.tables.table import StoredTable

BRIEF = {
    "epochs": ["run_id", "epoch", "dev_accuracy", "dev_f1"],
    "evals": ["run_id", "checkpoint", "split", "accuracy"],
}
"""The columns of the large tables that show whether a run is whole, and how far it is."""

PROMISES = ["run_id", "status", "epochs", "best_epoch", "last_epoch", "dev_accuracy"]  # in `runs/`

HOW_TO_REPAIR = "To repair this, run the sweep or train command again. It deletes none of these."


@dataclass(frozen=True)
class Inventory:
    storage: Storage
    scans: dict[str, Scan]  # by table

    @classmethod
    def of(
        cls, storage: Storage, run_ids: Collection[str] | None = None, *, brief: bool = True
    ) -> Self:
        """Read the whole folder, or some runs' rows without `sweeps/`. Nothing is written."""
        # A run's row is written last, so reading runs/ first ensures that its other rows are there.
        scans = {
            name: StoredTable(storage, name).scan(run_ids, BRIEF.get(name) if brief else None)
            for name in (TABLES if run_ids is None else RUN_TABLES)
        }
        return cls(storage, scans)

    def rows(self, table: str) -> pa.Table:
        """Return a table's rows. Runs that are not whole keep theirs only in `sweeps/`."""
        rows = self.scans[table].rows
        if table == "runs":
            rows = with_accuracy_names(rows)
        if table == "sweeps" or not self.incomplete:
            return rows
        return rows.filter(~pc.field("run_id").isin(list(self.incomplete)))

    @cached_property
    def incomplete(self) -> dict[str, str]:
        """The runs whose row in `runs/` promises more than there is, each with what is wrong."""
        runs, epochs, evals = (self.scans[name].rows for name in RUN_TABLES)
        runs = runs.select(PROMISES)
        best_epochs = epochs.select(BRIEF["epochs"]).join(
            runs, ["run_id", "epoch"], ["run_id", "best_epoch"], "left semi"
        )
        is_best = (pc.field("checkpoint") == "best") & (pc.field("split") == "dev")
        accuracies = {
            "epochs": _by_run(best_epochs, "dev_accuracy"),
            "evals": _by_run(evals.select(BRIEF["evals"]).filter(is_best), "accuracy"),
        }
        faults = {run["run_id"]: self._fault(run, accuracies) for run in runs.to_pylist()}
        return {run_id: fault for run_id, fault in faults.items() if fault}

    def _fault(self, run: Row, accuracies: dict[str, dict[str, float]]) -> str | None:
        run_id, finished = run["run_id"], run["status"] == "finished"
        if run["status"] not in BY_PRECEDENCE or (finished and run["best_epoch"] is None):
            return f"its row in runs/{self.scans['runs'].sources[run_id].file} is damaged"
        if run["status"] not in RESULTS:
            return None
        has_best = run["best_epoch"] is not None  # not if it was pruned, or diverged at once
        trained = run["last_epoch"] or run["epochs"]
        for table in ["epochs", "evals"] if has_best else ["epochs"]:
            scan = self.scans[table]
            if not (source := scan.sources.get(run_id)):
                file = PACK if self.scans["runs"].sources[run_id].is_pack else own_file(run_id)
                if file in scan.damaged:
                    return f"{table}/{file} is damaged"
                return f"{table}/{file} {'lacks its rows' if file == PACK else 'is missing'}"
            # A pruned run has more epochs while it is being continued.
            is_short = run["status"] == "pruned" and source.rows < trained
            if table == "epochs" and (is_short or (finished and source.rows != trained)):
                return f"epochs/{source.file} has {source.rows} of its {trained} epochs"
            accuracy = accuracies[table].get(run_id)  # runs/ has it only for a finished run
            if has_best and (accuracy is None or (finished and accuracy != run["dev_accuracy"])):
                return f"{table}/{source.file} disagrees with its row in runs/"
        return None

    def without_sweep(self) -> set[str]:
        """Return the runs that have ended, but that no sweep in `sweeps/` lists."""
        listed = self.scans["sweeps"].rows["run_id"].unique().to_pylist()
        return self.scans["runs"].sources.keys() - set(listed)

    def problems(self) -> list[str]:
        """Describe each thing that the folder's own commands repair when they run again."""
        problems = [problem for table in self.scans for problem in self._file_problems(table)]
        problems += [
            f"Run {run_id} counts as missing, because {fault}."
            for run_id, fault in self.incomplete.items()
        ]
        if unlisted := self.without_sweep():
            problems.append(
                f"{self.storage.location('sweeps')} lacks the sweep of {len(unlisted):,} of the "
                "runs, so no table shows them."
            )
        return problems

    def foreign_files(self) -> list[str]:
        """Describe each file in a table that is the user's to move."""
        return [
            f"{self.storage.location(f'{table}/{name}')} is no part of the table. raybeam ignores "
            f"it, but pandas does not: move it out of {table}/, or rename it to _{name}."
            for table, scan in self.scans.items()
            for name in scan.foreign
        ]

    def _file_problems(self, table: str) -> Iterator[str]:
        scan, where = self.scans[table], self.storage.location(table)
        if scan.lacks_schema:
            yield f"{where}/{SCHEMA_FILE} is missing."
        elif scan.undeclared and SCHEMA_FILE not in scan.damaged:
            yield f"{where}/{SCHEMA_FILE} hides {', '.join(scan.undeclared)} from pandas."
        yield from (f"{where}/{file} is damaged." for file in scan.damaged)
        for file in [*scan.copies, *([PACK] if scan.superseded else [])]:
            yield f"{where}/{file} is a surplus copy of rows. raybeam counts them once."


def _by_run(rows: pa.Table, column: str) -> dict[str, float]:
    return dict(zip(rows["run_id"].to_pylist(), rows[column].to_pylist(), strict=True))
