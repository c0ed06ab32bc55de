"""The Parquet tables. Each is a directory with one file per run, so writers never share a file.

Rewriting a run's file replaces its rows. Files are never merged, because pandas could then read
a row twice. To read thousands of files quickly, we keep a cache of their rows in `.digests/`.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from raybeam.errors import InputError
from raybeam.store.schema import KEY_DEFAULTS, TABLES, Row
from raybeam.store.storage import Storage

SCHEMA_FILE = "0-schema.parquet"
"""An empty file that sorts first. pandas takes the table's columns from it."""

STAMP = "stamp"  # the cache's extra column: the name, size and time of a row's file
MIN_FILES_TO_CACHE = 100  # the cache is rewritten once this many files are missing from it
MAX_BYTES_PER_VALUE = 200  # in a row group of one row, including metadata


class StoredTable:
    def __init__(self, storage: Storage, name: str) -> None:
        self.storage, self.name, self.schema = storage, name, TABLES[name]

    def create(self) -> None:
        """Create the table, or add the columns that a newer release has introduced."""
        stored = self.storage.read(f"{self.name}/{SCHEMA_FILE}")
        if not stored or set(self.schema.names) - set(pq.read_schema(pa.py_buffer(stored)).names):
            self.storage.write(f"{self.name}/{SCHEMA_FILE}", _parquet(self.schema.empty_table()))

    def has(self, stem: str) -> bool:
        return f"{stem}.parquet" in self.storage.list(self.name)

    def write(self, stem: str, rows: Sequence[Row], grows_to: int | None = None) -> None:
        """Replace the file `STEM.parquet`. Columns that a row omits are null.

        Pass `grows_to` if later writes will repeat these rows and add more, up to that number.
        """
        if unknown := {column for row in rows for column in row} - set(self.schema.names):
            raise ValueError(f"{self.name} has no column {', '.join(sorted(unknown))}")
        table = pa.Table.from_pylist(rows, self.schema)
        if grows_to and self.storage.on_s3:
            content = fixed_size_parquet(table, grows_to)
        else:  # each column slows reading, and a missing column reads as null
            empty = [name for name in self.schema.names if table[name].null_count == len(rows)]
            content = _parquet(table.drop_columns(empty))
        self.storage.write(f"{self.name}/{stem}.parquet", content)

    def read(self, stems: Collection[str] | None = None, cache: bool = False) -> pa.Table:
        """Read all files, or those with the given stems. `cache` speeds up the next read."""
        stamps = {
            file.path: f"{name} {file.size} {file.mtime_ns}"
            for name, file in sorted(self.storage.list(self.name).items())
            if file.is_file and not name.startswith((".", "_"))  # as pandas does
            if stems is None or name.removesuffix(".parquet") in stems
        }
        known = self._read_cache()
        known = known.filter(pc.is_in(known[STAMP], pa.array(stamps.values(), pa.string())))
        cached = set(known[STAMP].unique().to_pylist())
        fresh = {path: stamp for path, stamp in stamps.items() if stamp not in cached}
        table = pa.concat_tables([known, self._read_files(fresh)]).combine_chunks().sort_by(STAMP)
        if cache and len(fresh) >= MIN_FILES_TO_CACHE:
            self.storage.write(f".digests/{self.name}", _parquet(table))
        for key in KEY_DEFAULTS.keys() & self.schema.names:
            filled = table[key].fill_null(KEY_DEFAULTS[key])
            table = table.set_column(self.schema.get_field_index(key), key, filled)
        return table.drop_columns(STAMP)

    def _read_cache(self) -> pa.Table:
        schema = self.schema.append(pa.field(STAMP, pa.string()))
        with suppress(pa.ArrowInvalid, OSError):  # a missing or damaged cache only costs time
            content = self.storage.read(f".digests/{self.name}")
            return pq.read_table(pa.py_buffer(content or b""), schema=schema)
        return schema.empty_table()

    def _read_files(self, stamps: dict[str, str]) -> pa.Table:
        files = ds.FileSystemDataset.from_paths(
            list(stamps), self.schema, ds.ParquetFileFormat(), self.storage.filesystem
        )
        columns = [*self.schema.names, "__filename"]
        try:
            table = self.storage.retry("read", self.name, lambda: files.to_table(columns))
        except pa.ArrowInvalid as error:
            problem = f"{self.storage.location(self.name)} cannot be read: {error}"
            raise InputError(f"{problem} Delete that file, and run the sweep again.") from None
        stamp = pa.array([stamps[path] for path in table["__filename"].to_pylist()], pa.string())
        return table.drop_columns("__filename").append_column(STAMP, stamp)


def fixed_size_parquet(table: pa.Table, max_rows: int) -> bytes:
    """Serialize a growing table so that the file's size and its rows' offsets never change.

    On S3, pandas fetches a file's size, footer and data in separate requests, and the file may be
    replaced in between. With this layout, an older size and footer are still valid for the newer
    file. pyarrow has no option for it. Padding the key-value metadata would push the footer past
    the 64 KiB that one request fetches, so we leave a gap before the footer.
    """
    size = (max_rows + 1) * table.num_columns * MAX_BYTES_PER_VALUE
    return _parquet(table, row_group_size=1, gap=size - len(_parquet(table, row_group_size=1)))


def _parquet(table: pa.Table, row_group_size: int | None = None, gap: int = 0) -> bytes:
    """Serialize without the optional features, which slow the reading of many small files."""
    sink = pa.BufferOutputStream()
    lean = {"write_statistics": False, "use_dictionary": False, "store_schema": False}
    with pq.ParquetWriter(sink, table.schema, **lean) as writer:
        writer.write_table(table, row_group_size)
        sink.write(bytes(gap))
    return sink.getvalue().to_pybytes()
