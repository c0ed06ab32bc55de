"""The runs that a command asks for, and which of them the results folder still lacks."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from raybeam.assets.registry import short_name
from raybeam.config.run import Run
from raybeam.data.reading import DataRequest
from raybeam.errors import InputError
from raybeam.spaces.space import Space
from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import Inventory
from raybeam.store.models.inits import find_init
from raybeam.store.schema import SETTLED, Row
from raybeam.tasks.corpora import Data, Datasets, coverages, load_datasets
from raybeam.tasks.inherited import describe_init, inherited_request


def open_inputs(space: Space, data: Sequence[Data], out: str) -> tuple[ResultsFolder, Datasets]:
    """Open the results folder, find the models that runs start from, and read the corpora."""
    folder, names = ResultsFolder.open(out), space.names("init")
    inits = [find_init(folder.storage, name) for name in names if name]
    for init in inits:
        if init.given_as == folder.storage.location():
            raise InputError(
                f"init names {out}, to which the results also go, so its best run would change "
                f"at each repeat. Give the model's own folder: init={init.folder.location()}"
            )
    read = [
        inherited_request(one, inits) if isinstance(one, DataRequest) and None not in names else one
        for one in data
    ]
    try:
        return folder, load_datasets(read, space.tasks(), [x.seen for x in inits if x.seen])
    except InputError as error:
        if read == list(data):
            raise
        cause = f"The data is read as it was for init={min(map(str, names))}."
        raise InputError(f"{error}\n{cause}") from None


@dataclass(frozen=True)
class Request:
    space: Space
    datasets: Datasets
    folder: ResultsFolder
    runs: list[Run]  # one for each corpus and point; two presets can give the same run
    command: str  # stored with the results, so that `raybeam status` can say how to resume
    needs_models: bool = False  # whether a run whose model is gone must be trained again

    def results(self) -> list[Row]:
        """Return each run's keys, merged with its row in `runs/` if it has ended.

        One that has ended but is not whole has the status `missing`, and an `error` that says why.
        """
        inventory = Inventory.of(self.folder.storage, {run.id for run in self.runs})
        stored = {row["run_id"]: row for row in inventory.rows("runs").to_pylist()}
        faults = dict(inventory.incomplete)
        for run_id, row in stored.items() if self.needs_models else ():
            if row["best_epoch"] and not self.folder.has_whole_model(run_id):
                faults[run_id] = f"its model in models/{run_id} is missing or damaged"
        stored |= {run_id: {"status": "missing", "error": why} for run_id, why in faults.items()}
        return [stored.get(run.id, {}) | run.columns() for run in self.runs]

    def is_done(self, result: Row) -> bool:
        return result.get("status") in SETTLED

    def missing(self, results: list[Row] | None = None) -> list[Run]:
        """Return the distinct runs to train."""
        missing: dict[str, Run] = {}
        for run, result in zip(self.runs, results or self.results(), strict=True):
            if not self.is_done(result):
                missing.setdefault(run.id, run)
        return list(missing.values())

    def undrawn(self) -> list[Run]:
        """Return a stand-in for each run that is yet to be chosen."""
        return []

    def possible_runs(self) -> list[Run]:
        """Return runs that have each file that any of the request's runs may need."""
        return self.runs

    def lease_ids(self, runs: Sequence[Run]) -> list[str]:
        return [run.id for run in runs]

    def work(self, run: Run) -> float:
        """Roughly estimate a run's duration. Only ratios are meaningful."""
        return run.work * self._words[run.data_fingerprint]

    @cached_property
    def _words(self) -> dict[str, int]:
        return {key: int(d.splits["train"].lengths.sum()) for key, d in self.datasets.items()}

    def name_of(self, run: Run) -> str:
        """Name a run so that it differs from the others."""
        return f"{run.name} on {run.dataset}" if len(self.datasets) > 1 else run.name

    def notices(self) -> Iterator[str]:
        """Say what was decided for the user, and whether a corpus has changed under its name."""
        columns = ["sweep_id", "dataset", "data_fingerprint"]
        sweeps = self.folder.table("sweeps").scan(columns=columns).rows.to_pandas()
        for now, dataset in self.datasets.items():
            if share := dataset.reading.hold_out:
                yield f"{dataset.name} has no dev split, so {100 * share:g}% of train is held out."
            for name, share in coverages((run.config for run in self.runs), dataset).items():
                yield f"{short_name(name)} covers {share:.1%} of the words of {dataset.name}."
            own = (run.config for run in self.runs if run.data_fingerprint == now)
            for config in {config.init: config for config in own if config.init}.values():
                yield describe_init(config, dataset)
            earlier = sweeps[sweeps.dataset == dataset.name].data_fingerprint.unique()
            if len(earlier) and now not in earlier:
                yield (
                    f"The data in {dataset.name} has changed: its fingerprint was "
                    f"{' or '.join(earlier)}, and is now {now}. Runs on the earlier data are kept, "
                    "but neither reused nor mixed in."
                )

    def record(self) -> None:
        """Create the folder, and add this request to `sweeps/` unless it is already there."""
        points = [(run.id, run.config.preset) for run in self.runs]
        asked = json.dumps([self.space.name, points, [run.epochs_factor for run in self.runs]])
        sweep_id = hashlib.sha256(asked.encode()).hexdigest()[:16]
        if not self.folder.table("sweeps").scan([sweep_id], ["sweep_id"]).count(sweep_id):
            self.folder.create()
            self.folder.table("sweeps").write(sweep_id, self.sweep_rows(sweep_id))

    def sweep_rows(self, sweep_id: str) -> list[Row]:
        sweep = {
            "sweep_id": sweep_id,
            "sweep": self.space.name,
            "launched_at": datetime.now(UTC),
            "command": self.command.encode(errors="backslashreplace").decode(),
            "given_keys": self.space.keys,
        }
        return [sweep | run.columns() | {"epochs_factor": run.epochs_factor} for run in self.runs]
