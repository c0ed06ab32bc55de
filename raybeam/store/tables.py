"""A table is a directory of Parquet files, one a run, so writers never share a file.

Writing a run's file twice leaves one copy of its rows. The files are never merged, since pandas
could then meet a row twice. Instead a digest, outside the table, holds a copy of many of them.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from raybeam.errors import InputError
from raybeam.store.schema import BEFORE_A_KEY, TABLES, Row
from raybeam.store.storage import Storage

SCHEMA_FILE = "0-schema.parquet"
"""Holds no rows and sorts first, so that pandas finds the columns even of an empty table."""

STAMP = "stamp"  # the digest's own column: which version of which file a row came from
DIGEST_AFTER = 100  # files that the digest lacks
MOST_BYTES_PER_VALUE = 200  # in a row group of its own, with its metadata


class StoredTable:
    def __init__(self, storage: Storage, name: str) -> None:
        self.storage, self.name, self.schema = storage, name, TABLES[name]

    def create(self) -> None:
        """Also gives the table the columns that were added since it was made."""
        stored = self.storage.read(f"{self.name}/{SCHEMA_FILE}")
        if not stored or set(self.schema.names) - set(pq.read_schema(pa.py_buffer(stored)).names):
            self.storage.write(f"{self.name}/{SCHEMA_FILE}", _parquet(self.schema.empty_table()))

    def has(self, key: str) -> bool:
        return f"{key}.parquet" in self.storage.list(self.name)

    def write(self, key: str, rows: Sequence[Row], grows_to: int | None = None) -> None:
        """Replace the rows stored under `key`. A column that a row lacks is null.

        With `grows_to`, later writes will add to these rows, up to that many.
        """
        if unknown := {column for row in rows for column in row} - set(self.schema.names):
            raise ValueError(f"{self.name} has no column {', '.join(sorted(unknown))}")
        table = pa.Table.from_pylist(rows, self.schema)
        if grows_to and self.storage.on_s3:
            content = _steady(table, grows_to)
        else:  # readers pay for each column of each file, and take a missing one as null
            empty = [name for name in self.schema.names if table[name].null_count == len(rows)]
            content = _parquet(table.drop_columns(empty))
        self.storage.write(f"{self.name}/{key}.parquet", content)

    def read(self, keys: Collection[str] | None = None, digest: bool = False) -> pa.Table:
        """All rows, or those stored under `keys`. With `digest`, make the next reading quick."""
        stamps = {
            file.path: f"{name} {file.size} {file.mtime_ns}"
            for name, file in sorted(self.storage.list(self.name).items())
            if file.is_file and not name.startswith((".", "_"))  # as pandas does
            if keys is None or name.removesuffix(".parquet") in keys
        }
        known = self._digest()
        known = known.filter(pc.is_in(known[STAMP], pa.array(stamps.values(), pa.string())))
        digested = set(known[STAMP].unique().to_pylist())
        fresh = {path: stamp for path, stamp in stamps.items() if stamp not in digested}
        table = pa.concat_tables([known, self._files(fresh)]).combine_chunks().sort_by(STAMP)
        if digest and len(fresh) >= DIGEST_AFTER:
            self.storage.write(f".digests/{self.name}", _parquet(table))
        for key in BEFORE_A_KEY.keys() & self.schema.names:
            filled = table[key].fill_null(BEFORE_A_KEY[key])
            table = table.set_column(self.schema.get_field_index(key), key, filled)
        return table.drop_columns(STAMP)

    def _digest(self) -> pa.Table:
        schema = self.schema.append(pa.field(STAMP, pa.string()))
        with suppress(pa.ArrowInvalid, OSError):  # the files themselves have it all
            content = self.storage.read(f".digests/{self.name}")
            return pq.read_table(pa.py_buffer(content or b""), schema=schema)
        return schema.empty_table()

    def _files(self, stamps: dict[str, str]) -> pa.Table:
        files = ds.FileSystemDataset.from_paths(
            list(stamps), self.schema, ds.ParquetFileFormat(), self.storage.filesystem
        )
        columns = [*self.schema.names, "__filename"]
        try:
            table = self.storage.patiently("read", self.name, lambda: files.to_table(columns))
        except pa.ArrowInvalid as error:
            problem = f"{self.storage.location(self.name)} cannot be read: {error}"
            raise InputError(f"{problem} Delete that file, and run the sweep again.") from None
        stamp = pa.array([stamps[path] for path in table["__filename"].to_pylist()], pa.string())
        return table.drop_columns("__filename").append_column(STAMP, stamp)


def _parquet(table: pa.Table, rows_per_group: int | None = None) -> bytes:
    """Without what would only slow the reading of thousands of small files."""
    sink = pa.BufferOutputStream()
    lean = {"write_statistics": False, "use_dictionary": False, "store_schema": False}
    pq.write_table(table, sink, rows_per_group, **lean)
    return sink.getvalue().to_pybytes()


def _steady(table: pa.Table, rows: int) -> bytes:
    """A file that keeps its size, and the place of each row, while it grows to so many rows.

    From S3, pandas gets a file's size, its footer and its data in three requests, between which
    the file may be replaced.
    """
    content = _parquet(table, rows_per_group=1)
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    size = (rows + 1) * table.num_columns * MOST_BYTES_PER_VALUE
    return content[:footer] + bytes(size - len(content)) + content[footer:]
