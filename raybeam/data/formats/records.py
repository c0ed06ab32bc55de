"""Records with named fields: JSON Lines, a JSON array, and Parquet.

Predictions are written as one more field, and those for Parquet as JSON Lines.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from raybeam.data.formats.passages import LineError
from raybeam.data.formats.tables import InputFile, Row, Table
from raybeam.data.reading import Column
from raybeam.errors import printable
from raybeam.text import Line

ClassNames = Mapping[Column, Sequence[str]]  # for each field of integers, what they stand for
SHAPE = 'as in {"tokens": ["Dogs", "bark"], "tags": ["NOUN", "VERB"]}'
PUNCTUATION = re.compile(r"[ \t\n]*[\[,]?[ \t\n]*")  # what comes before an array's element


def format_of(file: InputFile) -> str | None:
    """An indented object and a stray first line count as `json`, so that its error names them."""
    if file.suffix in (".parquet", ".pq") or file.stream.peek(5).startswith(b"PAR1\x15"):
        return "parquet"
    start = "\n".join(line[:100] for line in file.sample[:10])
    if file.suffix in (".json", ".jsonl", ".ndjson"):
        is_whole = re.match(r"\s*(\{ *\n|(//.*\n|```.*\n)?\s*\[\s*[\[\]{])", start)
        return "json" if is_whole else "jsonl"
    if re.match(r'\s*\[\s*\{\s*"[^"\t]*"\s*:', start):
        return "json"
    return "jsonl" if file.most_lines(re.compile(r'\s*\{\s*"[^"\t]*"\s*:').match) else None


def read_lines(file: InputFile) -> Table:
    def parse(line: Line) -> Any:
        with _json_errors(line.number, " Each line must hold one whole sentence."):
            return json.loads(line.text)

    return table_of("jsonl", ((line, parse(line)) for line in file.lines() if not line.is_blank))


def read_array(file: InputFile) -> Table:
    text = "\n".join(line.text for line in file.lines())
    with _json_errors(first_line=1):
        array = json.loads(text)
    if not isinstance(array, list):
        raise LineError(1, f"expected an array with an object for each sentence, {SHAPE}")

    def elements() -> Iterator[tuple[Line, Any]]:
        decoder, number, counted, end = json.JSONDecoder(), 1, 0, 0
        for n, element in enumerate(array, start=1):
            start = match.end() if (match := PUNCTUATION.match(text, end)) else end
            number, counted = number + text.count("\n", counted, start), start
            end = decoder.raw_decode(text, start)[1]
            yield Line(number, as_json(element) + "," * (n < len(array))), element

    table = table_of("json", elements())
    opening, closing = (Row(Line(1, bracket), (), "break") for bracket in "[]")
    table.rows = chain([opening], table.rows, [closing])
    return table


def read_parquet(file: InputFile) -> Table:
    """Messages give a row's number in place of a line's."""
    import pyarrow as pa  # only now, as it is slow to import
    import pyarrow.parquet as pq

    content = pa.BufferReader(file.stream.read())  # the footer is read first, and pipes cannot seek
    try:
        whole = pq.ParquetFile(content).read()
        whole.validate(full=True)
        classes = _class_names(whole.schema.metadata or {})
    except (pa.ArrowException, OSError, ValueError) as error:
        raise LineError(1, f"not a whole Parquet file: {printable(str(error))}") from None
    rows = enumerate((row for batch in whole.to_batches(1000) for row in batch.to_pylist()), 1)
    return table_of("parquet", ((Line(n, as_json(row)), row) for n, row in rows), classes)


def table_of(
    name: str, records: Iterable[tuple[Line, Any]], classes: ClassNames | None = None
) -> Table:
    """The columns are the first record's fields, and those of an object such as `translation`."""
    names: list[Column] = []

    def rows() -> Iterator[Row]:
        for line, record in records:
            if not (record and isinstance(record, dict)):
                raise LineError(line, f"expected one JSON object for each sentence, {SHAPE}")
            fields = {k: v for k, v in record.items() if not isinstance(v, dict)}
            for inner in (value for value in record.values() if isinstance(value, dict)):
                fields |= {k: v for k, v in inner.items() if k not in fields}
            if "0" in fields and not names:
                raise LineError(line, 'this is a table by columns; save it with orient="records"')
            if not names:
                names.extend(fields or record)
            if "postags" in fields and "postags" not in names:
                raise LineError(line, 'this sentence has "postags", but the first has none')
            values = map(fields.get, names)
            yield Row(line, [v if isinstance(v, list | None) else str(v) for v in values])

    return Table(name, names, rows(), _write, classes or {})


def as_json(record: Any) -> str:
    """Values that JSON lacks, such as Parquet's dates, are written as strings."""
    return json.dumps(record, ensure_ascii=False, default=str)


def _write(row: Row, predicted: Any) -> str:
    record = row.line.text.removesuffix(",")  # an array's elements have one
    return as_json(json.loads(record) | {"predicted": predicted}) + row.line.text[len(record) :]


@contextmanager
def _json_errors(first_line: int, advice: str = "") -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        problem = f"not valid JSON at column {error.colno}, near {found!r}: {error.msg}.{advice}"
        raise LineError(first_line + error.lineno - 1, problem) from None
    except RecursionError:
        raise LineError(first_line, "the JSON is nested too deeply to be a sentence") from None
    except ValueError:
        raise LineError(first_line, "the JSON holds a number with too many digits") from None


def _class_names(metadata: Mapping[bytes, bytes]) -> ClassNames:
    """The names of each list of `ClassLabel`, which the `datasets` library puts in the schema."""
    try:
        features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features")
        items = {
            field: feature[0] if isinstance(feature, list) else feature.get("feature", {})
            for field, feature in (features or {}).items()
        }
        return {
            field: list(map(str, item["names"]))
            for field, item in items.items()
            if isinstance(item, dict) and isinstance(item.get("names"), list)
        }
    except (AttributeError, LookupError, ValueError):
        raise LineError(1, "the schema's `huggingface` metadata is damaged") from None
