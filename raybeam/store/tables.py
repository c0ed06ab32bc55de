"""The Parquet tables. Each is a directory with one file per run, so writers never share a file.

Rewriting a run's file replaces its rows. Only `raybeam merge` puts many runs into one file, the
pack. To read thousands of files quickly, we keep a cache of their rows in `.digests/`.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from raybeam.store.parquet import (
    CHECKED_FORMAT,
    UNREADABLE,
    compact_parquet,
    fixed_size_parquet,
    lean_parquet,
)
from raybeam.store.scan import OWN_FILE, PACK, SCHEMA_FILE, STAMP, Scan, own_file
from raybeam.store.schema import KEY_DEFAULTS, NEVER_NULL, OWNER, TABLES, Row
from raybeam.store.storage import Storage

MIN_FILES_TO_CACHE = 100  # the cache is rewritten once this many files are missing from it


class StoredTable:
    def __init__(self, storage: Storage, name: str) -> None:
        self.storage, self.name, self.schema = storage, name, TABLES[name]
        self._stamped_schema = self.schema.append(pa.field(STAMP, pa.string()))
        self._cache = f".digests/{name}"

    def create(self) -> None:
        """Create the table, or add the columns that a newer release has introduced."""
        if set(self.schema.names) - self.stored_columns():
            self.storage.write(self.path(SCHEMA_FILE), lean_parquet(self.schema.empty_table()))

    def stored_columns(self) -> set[str]:
        """Return the columns that pandas would find."""
        for file in SCHEMA_FILE, PACK:
            if (content := self.storage.read(self.path(file))) is not None:
                with suppress(*UNREADABLE):
                    return set(pq.read_schema(pa.py_buffer(content)).names)
                break
        return set()

    def path(self, file: str) -> str:
        return f"{self.name}/{file}"

    def write(self, owner: str, rows: Sequence[Row], grows_to: int | None = None) -> None:
        """Replace the file `OWNER.parquet`. Columns that a row omits are null.

        Pass `grows_to` if later writes will repeat these rows and add more, up to that number.
        """
        if unknown := {column for row in rows for column in row} - set(self.schema.names):
            raise ValueError(f"{self.name} has no column {', '.join(sorted(unknown))}")
        table = pa.Table.from_pylist(rows, self.schema)
        if grows_to and self.storage.on_s3:
            self.storage.write(self.path(own_file(owner)), fixed_size_parquet(table, grows_to))
        else:
            self.write_table(owner, table)

    def write_table(self, owner: str, rows: pa.Table) -> None:
        # Each column slows reading, and a missing column reads as null.
        empty = [name for name in rows.column_names if rows[name].null_count == len(rows)]
        self.storage.write(self.path(own_file(owner)), lean_parquet(rows.drop_columns(empty)))

    def write_pack(self, rows: pa.Table) -> None:
        self.storage.write(self.path(PACK), compact_parquet(rows))

    def read_pack(self) -> pa.Table:
        """Return the pack's rows, whether or not other files supersede them."""
        return self._read_files({PACK: ""})[0].drop_columns(STAMP)

    def read(self, owners: Collection[str] | None = None) -> pa.Table:
        """Return the rows of all owners, or of these, each once. Damaged files are left out."""
        return self.scan(owners).rows

    def scan(
        self, owners: Collection[str] | None = None, columns: Sequence[str] | None = None
    ) -> Scan:
        """Read the table, or only what may concern `owners`, and note what is wrong with it."""
        stamps, others = self._list(None if owners is None else set(owners))
        columns = [*(columns or self.schema.names), STAMP]
        rows, unreadable = self._read(stamps, columns)
        if owners is not None:  # a file that is named for one of them stays, as it may be wrong
            named = [stamp for file, stamp in stamps.items() if OWN_FILE.fullmatch(file)]
            wanted = pc.or_(_is_in(rows[OWNER[self.name]], owners), _is_in(rows[STAMP], named))
            rows = rows.filter(wanted)
        for key in KEY_DEFAULTS.keys() & columns:
            filled = rows[key].fill_null(KEY_DEFAULTS[key])
            rows = rows.set_column(columns.index(key), key, filled)
        return Scan.of(self.name, rows, stamps, [*others, *unreadable])

    def refresh_cache(self) -> None:
        stamps = {file: stamp for file, stamp in self._list()[0].items() if file != PACK}
        if len(stamps) < MIN_FILES_TO_CACHE:
            return
        cached = self._read_cache([STAMP])[STAMP].unique().to_pylist()
        if len(set(stamps.values()) - {*cached, stamps.get(SCHEMA_FILE)}) >= MIN_FILES_TO_CACHE:
            rows, _ = self._read(stamps, self._stamped_schema.names)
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
        if len(stamps) < MIN_FILES_TO_CACHE:
            rows, unreadable = self._read_files(stamps)
            return rows.select(columns), unreadable
        known = self._read_cache(columns)
        known = known.filter(_is_in(known[STAMP], stamps.values()))
        cached = set(known[STAMP].unique().to_pylist())
        fresh, unreadable = self._read_files({f: s for f, s in stamps.items() if s not in cached})
        return pa.concat_tables([known, fresh.select(columns)]), unreadable

    def _read_cache(self, columns: list[str]) -> pa.Table:
        with suppress(*UNREADABLE):  # a missing or damaged cache only costs time
            cache = self._dataset([self._cache], self._stamped_schema).to_table(columns)
            if not cache[STAMP].null_count:
                return cache
        return self._stamped_schema.empty_table().select(columns)

    def _read_files(self, stamps: Mapping[str, str]) -> tuple[pa.Table, list[str]]:
        """Return the rows of the readable files, and the names of the others.

        Arrow reads many files at once, but its errors name no file and do not tell damage from an
        unreachable disk. So we halve a batch that fails, and fetch a single file ourselves.
        """
        if not stamps:
            return self._stamped_schema.empty_table(), []
        with suppress(*UNREADABLE):
            files = self._dataset(list(map(self.path, stamps)), self.schema)
            rows = self._checked(files.to_table([*self.schema.names, "__filename"]))
            paths = pa.array(files.files, pa.string())
            stamp = pa.array(stamps.values()).take(pc.index_in(rows["__filename"], paths))
            return rows.drop_columns("__filename").append_column(STAMP, stamp), []
        if len(items := list(stamps.items())) == 1:
            return self._read_file(*items[0])
        middle = len(items) // 2
        (first, bad), (second, more) = (
            self._read_files(dict(half)) for half in (items[:middle], items[middle:])
        )
        return pa.concat_tables([first, second]), bad + more

    def _read_file(self, file: str, stamp: str) -> tuple[pa.Table, list[str]]:
        if (content := self.storage.read(self.path(file))) is None:  # deleted since it was listed
            return self._stamped_schema.empty_table(), []
        with suppress(*UNREADABLE):
            fragment = CHECKED_FORMAT.make_fragment(pa.py_buffer(content))
            rows = self._checked(fragment.to_table(schema=self.schema))
            return rows.append_column(STAMP, pa.array([stamp] * len(rows), pa.string())), []
        return self._stamped_schema.empty_table(), [file]

    def _dataset(self, names: Sequence[str], schema: pa.Schema) -> ds.Dataset:
        paths = [self.storage.path(name) for name in names]
        filesystem = self.storage.filesystem
        return ds.FileSystemDataset.from_paths(paths, schema, CHECKED_FORMAT, filesystem)

    def _checked(self, rows: pa.Table) -> pa.Table:
        """Catch damage that no checksum covers: to a footer, or to a file that has none."""
        rows.validate(full=True)
        if any(rows[column].null_count for column in NEVER_NULL[self.name]):
            raise ValueError("a column is missing")
        return rows


def _is_in(column: pa.ChunkedArray, values: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(values, pa.string()))
