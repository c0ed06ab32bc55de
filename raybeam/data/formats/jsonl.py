"""JSON Lines: one object a line, as Hugging Face's `Dataset.to_json` writes it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import LineError, Passage
from raybeam.data.formats.records import read_records
from raybeam.text import Line


def read(file: InputFile) -> Iterator[Passage]:
    return read_records(file, ((line, _parse(line)) for line in file.lines() if not line.is_blank))


def recognise(file: InputFile) -> bool:
    return file.most_lines(re.compile(r'\s*\{\s*"[^"\t]*"\s*:').match)


@contextmanager
def json_errors(first_line: int, advice: str = "") -> Iterator[None]:
    """Report a failure to decode a text that begins on `first_line`."""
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


def _parse(line: Line) -> Any:
    with json_errors(line.number, " Each line must hold one whole sentence."):
        return json.loads(line.text)


FORMAT = Format(read, recognise, suffixes=(".jsonl", ".ndjson", ".json"), has_columns=True)
