"""Putting a folder's tables in order, so that pandas too sees each run once.

Nothing is deleted: whatever leaves a table is first stored under `set-aside/`.
"""

from collections.abc import Callable, Collection

from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import Inventory
from raybeam.store.leases import LeaseError, hold_lease
from raybeam.store.schema import RUN_TABLES
from raybeam.store.tables.scan import Scan, own_file
from raybeam.store.tables.table import StoredTable


def repair(folder: ResultsFolder, notify: Callable[[str], None]) -> None:
    """Set damaged and copied files aside. A copy that got furthest becomes the original."""
    found = Inventory.of(folder.storage)
    for text in found.foreign_files():
        notify(text)
    if not (scans := {name: scan for name, scan in found.scans.items() if scan.needs_repair}):
        return
    folder.storage.create()
    try:
        with hold_lease(folder, set().union(*map(_owners, scans.values()))) as leased:
            for name, scan in scans.items():
                _repair_table(leased.table(name), scan, notify)
    except LeaseError:
        notify("The folder needs repair, but another process is using it. See raybeam status.")


def retire(folder: ResultsFolder, run_ids: Collection[str]) -> None:
    """Set aside the results of leased runs that are about to be trained or stored anew.

    The row in `runs/` goes first, so a run is never taken for finished with another attempt's rows.
    Failed and pruned runs stay, as they go on from their checkpoints.
    """
    rows = folder.table("runs").scan(run_ids, ["run_id", "status"]).rows.to_pylist()
    ended = [row["run_id"] for row in rows if row["status"] not in ("failed", "pruned")]
    for table in map(folder.table, RUN_TABLES):
        table.withdraw_from_pack(run_ids)
        for file in map(own_file, ended):
            if (content := table.storage.read(table.path(file))) is not None:
                table.set_aside(file, content)
                table.storage.delete(table.path(file))


def _owners(scan: Scan) -> set[str]:
    """Return the runs whose files a repair would touch."""
    damaged = {file.removesuffix(".parquet") for file in scan.damaged}
    return damaged.union(scan.superseded, *scan.copies.values())


def _repair_table(table: StoredTable, seen: Scan, notify: Callable[[str], None]) -> None:
    """Repair what was `seen` before the lease began, if it is still wrong."""
    storage, scan = table.storage, table.scan()
    wrong = {*seen.damaged, *seen.copies} & {*scan.damaged, *scan.copies}
    for file in sorted(wrong):
        kept = table.set_aside(file, storage.read(table.path(file)) or b"")
        fault = "damaged" if file in scan.damaged else "a copy"
        notify(f"{storage.location(table.path(file))} was {fault}, and is now {kept}.")
    restored = {owner for owner, source in scan.sources.items() if source.file in wrong}
    for owner, rows in scan.by_owner().items():
        if owner in restored:
            table.write_table(owner, rows)
    for file in wrong - set(map(own_file, restored)):
        storage.delete(table.path(file))
    table.withdraw_from_pack(seen.superseded & scan.superseded)
    table.declare(scan.rows.schema)
