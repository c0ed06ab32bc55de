"""Parquet bytes, in the three layouts that the tables use. Every page carries a checksum."""

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

CHECKED_FORMAT = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(page_checksum_verification=True)
)
UNREADABLE = pa.ArrowException, OSError, ValueError  # what Arrow raises for a damaged file

MAX_BYTES_PER_VALUE = 200  # in a row group of one row, including metadata


def lean_parquet(table: pa.Table, row_group_size: int | None = None, gap: int = 0) -> bytes:
    """Serialize without the optional features, which slow the reading of many small files."""
    sink = pa.BufferOutputStream()
    lean = {"write_statistics": False, "use_dictionary": False, "store_schema": False}
    with pq.ParquetWriter(sink, table.schema, write_page_checksum=True, **lean) as writer:
        writer.write_table(table, row_group_size)
        sink.write(bytes(gap))
    return sink.getvalue().to_pybytes()


def fixed_size_parquet(table: pa.Table, max_rows: int) -> bytes:
    """Serialize a growing table so that the file's size and its rows' offsets never change.

    On S3, pandas fetches a file's size, footer and data in separate requests, and the file may be
    replaced in between. With this layout, an older size and footer are still valid for the newer
    file. pyarrow has no option for it. Padding the key-value metadata would push the footer past
    the 64 KiB that one request fetches, so we leave a gap before the footer.
    """
    size = (max_rows + 1) * table.num_columns * MAX_BYTES_PER_VALUE
    gap = size - len(lean_parquet(table, row_group_size=1))
    return lean_parquet(table, row_group_size=1, gap=gap)


def compact_parquet(table: pa.Table) -> bytes:
    """Serialize many runs' rows into as few bytes as is quick."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", compression_level=9, write_page_checksum=True)
    return sink.getvalue().to_pybytes()
