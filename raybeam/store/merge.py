"""Uniting results folders. Each run is taken whole from the folder in which it got furthest."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from raybeam.errors import InputError
from raybeam.store.encoders import copy_encoders
from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import Inventory
from raybeam.store.leases import delete_leftovers, hold_lease
from raybeam.store.models.inits import copy_inits
from raybeam.store.repair import repair, retire
from raybeam.store.schema import BY_PRECEDENCE, OWNER, RESULTS, RUN_TABLES, SETTLED, TABLES, widened
from raybeam.store.sharing import shareable
from raybeam.store.stops import delete_stops
from raybeam.store.tables.scan import PACK, SCHEMA_FILE, own_file
from raybeam.store.tables.table import concat, without_empty_columns

IS_SEARCH = pc.field("search").is_valid()


class Merged(NamedTuple):
    added: int  # finished and diverged runs that were taken from a source
    settled: int  # those that the folder now holds


def merge(
    sources: Sequence[str], out: str, notify: Callable[[str], None], *, models: bool = True
) -> Merged:
    """Add the sources' runs and sweeps to `out`. Without `models`, pack its tables instead."""
    theirs = [_Contents(ResultsFolder.open_existing(source)) for source in sources]
    folder = ResultsFolder.open(out)
    _check_columns([folder, *(contents.folder for contents in theirs)])
    for contents in theirs:
        for problem in contents.inventory.problems():
            notify(f"In {contents.folder.storage.location()}: {problem}")

    folder.create()
    repair(folder, notify)
    run_ids = {run_id for contents in theirs for run_id in contents.run_ids}
    if not models:  # packing moves the files of all runs, so nothing may be training
        asked = folder.read("sweeps")
        run_ids |= {*asked.sweep_id, *asked.run_id, *folder.read("runs").run_id}
    sweeps = [contents.inventory.rows("sweeps") for contents in theirs]
    searches = {i for rows in sweeps for i in rows.filter(IS_SEARCH)["sweep_id"].to_pylist()}
    with hold_lease(folder, run_ids | searches) as leased:
        ours = _Contents(leased)
        added = _copy(ours, theirs) if models else _pack(ours, theirs)
    delete_leftovers(folder.storage)
    folder.cache_tables()
    return Merged(len(added), len(ours.settled | added))


@dataclass(frozen=True, eq=False)
class _Contents:
    """What one folder has to offer. Runs whose rows are not whole are left out."""

    folder: ResultsFolder

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory.of(self.folder.storage, brief=False)

    @cached_property
    def rows(self) -> dict[str, dict[str, pa.Table]]:
        """By table and owner."""
        incomplete = self.inventory.incomplete
        return {
            table: {
                owner: rows for owner, rows in scan.by_owner().items() if owner not in incomplete
            }
            for table, scan in self.inventory.scans.items()
        }

    @cached_property
    def ended(self) -> dict[str, str]:
        """Each ended run's status."""
        return {run_id: rows["status"][0].as_py() for run_id, rows in self.rows["runs"].items()}

    @cached_property
    def settled(self) -> set[str]:
        return {run_id for run_id, status in self.ended.items() if status in SETTLED}

    @cached_property
    def with_result(self) -> set[str]:
        return {run_id for run_id, status in self.ended.items() if status in RESULTS}

    @cached_property
    def run_ids(self) -> set[str]:
        return {*self.ended, *self.rows["epochs"]}

    @cached_property
    def curves(self) -> dict[str, set[str]]:
        """The files by the start of their run's id, which ends a TensorBoard run's name."""
        curves = defaultdict(set)
        for name in self.folder.storage.walk("tensorboard"):
            curves[name.split("/")[1][-8:]].add(name)
        return curves

    def files(self, run_id: str) -> set[str]:
        """Return the names of a run's curves, and of its model or else its checkpoints."""
        kind = "models" if run_id in self.settled else "checkpoints"
        return {*self.curves[run_id[:8]], *self.folder.storage.walk(f"{kind}/{run_id}")}

    def progress(self, run_id: str, models: bool) -> tuple[int | str, ...]:
        """Say how far a run got here. A damaged model or checkpoint counts as none."""
        if run_id in self.settled:
            precedence = BY_PRECEDENCE.index(self.ended[run_id])
            if not (models and self.folder.has_whole_model(run_id)):
                return 1, precedence
            # The model's card has no hash of its code, of which a truncated copy is shorter.
            code = self.folder.storage.walk(f"models/{run_id}/code")
            return 1, precedence, sum(len(self.folder.storage.read(name) or b"") for name in code)
        epochs = len(self.rows["epochs"].get(run_id, ()))
        checkpoints = self.folder.checkpoints(run_id) if models else []
        resumes_at = next(filter(self.folder.read_checkpoint, checkpoints), "")
        return 0, epochs, run_id in self.with_result, run_id in self.ended, resumes_at


