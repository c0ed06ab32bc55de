"""Parquet with a sentence a row, as on the Hugging Face Hub.

Messages give a row's number in place of a line's. Predictions are written as JSON Lines.
"""

import json
from collections.abc import Iterator, Mapping

from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import LineError, Passage
from raybeam.data.formats.records import ClassNames, as_json, read_records
from raybeam.errors import printable
from raybeam.text import Line


def read(file: InputFile) -> Iterator[Passage]:
    import pyarrow as pa  # only now, as it is slow to import
    import pyarrow.parquet as pq

    content = pa.BufferReader(file.stream.read())  # the footer is read first, and pipes cannot seek
    try:
        parquet = pq.ParquetFile(content)
        rows = (row for batch in parquet.iter_batches(1000) for row in batch.to_pylist())
        records = ((Line(n, as_json(row)), row) for n, row in enumerate(rows, start=1))
        yield from read_records(file, records, _class_names(parquet.schema_arrow.metadata or {}))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise LineError(1, f"not a whole Parquet file: {printable(str(error))}") from None


def recognise(file: InputFile) -> bool:
    return file.first_bytes.startswith(b"PAR1\x15")  # the magic number, and a page header's start


def _class_names(metadata: Mapping[bytes, bytes]) -> ClassNames:
    """The names of each list of `ClassLabel`, which the `datasets` library puts in the schema."""
    if b"huggingface" not in metadata:
        return {}
    try:
        features = json.loads(metadata[b"huggingface"]).get("info", {}).get("features") or {}
        items = {
            field: feature[0] if isinstance(feature, list) else feature.get("feature", {})
            for field, feature in features.items()
        }
        return {
            field: list(map(str, item["names"]))
            for field, item in items.items()
            if isinstance(item, dict) and isinstance(item.get("names"), list)
        }
    except (AttributeError, LookupError, ValueError):
        raise LineError(1, "the schema's `huggingface` metadata is damaged") from None


FORMAT = Format(read, recognise, suffixes=(".parquet", ".pq"), has_columns=True)
