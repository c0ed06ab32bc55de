"""Sentences or pairs in memory: tuples, dicts, or the rows of a DataFrame.

Messages give a sentence's or row's number, from 1, in place of a line's.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from raybeam.data.corpus import Sentence
from raybeam.data.formats import LabelledFile, collect
from raybeam.data.formats.passages import LineError
from raybeam.data.formats.records import ClassNames, table_of
from raybeam.data.formats.roles import usual_columns
from raybeam.data.formats.tables import InputFile, Row, Table, naming
from raybeam.data.reading import Column, Reading
from raybeam.errors import InputError, quoted
from raybeam.text import Line

ROLES = {2: ("words", "labels"), 3: ("words", "postags", "labels")}
SHAPES = (
    'a sentence is (["Dogs", "bark"], ["NOUN", "VERB"]), or [("Dogs", "NOUN"), ("bark", "VERB")], '
    'or {"words": [...], "labels": [...]}. POS tags may come between the words and the labels'
)
PAIR_SHAPES = 'a pair is two strings, as in ("cat", "k æ t"), or lists of tokens without spaces'
FORMAT = "memory"


def read_objects(given: Any, path: Path, reading: Reading) -> LabelledFile:
    """Read one split. `path` is only its name in messages."""
    if not isinstance(given, Iterable) or isinstance(given, bytes):
        raise InputError(f"{path}: expected sentences or a DataFrame, not {quoted(given)}.")
    with naming(path):
        if isinstance(given, Mapping | pd.DataFrame):
            return collect(InputFile(path, None, reading), _of_frame(given))
        if not (items := list(given)):
            raise LineError(1, "there are no sentences")
        if all(isinstance(item, Sentence) for item in items):  # from a loaded corpus
            if reading.wants_pairs or any(len(s.words) != len(s.labels) for s in items):
                raise LineError(1, f"{PAIR_SHAPES}, and not taken from a loaded corpus")
            numbers = [n for n, sentence in enumerate(items, 1) for _ in sentence.words]
            return LabelledFile(path, items, numbers)
        if not all(isinstance(item, Mapping) for item in items):
            starts = _plain(items[0])[:1] if isinstance(_plain(items[0]), list) else []
            are_pairs = reading.wants_pairs or any(isinstance(side, str) for side in starts)
            items = list(_with_sides(items) if are_pairs else _with_roles(items))
        plain = ({str(field): _plain(value) for field, value in item.items()} for item in items)
        records = ((Line(n, ""), record) for n, record in enumerate(plain, 1))
        table = table_of(FORMAT, records, _class_names(given))
        return collect(InputFile(path, None, reading), table)


def _of_frame(columns: Mapping[Any, Any] | pd.DataFrame) -> Table:
    """Cells hold lists, or else what a CSV file's would. An index with a name is a column too."""
    try:
        frame = pd.DataFrame(columns)
    except ValueError as error:
        raise LineError(1, f"the dict is no table of columns: {error}") from None
    indices = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(indices) if indices else frame
    names: list[Column] = [c if isinstance(c, str) else n for n, c in enumerate(frame.columns, 1)]
    if len(set(names)) < len(names):
        raise LineError(1, "two columns have the same name")
    frame = frame.convert_dtypes().astype(object)  # integers next to a gap have become floats
    word = next(map(names.index, usual_columns(names, "word")), None)

    def row_of(number: int, values: list[Any]) -> Row:
        cells = [cell if isinstance(cell, list) else str(cell) for cell in map(_plain, values)]
        if word is not None and cells[word] == "" and any(cells):
            advice = "pandas reads words such as NA and null as missing, unless na_filter=False"
            raise LineError(number, f"column {names[word]!r} is empty. {advice}")
        return Row(Line(number, ""), cells, "data" if any(cells) else "break")

    rows = enumerate(frame.where(frame.notna(), "").to_numpy().tolist(), 1)
    return Table(FORMAT, names, (row_of(*row) for row in rows))


def _with_sides(pairs: list[Any]) -> Iterator[dict[str, Any]]:
    for number, pair in enumerate(map(_plain, pairs), 1):
        if not isinstance(pair, list) or len(pair) != 2:
            raise LineError(number, f"{PAIR_SHAPES}; not {quoted(pair)}")
        yield {"source": pair[0], "target": pair[1]}


def _with_roles(sentences: list[Any]) -> Iterator[dict[str, Any]]:
    """Name the parts of each sentence, which has either a tuple a word, or a list a role.

    One of two words could be read in both ways, so all the sentences decide together.
    """
    tables = [_table(sentence, n) for n, sentence in enumerate(sentences, 1)]
    votes = {
        by_word: max(
            sum(set(map(len, t)) == {width} if by_word else len(t) == width for t in tables)
            for width in ROLES
        )
        for by_word in (True, False)
    }
    by_word = votes[True] > votes[False]
    if votes[True] == votes[False] > 0:  # [(word, label), ...] or ([words], [labels])
        by_word = isinstance(next(iter(sentences[0]), None), tuple)
        if by_word == isinstance(sentences[0], tuple):
            problem = "cannot tell the words from the labels, since all sentences are so short"
            raise LineError(1, f'{problem}. Give dicts, as in {{"words": [...], "labels": [...]}}')
    for number, table in enumerate(tables, 1):
        if by_word and len(set(map(len, table))) > 1:
            raise LineError(number, "the words differ in their number of tags")
        parts = list(zip(*table, strict=True)) if by_word else table
        if len(parts) not in ROLES:
            raise LineError(number, SHAPES if table else "the sentence has no words")
        yield dict(zip(ROLES[len(parts)], parts, strict=True))


def _table(sentence: Any, number: int) -> list[list[Any]]:
    if isinstance(table := _plain(sentence), list):
        table = list(map(_plain, table))
        if all(isinstance(part, list) for part in table):
            return table
    raise LineError(number, f"{SHAPES}; not {quoted(sentence)}")


def _plain(value: Any) -> Any:
    """Turn tuples and arrays into lists, and NumPy's strings and numbers into Python's."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return value
    return [item.tolist() if hasattr(item, "tolist") else item for item in value]


def _class_names(given: Any) -> ClassNames:
    """A `Dataset` of Hugging Face's knows what its numbers stand for, as its Parquet file does."""
    features = getattr(given, "features", None) or {}
    items = {field: getattr(feature, "feature", None) for field, feature in features.items()}
    return {field: item.names for field, item in items.items() if item and hasattr(item, "names")}
