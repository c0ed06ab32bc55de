"""The runs that a command asks for, and which of them the results folder still lacks."""

import hashlib
import json
import os
import platform
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple, Self

from raybeam.config import Config, Run, UserFile, spell
from raybeam.errors import InputError, StorageError, printable_lines
from raybeam.spaces.space import MAX_RUNS, Space
from raybeam.store.encoders import find_encoder, keep_encoder
from raybeam.store.folder import ResultsFolder, read_search, write_search
from raybeam.store.inventory import Inventory
from raybeam.store.leases import Activity, LeaseError, delete_leftovers, hold_growing_lease
from raybeam.store.repair import repair, retire
from raybeam.store.schema import RESULTS, SETTLED, Row
from raybeam.store.stops import Stop, delete_stops
from raybeam.sweeps.defaults import Defaults, going_on, stored_sweep
from raybeam.sweeps.options import Placement
from raybeam.sweeps.sampling import Sampler
from raybeam.tasks.corpora import Data, Datasets, load_datasets, refuse_copies


class Leased(NamedTuple):
    folder: ResultsFolder  # to write to
    runs: list[Run]  # those that are missing
    draws: Iterator[list[Run]]  # further ones, from a search that needs results to choose them


@dataclass(frozen=True)
class Plan:
    space: Space
    datasets: Datasets
    folder: ResultsFolder
    runs: list[Run]  # one for each corpus and point; two presets can give the same run
    epochs_factors: list[int]  # one for each run
    command: str  # stored with the results, so that `raybeam status` can say how to resume
    needs_models: bool = False  # whether a run whose model is gone must be trained again
    sampler: Sampler | None = None  # of a search, whose `runs` grow as it draws
    resumed: list[str] | None = None  # a stored sweep's defaults, if they are not today's

    @classmethod
    def of(cls, space: Space, data: Data | list[Data], out: str, command: str = "") -> Self:
        """Check the results folder, the space and the data. Nothing is started or written."""
        folder = ResultsFolder.open(out)
        datasets = load_datasets(data if isinstance(data, list) else [data], space.tasks())
        for dataset in datasets.values():
            refuse_copies(dataset)
        stored = stored_sweep(space, datasets, folder)
        corpora = [Defaults(dataset, space, stored) for dataset in datasets.values()]
        space = going_on(space, stored)
        points = [(one.dataset, point) for one in corpora for point in one.points(space)]
        if (size := len(datasets) * space.size if space.search else len(points)) > MAX_RUNS:
            raise InputError(f"The sweep has {size:,} runs, and the limit is {MAX_RUNS:,}.")
        for encoder in filter(None, {point.config.encoder for _, point in points}):
            with suppress(InputError):  # runs that have finished need none
                find_encoder(folder.storage, encoder)
        kept = next((one.shared for one in corpora if one.departs(space)), None)
        resumed = None if kept is None else [f"{key}={spell(kept[key])}" for key in kept]
        if space.search:
            sampler = Sampler(space, space.search, corpora)
            sampler.load(folder)
            sampler.draw_at_random()
            plan = cls(space, datasets, folder, [], [], command, sampler=sampler, resumed=resumed)
            plan._take_samples()
            return plan
        runs = [space.run(p.config, d.name, d.fingerprint, len(datasets) > 1) for d, p in points]
        factors = [point.epochs_factor for _, point in points]
        return cls(space, datasets, folder, runs, factors, command, resumed=resumed)

    def results(self) -> list[Row]:
        """Return each run's keys, merged with its row in `runs/` if it has ended.

        One that has ended but is not whole has the status `missing`, and an `error` that says why.
        """
        inventory = Inventory.of(self.folder.storage, self._run_ids())
        stored = {row["run_id"]: row for row in inventory.rows("runs").to_pylist()}
        faults = dict(inventory.incomplete)
        for run_id, row in stored.items() if self.needs_models else ():
            if row["best_epoch"] and not self.folder.has_whole_model(run_id):
                faults[run_id] = f"its model in models/{run_id} is missing or damaged"
        stored |= {run_id: {"status": "missing", "error": why} for run_id, why in faults.items()}
        return [stored.get(run.id, {}) | run.columns() for run in self.runs]

    @property
    def prunes(self) -> bool:
        return self.space.search is not None and self.space.search.scheduler != "none"

    def check_placement(self, placement: Placement) -> None:
        if placement.stack and (self.prunes or self.undrawn()):
            raise InputError(
                "--stack must know its runs and their epochs in advance, "
                "so it works with neither Optuna nor a scheduler."
            )

    def is_done(self, result: Row) -> bool:
        """A pruned run is done only for a search with a scheduler. Any other plan continues it."""
        return result.get("status") in (RESULTS if self.prunes else SETTLED)

    def undrawn(self) -> list[Run]:
        """Return a stand-in for each run that the search has yet to choose."""
        return self.sampler.stand_ins() if self.sampler else []

    def user_files(self) -> set[UserFile]:
        return {file for run in self._possible_runs() for file in run.user_files()}

    def keep_encoders(self) -> None:
        """Copy the runs' encoders into the results folder, where every worker finds them."""
        for encoder in filter(None, {run.config.encoder for run in self._possible_runs()}):
            keep_encoder(self.folder.storage, encoder)

    def _possible_runs(self) -> list[Run]:
        """Return runs that have each file that any run may need, drawn yet or not."""
        return [*self.runs, *(self.sampler.span() if self.sampler else ())]

    def missing(self, results: list[Row] | None = None) -> list[Run]:
        """Return the distinct runs to train, longest first, so that few cores idle at the end.

        A scheduler favours the runs that come early, so a search keeps the order of drawing.
        """
        missing: dict[str, Run] = {}
        for run, result in zip(self.runs, results or self.results(), strict=True):
            if not self.is_done(result):
                missing.setdefault(run.id, run)
        if self.sampler:
            return list(missing.values())
        return sorted(missing.values(), key=self.work, reverse=True)

    def work(self, run: Run) -> float:
        """Roughly estimate a run's duration on its corpus. Only ratios are meaningful."""
        return work(run.config) * self._sizes[run.data_fingerprint]

    @cached_property
    def _sizes(self) -> dict[str, int]:
        if len(self.datasets) == 1:
            return dict.fromkeys(self.datasets, 1)
        return {key: int(d.splits["train"].lengths.sum()) for key, d in self.datasets.items()}

    def name_of(self, run: Run) -> str:
        """Name a run so that it differs from the others of this plan."""
        return f"{run.name} on {run.dataset}" if len(self.datasets) > 1 else run.name

    def repair(self, notify: Callable[[str], None]) -> list[Row]:
        """Repair any folder, say which runs must be trained again, and return `results()`."""
        if self.folder.exists():
            self.folder.cache_tables()
            repair(self.folder, notify)
        results = self.results()
        faults = {row["run_id"]: row["error"] for row in results if row.get("status") == "missing"}
        for run_id, fault in faults.items():
            notify(f"Run {run_id} is trained again, because {fault}.")
        return results

    def notices(self) -> Iterator[str]:
        """Say what was decided for the user, and whether a corpus has changed under its name."""
        if self.resumed is not None:
            yield (
                f"This folder holds {self.space.name} already, so it goes on with the defaults "
                f"that it began with: {' '.join(self.resumed)}. To start anew, name a recipe."
            )
        columns = ["sweep_id", "dataset", "data_fingerprint"]
        sweeps = self.folder.table("sweeps").scan(columns=columns).rows.to_pandas()
        for now, dataset in self.datasets.items():
            if share := dataset.reading.hold_out:
                yield f"{dataset.name} has no dev split, so {100 * share:g}% of train is held out."
            earlier = sweeps[sweeps.dataset == dataset.name].data_fingerprint.unique()
            if len(earlier) and now not in earlier:
                yield (
                    f"The data in {dataset.name} has changed: its fingerprint was "
                    f"{' or '.join(earlier)}, and is now {now}. Runs on the earlier data are kept, "
                    "but neither reused nor mixed in."
                )

    @contextmanager
    def lease(self, runs: Sequence[Run], activity: Callable[[], Activity]) -> Iterator[Leased]:
        """Lease the runs and record the plan."""
        self.folder.create()
        with hold_growing_lease(self.folder, self._lease_ids(runs), activity) as (folder, extend):
            self.record()
            self.keep_encoders()
            delete_stops(folder.storage, self._lease_ids(self.runs))
            leased = {run.id for run in runs}  # another process may just have trained some
            missing = [run for run in self.missing() if run.id in leased]
            retire(folder, [run.id for run in missing])
            with self.folder.keeping_tables_cached():
                yield Leased(folder, missing, self._draws(folder, extend))

    def _draws(
        self, folder: ResultsFolder, extend_lease: Callable[[Collection[str]], None]
    ) -> Iterator[list[Run]]:
        """Draw a sample whenever one is asked for, and yield its runs that are missing."""
        while self.sampler and any(series.left for series in self.sampler.series):
            known = self._run_ids()
            new = {r.id: r for r in self.sampler.draw_from_results(folder) if r.id not in known}
            self._take_samples()
            self.record()
            extend_lease(new)
            ended = folder.read_runs(new)
            missing = [run for run in new.values() if not self.is_done(ended.get(run.id, {}))]
            retire(folder, [run.id for run in missing])
            yield missing

    def _take_samples(self) -> None:
        drawn = list(self.sampler.drawn()) if self.sampler else []
        self.runs[:] = [run for run, _, _ in drawn]
        self.epochs_factors[:] = [series.grid.epochs_factor for _, series, _ in drawn]

    @contextmanager
    def recording_why_it_stops(self, runs: Sequence[Run]) -> Iterator[None]:
        """If an error or an interrupt ends the training of `runs`, leave a note for `status`."""
        try:
            yield
        except LeaseError:  # the runs are in other hands
            raise
        except (Exception, KeyboardInterrupt) as error:
            ids, storage = self._lease_ids(runs), self.folder.storage
            stop = Stop(run_ids=ids, host=platform.node(), pid=os.getpid(), reason=_reason(error))
            with suppress(InputError, StorageError):  # the error may be that nothing can be written
                if self.folder.exists():
                    self.record()
                    delete_stops(storage, self._lease_ids(self.runs))
                    storage.create()
                    stop.write(storage, storage.writer)
            raise

    def record(self) -> None:
        """Create the folder, and add this plan to `sweeps/` unless it is already there."""
        if self.sampler:
            self._record_search(self.sampler)
            return
        points = [(run.id, run.config.preset) for run in self.runs]
        asked = json.dumps([self.space.name, points, self.epochs_factors])
        sweep_id = hashlib.sha256(asked.encode()).hexdigest()[:16]
        if not self.folder.table("sweeps").scan([sweep_id], ["sweep_id"]).count(sweep_id):
            self.folder.create()
            self.folder.table("sweeps").write(sweep_id, self.sweep_rows(sweep_id))

    def _record_search(self, sampler: Sampler) -> None:
        """Runs that have ended stay in the search, even if it now asks for fewer samples."""
        stored = read_search(self.folder, sampler.sweep_id)
        pairs = zip(self.sweep_rows(sampler.sweep_id), sampler.columns(), strict=True)
        if not (rows := [row | columns for row, columns in pairs]):
            return
        kept = self.folder.read_runs({row["run_id"] for row in stored} - self._run_ids())
        rows += [row | {"search": rows[0]["search"]} for row in stored if row["run_id"] in kept]
        if [(r["run_id"], r["search"]) for r in rows] != [
            (r["run_id"], r["search"]) for r in stored
        ]:
            self.folder.create()
            write_search(self.folder, rows, stored)

    def sweep_rows(self, sweep_id: str) -> list[Row]:
        sweep = {
            "sweep_id": sweep_id,
            "sweep": self.space.name,
            "launched_at": datetime.now(UTC),
            "command": self.command.encode(errors="backslashreplace").decode(),
            "given_keys": self.space.keys,
        }
        return [
            sweep | run.columns() | {"epochs_factor": factor}
            for run, factor in zip(self.runs, self.epochs_factors, strict=True)
        ]

    def clean_up(self) -> None:
        """Delete the checkpoints, leases and unfinished writes that killed processes have left."""
        for run_id, row in self.folder.read_runs(self.folder.runs_with_checkpoints()).items():
            if row["status"] in SETTLED:
                self.folder.delete_checkpoints(run_id)
        delete_leftovers(self.folder.storage)
        delete_stops(self.folder.storage, self._lease_ids(self.runs))

    def _lease_ids(self, runs: Sequence[Run]) -> list[str]:
        return [*(run.id for run in runs), *([self.sampler.sweep_id] if self.sampler else [])]

    def _run_ids(self) -> set[str]:
        return {run.id for run in self.runs}


def _reason(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "was interrupted, by Ctrl-C or SIGTERM."
    kind = "" if isinstance(error, InputError | StorageError) else f"{type(error).__name__}: "
    return f"stopped with an error: {kind}{printable_lines(str(error))}"


def work(config: Config) -> float:
    """Roughly estimate a run's duration in arbitrary units. Only ratios are meaningful."""
    model = config.component("model").traits
    per_token = model.time_per_token + config.beam_size * model.time_per_hypothesis
    return config.epochs * per_token * (1 + 1 / config.batch_size)
