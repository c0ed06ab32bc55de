"""The file formats. Each module's `read` turns lines into passages, one at a time."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from itertools import chain, islice
from pathlib import Path

from raybeam.data.corpus import Sentence
from raybeam.data.formats import auto, columns, conllu, jsonl, stagged, text
from raybeam.data.formats.passages import (
    MAX_WORDS,
    TOO_LONG,
    LineError,
    Passage,
    Source,
    split_at_spaces,
)
from raybeam.data.reading import Reading
from raybeam.errors import InputError
from raybeam.text import name_of, read_lines

SAMPLE_LINES = 200

READERS: dict[str, Callable[[Source], Iterator[Passage]]] = {
    "jsonl": jsonl.read,
    "conllu": conllu.read,
    "columns": columns.read,
    "auto": auto.read,
    "stagged": stagged.read,
    "text": text.read,
}
SUFFIXES = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    ".conllu": "conllu",
    ".auto": "auto",
    ".stagged": "stagged",
}
NEVER_PLAIN_TEXT = ".conll", ".tsv", ".bio", ".iob", ".iob2"


def read_passages(
    path: Path, reading: Reading, labelled: bool, tags: Container[str] = ()
) -> Iterator[Passage]:
    """`tags`, a model's POS tags and labels, help to tell columns from plain text."""
    source = _open(path, reading, labelled)
    try:
        name = _format_of(path, source, tags)
        passages: Iterator[Passage] = map(Passage.without_document_start, READERS[name](source))
        if reading.label == "tree" and name != "conllu":
            if labelled:
                raise InputError(f"{name_of(path)}:1: trees are read from CoNLL-U, not {name}")
            passages = (conllu.as_conllu(passage) for passage in passages if passage.sentence)
        for passage in passages:
            if passage.sentence and len(passage.sentence.words) > MAX_WORDS:
                raise LineError(passage.lines[0], TOO_LONG)
            yield passage
    except LineError as error:
        raise InputError(f"{name_of(path)}:{error}") from None


def read_sentences(path: Path, reading: Reading) -> list[Sentence]:
    """All of a labelled file's."""
    sentences = [p.sentence for p in read_passages(path, reading, labelled=True) if p.sentence]
    if not sentences:
        raise InputError(f"{name_of(path)}:1: the file holds no sentences")
    return sentences


def column_count(path: Path, reading: Reading) -> int | None:
    """Of a labelled file, if it is one of columns."""
    source = _open(path, reading, labelled=True)
    in_columns = _format_of(path, source, ()) == "columns"
    return columns.Layout.of(source.sample).width if in_columns else None


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _open(path: Path, reading: Reading, labelled: bool) -> Source:
    lines = read_lines(path)
    first = list(islice(lines, SAMPLE_LINES))
    return Source(chain(first, lines), [line.text for line in first], reading, labelled)


def _format_of(path: Path, source: Source, tags: Container[str]) -> str:
    asked, by_suffix = source.reading.format, SUFFIXES.get(suffix_of(path))
    if (asked, by_suffix) == ("columns", "conllu"):  # its ranges would pass for words
        raise InputError(f"{path}:1: CoNLL-U is not read as columns; choose a label with --label")
    return asked or by_suffix or _guess_format(path, source, tags)


def _guess_format(path: Path, source: Source, tags: Container[str]) -> str:
    """By most of the first lines, so that one bad line gets the error of the right format."""
    if columns.Layout.of(source.sample) == columns.Layout(True, source.reading.width or 0):
        return "columns"  # like the model's corpus, which may be CoNLL-X and so look like CoNLL-U
    lines = [line.rstrip(" \t") for line in source.sample if not line.startswith("# ")]
    lines = [line for line in lines if line]
    votes = Counter(map(_looks_like, lines))
    if name := next((name for name, n in votes.items() if name and 2 * n > len(lines)), None):
        return name
    never_text = source.labelled or suffix_of(path) in NEVER_PLAIN_TEXT
    return "columns" if never_text or columns.seems_so(source.sample, tags) else "text"


def _looks_like(line: str) -> str | None:
    if re.match(r'\s*\{\s*"[^"\t]*"\s*:', line):
        return "jsonl"
    if re.match(r"ID=|\(<[LT] ", line):
        return "auto"
    if re.match(r"[\d.-]+(\t[^\t]*){9}", line):
        return "conllu"
    if "\t" not in line and all("|" in token[1:] for token in split_at_spaces(line)):
        return "stagged"
    return None