def _winners(ours: _Contents, theirs: Sequence[_Contents], models: bool) -> dict[str, _Contents]:
    """Return the runs that got further in a source than here, each with the first such source."""
    winners = {}
    for run_id in sorted({run_id for contents in theirs for run_id in contents.run_ids}):
        rivals = [one for one in (ours, *theirs) if run_id in one.run_ids]
        best = max(rivals, key=lambda one: one.progress(run_id, models) if rivals[1:] else ())
        if best is not ours:
            winners[run_id] = best
    return winners


def _sweeps(folders: Sequence[_Contents]) -> dict[str, pa.Table]:
    """Take each sweep from the first folder that has it. A search gains the others' samples."""
    sweeps: dict[str, pa.Table] = {}
    for one in folders:
        for key, rows in one.rows["sweeps"].items():
            known = sweeps.setdefault(key, rows)
            more = rows.filter(IS_SEARCH & ~pc.field("run_id").isin(known["run_id"].to_pylist()))
            sweeps[key] = pa.concat_tables([known, more])
    return sweeps


def _copy(ours: _Contents, theirs: Sequence[_Contents]) -> set[str]:
    """Write each winner as its training would have: the row in `runs/` last."""
    folder, winners = ours.folder, _winners(ours, theirs, models=True)
    for sweep_id, rows in _sweeps([ours, *theirs]).items():
        if len(rows) > len(ours.rows["sweeps"].get(sweep_id, ())):
            folder.table("sweeps").write_table(sweep_id, rows)
            folder.table("sweeps").withdraw_from_pack([sweep_id])

    for source in theirs:  # before the frozen models that need them
        copy_encoders(source.folder.storage, folder.storage)
        copy_inits(source.folder.storage, folder.storage)

    def lacks_only_the_model(run_id: str) -> bool:
        if run_id not in ours.settled:
            return False
        here, there = (shareable(one.rows["runs"][run_id]) for one in (ours, winners[run_id]))
        return without_empty_columns(here).to_pylist() == without_empty_columns(there).to_pylist()

    replaced = {run_id for run_id in winners if not lacks_only_the_model(run_id)}
    retire(folder, replaced)
    for run_id, source in winners.items():
        if copied := source.files(run_id):  # they replace those of the attempt that is overtaken
            folder.delete_checkpoints(run_id)
            for name in ours.curves[run_id[:8]] - copied:  # its name differs if the corpus's did
                folder.storage.delete(name)
        for name in sorted(copied):
            if (content := source.folder.storage.read(name)) is not None:
                folder.storage.write(name, content)
        for table in reversed(RUN_TABLES) if run_id in replaced else ():
            if run_id in source.rows[table]:
                folder.table(table).write_table(run_id, source.rows[table][run_id])
    return {run_id for run_id, source in winners.items() if run_id in source.settled}


def _pack(ours: _Contents, theirs: Sequence[_Contents]) -> set[str]:
    """Write each table's pack, fit to be shared, before deleting the files that it replaces."""
    folder, winners = ours.folder, _winners(ours, theirs, models=False)
    added = {run_id: source for run_id, source in winners.items() if run_id in source.with_result}
    runs = dict.fromkeys(ours.with_result, ours) | added
    folder.mark_as_packed()
    retire(folder, added)
    for name in "sweeps", *reversed(RUN_TABLES):
        if name == "sweeps":
            rows = _sweeps([ours, *theirs])
        else:
            rows = {run: one.rows[name][run] for run, one in runs.items() if run in one.rows[name]}
        table, scan = folder.table(name), ours.inventory.scans[name]
        files = folder.storage.list(name)
        packed = {owner: source.rows for owner, source in scan.sources.items() if source.is_pack}
        sizes = {owner: len(rows[owner]) for owner in rows}
        pack = concat([scan.rows.schema.empty_table(), *rows.values()]).combine_chunks()
        shared = shareable(pack)
        is_current = packed == sizes and files.keys() & {PACK, SCHEMA_FILE} == {PACK}
        if added or not is_current or shared is not pack:
            table.write_pack(shared.sort_by(OWNER[name]))
        for file in files.keys() & {SCHEMA_FILE, *map(own_file, rows)}:
            folder.storage.delete(table.path(file))
        table.delete_cache()
    for run_id in ours.ended.keys() - runs.keys():  # failed runs keep their own files
        if (shared := shareable(own := ours.rows["runs"][run_id])) is not own:
            folder.table("runs").write_table(run_id, shared)
    delete_stops(folder.storage)
    for run_id in folder.runs_with_checkpoints() & added.keys():
        folder.delete_checkpoints(run_id)
    return {run_id for run_id, source in added.items() if run_id in source.settled}


def _check_columns(folders: Sequence[ResultsFolder]) -> None:
    """Refuse tasks whose columns clash, and the tables of a release that has more columns."""
    for name, released in TABLES.items():
        schemas = [folder.table(name).declared() for folder in folders]
        kept = set(widened(name, schemas).names)
        for folder, schema in zip(folders, schemas, strict=True):
            if set(schema.names) > set(released.names) and (lost := set(schema.names) - kept):
                raise InputError(
                    f"{folder.storage.location(name)} has columns that this raybeam would lose: "
                    f"{', '.join(sorted(lost))}. Upgrade raybeam."
                )
