"""Sentences stored as records of lists. JSON Lines, JSON arrays and Parquet share this."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from raybeam.data.formats.interface import InputFile
from raybeam.data.formats.passages import LineError, Passage, Table, sentence_of
from raybeam.data.formats.selection import choose_by_name, listed, usual_columns
from raybeam.data.reading import Column, Columns
from raybeam.errors import printable
from raybeam.text import Line

ClassNames = Mapping[Column, Sequence[str]]  # for each field of integers, what they stand for
SHAPE = 'as in {"tokens": ["Dogs", "bark"], "tags": ["NOUN", "VERB"]}'


def read_records(
    file: InputFile, records: Iterable[tuple[Line, Any]], class_names: ClassNames | None = None
) -> Iterator[Passage]:
    """The first record decides which fields are read. The others are kept for writing back."""
    chosen = None
    for line, record in records:
        if not isinstance(record, dict):
            raise LineError(line, f"expected one JSON object for each sentence, {SHAPE}")
        chosen = chosen or _choose_fields(file, line, record)
        if "postags" in record and not (chosen.pos or file.reading.columns):
            raise LineError(line, 'this sentence has "postags", but the first has none')
        fields = chosen.word, chosen.pos, chosen.label if file.labelled else None
        try:
            lists = {
                field: _strings(record, field, field == chosen.word, class_names or {})
                for field in fields
                if field
            }
            length = _common_length(lists)
        except ValueError as error:
            raise LineError(line, str(error)) from None
        cells = {k: v for k, v in record.items() if isinstance(v, list) and len(v) == length}
        sentence = sentence_of(*(lists[field] if field else [] for field in fields))
        table = Table(cells | lists, chosen)
        yield Passage([line], sentence, partial(_rewrite, record), table=table)


def as_json(record: Any) -> str:
    """Values that JSON lacks, such as Parquet's dates, are written as strings."""
    return json.dumps(record, ensure_ascii=False, default=str)


def _choose_fields(file: InputFile, line: Line, record: dict[str, Any]) -> Columns:
    if (asked := file.reading.asked_columns) and any(isinstance(field, int) for field in asked):
        raise LineError(line, f"fields have no numbers; give --columns names: {listed([*record])}")
    lists = [
        field
        for field, value in record.items()
        if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value)
    ]
    filled = [field for field in lists if record[field]]
    if not asked and len(lists if usual_columns(lists, "word") else filled) < 1 + file.labelled:
        raise LineError(
            line,
            f"a sentence needs a list of words and a list with one label for each, {SHAPE}. "
            f"Untokenised text and character offsets are not read. The fields: {listed([*record])}",
        )
    return choose_by_name(file, line, [*record] if asked else lists)


def _strings(record: dict[Any, Any], field: Column, is_words: bool, names: ClassNames) -> list[str]:
    """A field's values. Tags may be integers, which stand for their names if the file has them."""
    if field not in record:
        raise ValueError(f"no {_quoted(field)}, which the first sentence has")
    values = record[field]
    types = set(map(type, values)) if isinstance(values, list) else {None}
    if types <= {str}:
        "".join(values).encode()  # JSON can spell half a character, which this refuses
        return values
    if is_words or types != {int}:
        expected = "strings" if is_words else "strings or of integers, one for each word"
        raise ValueError(f"{_quoted(field)} must be a list of {expected}")
    if field not in names:
        return list(map(str, values))
    if unnamed := [value for value in values if not 0 <= value < len(names[field])]:
        problem = f"{_quoted(field)} holds {unnamed[0]}, which is none of its classes"
        raise ValueError(f"{problem}. Is this split unlabelled?")
    return [names[field][value] for value in values]


def _common_length(lists: Mapping[Column, list[str]]) -> int:
    length, *others = set(map(len, lists.values()))
    if others:
        lengths = ", ".join(f"{len(v)} {_quoted(field)[1:-1]}" for field, v in lists.items())
        raise ValueError(f"the lists differ in length: {lengths}")
    if not length:
        raise ValueError("the sentence has no words")
    return length


def _quoted(field: Column) -> str:
    return f'"{printable(str(field))}"'


def _rewrite(record: dict[str, Any], labels: Sequence[str]) -> str:
    return as_json(record | {"predicted": labels})
