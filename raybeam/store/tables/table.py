"""Writing and reading a table. Each run or sweep has its own file, so writers never share one.

Rewriting a file replaces its rows. Only `raybeam merge` puts many runs into one file, the pack.
To read thousands of files quickly, we keep a cache of their rows in `.digests/`.

pandas takes a table's columns from its schema file. We take them from all the files, so a schema
file that lacks a task's own metric hides nothing from us, and can be made again.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from raybeam.store.older import with_implied_keys
from raybeam.store.schema import (
    NEVER_NULL,
    OWNER,
    TABLES,
    TEXT,
    Row,
    added_columns,
    as_table,
    widened,
)
from raybeam.store.storage import Storage
from raybeam.store.tables.parquet import (
    CHECKED_FORMAT,
    UNREADABLE,
    compact_parquet,
    fixed_size_parquet,
    lean_parquet,
)
from raybeam.store.tables.scan import OWN_FILE, PACK, SCHEMA_FILE, STAMP, Scan, own_file

MIN_FILES_TO_CACHE = 100  # the cache is rewritten once this many files are missing from it
_NO_ROWS = {name: TABLES[name].append(pa.field(STAMP, TEXT)).empty_table() for name in TABLES}


class StoredTable:
    def __init__(self, storage: Storage, name: str) -> None:
        self.storage, self.name, self.schema = storage, name, TABLES[name]
        self._no_rows, self._cache = _NO_ROWS[name], f".digests/{name}"

    def path(self, file: str) -> str:
        return f"{self.name}/{file}"

    def declared(self) -> pa.Schema:
        """Return the columns that pandas would find."""
        with suppress(*UNREADABLE):
            for file in SCHEMA_FILE, PACK:
                if (content := self.storage.read(self.path(file))) is not None:
                    return pq.read_schema(pa.py_buffer(content))
        return pa.schema([])

    def declare(self, *schemas: pa.Schema) -> None:
        """Make sure that pandas finds the released columns, and those that these schemas add.

        Another writer may declare other columns at the same moment, and we may undo that. But it
        checks again after writing its rows, and we look at all rows after writing the schema file,
        so one of us notices.
        """
        while True:
            declared = self.declared()
            wanted = widened(self.name, [declared, *schemas])
            if set(wanted.names) <= set(declared.names):
                return
            unknown = [field for field in declared if field.name not in wanted.names]
            content = lean_parquet(pa.schema([*wanted, *unknown]).empty_table())
            self.storage.write(self.path(SCHEMA_FILE), content)
            others = {file: stamp for file, stamp in self._list()[0].items() if file != SCHEMA_FILE}
            schemas = wanted, self._read(others, [STAMP])[0].schema

    def write(self, owner: str, rows: Sequence[Row], grows_to: int | None = None) -> None:
        """Replace the file `OWNER.parquet`. Columns that a row omits are null.

        Pass `grows_to` if later writes will repeat these rows and add more, up to that number.
        """
        table = as_table(self.name, rows)
        if unknown := {c for row in rows for c in row if row[c] is not None} - {
            *table.column_names
        }:
            raise ValueError(f"{self.name} has no column {', '.join(sorted(unknown))}")
        self.write_table(owner, table, grows_to)

    def write_table(self, owner: str, rows: pa.Table, grows_to: int | None = None) -> None:
        if grows_to and self.storage.on_s3:
            content = fixed_size_parquet(rows, grows_to)
        else:  # each column slows reading, and a missing column reads as null
            content = lean_parquet(rows := without_empty_columns(rows))
        if added := added_columns(self.name, [rows.schema]):
            self.declare(rows.schema)
        self.storage.write(self.path(own_file(owner)), content)
        if added:
            self.declare(rows.schema)

    def write_pack(self, rows: pa.Table) -> None:
        self.storage.write(self.path(PACK), compact_parquet(rows))

    def withdraw_from_pack(self, owners: Collection[str]) -> None:
        """Set aside what the pack has of these owners, whether or not other files supersede it."""
        if owners:
            pack = self._read_files({PACK: ""})[0].drop_columns(STAMP)
            leaves = _is_in(pack[OWNER[self.name]], owners)
            if len(leaving := pack.filter(leaves)):
                self.set_aside(PACK, compact_parquet(leaving))
                self.write_pack(pack.filter(pc.invert(leaves)))

    def set_aside(self, file: str, content: bytes) -> str:
        """Store a file under `set-aside/` without replacing another, and return its location."""
        names = (f"set-aside/{self.name}/{f'{n}-' if n > 1 else ''}{file}" for n in count(1))
        name = next(name for name in names if self.storage.read(name) in (None, content))
        self.storage.write(name, content)
        return self.storage.location(name)

    def read(self, owners: Collection[str] | None = None) -> pa.Table:
        """Return the rows of all owners, or of these, each once. Damaged files are left out."""
        return self.scan(owners).rows

    def scan(
        self, owners: Collection[str] | None = None, columns: Sequence[str] | None = None
    ) -> Scan:
        """Read the table, or only what may concern `owners`, and note what is wrong with it.

        `columns` chooses among the released columns. Those that tasks have added always follow.
        """
        stamps, others = self._list(None if owners is None else set(owners))
        rows, unreadable = self._read(stamps, [*(columns or self.schema.names), STAMP])
        if owners is not None:  # a file that is named for one of them stays, as it may be wrong
            named = [stamp for file, stamp in stamps.items() if OWN_FILE.fullmatch(file)]
            wanted = pc.or_(_is_in(rows[OWNER[self.name]], owners), _is_in(rows[STAMP], named))
            rows = rows.filter(wanted)
        added = added_columns(self.name, [rows.schema]) if owners is None else {}
        undeclared = sorted(added.keys() - self.declared().names) if added else []
        rows = with_implied_keys(self.name, rows)
        return Scan.of(self.name, rows, stamps, [*others, *unreadable], undeclared)

    def refresh_cache(self) -> None:
        stamps = {file: stamp for file, stamp in self._list()[0].items() if file != PACK}
        if len(stamps) < MIN_FILES_TO_CACHE:
            return
        cached = self._read_cache([STAMP])[STAMP].unique().to_pylist()
        if len(set(stamps.values()) - {*cached, stamps.get(SCHEMA_FILE)}) >= MIN_FILES_TO_CACHE:
            rows, _ = self._read(stamps, self._no_rows.column_names)
            self.storage.create()
            self.storage.write(self._cache, lean_parquet(rows.combine_chunks()))

    def delete_cache(self) -> None:
        self.storage.delete(self._cache)

    def _list(self, owners: Collection[str] | None = None) -> tuple[dict[str, str], list[str]]:
        """Return the stamps of the Parquet files, and the other names that pandas would read."""
        stamps, others = {}, []
        for name, entry in self.storage.list(self.name).items():
            if name.startswith((".", "_")):  # as pandas does
                continue
            if name == SCHEMA_FILE and owners is not None:
                continue
            if not (entry.is_file and ".parquet" in name):
                others.append(name)
            elif owners is None or not (own := OWN_FILE.fullmatch(name)) or own[1] in owners:
                stamps[name] = f"{name} {entry.size} {entry.mtime_ns}"
        return stamps, others

    def _read(self, stamps: Mapping[str, str], columns: list[str]) -> tuple[pa.Table, list[str]]:
        """Return the rows of these files, from the cache where it has them, and the unreadable."""
        parts = []
        if len(stamps) >= MIN_FILES_TO_CACHE:
            known = self._read_cache(columns)
            parts.append(known.filter(_is_in(known[STAMP], stamps.values())))
        cached = {stamp for part in parts for stamp in part[STAMP].unique().to_pylist()}
        fresh, unreadable = self._read_files({f: s for f, s in stamps.items() if s not in cached})
        added = added_columns(self.name, (part.schema for part in (*parts, fresh)))
        return concat([*parts, fresh]).select([*columns, *added]), unreadable

    def _read_cache(self, columns: list[str]) -> pa.Table:
        with suppress(*UNREADABLE):  # a missing or damaged cache only costs time
            cache = self._load(self._fragments([self._cache]), columns)
            if not cache[STAMP].null_count:
                return cache
        return self._no_rows

    def _read_files(self, stamps: Mapping[str, str]) -> tuple[pa.Table, list[str]]:
        """Return the rows of the readable files, and the names of the others.

        Arrow reads many files at once, but its errors name no file and do not tell damage from an
        unreachable disk. So we halve a batch that fails, and fetch a single file ourselves.
        """
        if not stamps:
            return self._no_rows, []
        with suppress(*UNREADABLE):
            return self._stamped(self._fragments([*map(self.path, stamps)]), stamps), []
        if (middle := len(items := list(stamps.items())) // 2) > 0:
            first, bad = self._read_files(dict(items[:middle]))
            second, more = self._read_files(dict(items[middle:]))
            return concat([first, second]), bad + more
        if (content := self.storage.read(self.path(*stamps))) is None:  # deleted since the listing
            return self._no_rows, []
        with suppress(*UNREADABLE):
            return self._stamped([CHECKED_FORMAT.make_fragment(pa.py_buffer(content))], stamps), []
        return self._no_rows, [*stamps]

    def _stamped(self, files: list[ds.Fragment], stamps: Mapping[str, str]) -> pa.Table:
        """Read files, and catch the damage that no checksum covers, such as to a footer."""
        rows = self._load(files, [*self.schema.names, "__fragment_index"])
        rows.validate(full=True)
        if any(rows[column].null_count for column in NEVER_NULL[self.name]):
            raise ValueError("a column is missing")
        origins = pa.array(stamps.values()).take(rows["__fragment_index"])
        return rows.drop_columns("__fragment_index").append_column(STAMP, origins)

    def _load(self, files: list[ds.Fragment], columns: list[str]) -> pa.Table:
        """Arrow keeps the footers that it reads, so only added columns cost a second pass."""
        schema = self._no_rows.schema
        rows = ds.FileSystemDataset(files, schema, CHECKED_FORMAT).to_table(columns)
        if added := added_columns(self.name, (file.physical_schema for file in files)):
            schema = pa.schema([*schema, *added.items()])
            rows = ds.FileSystemDataset(files, schema, CHECKED_FORMAT).to_table([*columns, *added])
        return rows

    def _fragments(self, names: Sequence[str]) -> list[ds.Fragment]:
        storage = self.storage
        return [CHECKED_FORMAT.make_fragment(storage.path(n), storage.filesystem) for n in names]


def concat(parts: Sequence[pa.Table]) -> pa.Table:
    """Unite rows. They are null in the columns that only other parts have."""
    alike = all(part.schema == parts[0].schema for part in parts)  # which is much quicker
    return pa.concat_tables(parts, promote_options="none" if alike else "default")


def without_empty_columns(rows: pa.Table) -> pa.Table:
    return rows.drop_columns([c for c in rows.column_names if rows[c].null_count == len(rows)])


def _is_in(column: pa.ChunkedArray, values: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(values, TEXT))
