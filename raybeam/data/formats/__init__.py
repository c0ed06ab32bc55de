"""Reading a file. Its container makes a table of it, and the roles of the columns make passages.

To add a container, write a function from an `InputFile` to a `Table`, and name it in `READERS`
and in `raybeam.data.reading.FORMATS`.
"""

from array import array
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from raybeam.data.corpus import Sentence
from raybeam.data.formats import columns, conllu, csv, inline, records, roles, shapes
from raybeam.data.formats.cells import holds_sentences, text_column
from raybeam.data.formats.checks import checked
from raybeam.data.formats.passages import LineError, Passage
from raybeam.data.formats.tables import InputFile, Row, Table, naming
from raybeam.data.prose import Splitter
from raybeam.data.reading import WITHOUT_PAIRS, Column, Columns, Reading
from raybeam.data.spans import nearly_mark_spans, stray_labels
from raybeam.data.splits import with_partner
from raybeam.errors import warn
from raybeam.text import name_of, open_bytes, read_lines

READERS: dict[str, Callable[[InputFile], Table]] = {
    "columns": columns.read,
    "conllu": conllu.read,
    "csv": csv.read,
    "jsonl": records.read_lines,
    "json": records.read_array,
    "parquet": records.read_parquet,
    "stagged": inline.read_stagged,
    "slashed": inline.read_slashed,
    "auto": inline.read_auto,
    "text": inline.read_text,
    "raw": inline.read_raw,
}
BY_SUFFIX = {".conllu": "conllu", ".auto": "auto", ".stagged": "stagged"}


class LabelledFile(NamedTuple):
    """A file's sentences, and what was learned about the file while reading them."""

    path: Path
    sentences: list[Sentence]
    numbers: Sequence[int]  # of each word's line
    table: Table | None = None
    chosen: Columns = Columns()
    holds_pairs: bool = False


def read_passages(
    path: Path,
    reading: Reading,
    labelled: bool,
    tags: Container[str] = (),
    splitter: Splitter | None = None,
) -> Iterator[Passage]:
    """Read a file a passage at a time. `tags` are the POS tags and labels that a model knows."""
    with _opened(path, reading, labelled, tags, splitter) as (file, table):
        yield from _read(file, table)[0]


def read_sentences(path: Path, reading: Reading) -> list[Sentence]:
    """Read all the sentences of a labelled file, or of the first of two parallel ones."""
    sides = with_partner([path], reading)
    file = read_parallel(sides, reading) if sides else read_labelled(path, reading)
    if strays := name_strays([file]):
        warn(f"note: {strays}")
    return file.sentences


def read_labelled(path: Path, reading: Reading) -> LabelledFile:
    with _opened(path, reading) as opened:
        return collect(*opened)


def read_parallel(sides: Mapping[Column, Path], reading: Reading) -> LabelledFile:
    """Read files of which each is one column, and whose lines belong together."""
    first, second = paths = list(sides.values())

    def rows() -> Iterator[Row]:
        for lines in zip_longest(*map(read_lines, paths)):
            cells = [line.text.strip(" \t") if line else "" for line in lines]
            line = lines[0] or lines[1]
            if any(cells) and None in lines:
                ends = f"{name_of(paths[lines.index(None)])} ends before this line"
                raise LineError(line, f"{ends}, but parallel files must be equally long")
            yield Row(line, cells, "data" if any(cells) else "break")

    with naming(first):
        file = collect(InputFile(first, None, reading), Table("parallel", list(sides), rows()))
    return file._replace(path=second)


def collect(file: InputFile, table: Table) -> LabelledFile:
    passages, chosen, are_pairs = _read(file, table)
    sentences, numbers = [], array("L")
    for passage in passages:
        if passage.sentence:
            sentences.append(passage.sentence)
            numbers.extend(passage.numbers)
    if not sentences:
        raise LineError(1, "the file holds no sentences")
    return LabelledFile(file.path, sentences, numbers, table, chosen, are_pairs)


def place_of(files: Sequence[LabelledFile], word: int) -> str:
    """The file and line of a word, counting through all the files."""
    for file in files:
        if word < len(file.numbers):
            break
        word -= len(file.numbers)
    return f"{name_of(file.path)}:{file.numbers[word]}"


def name_strays(files: Sequence[LabelledFile]) -> str | None:
    """Where the labels mostly mark spans, name the first few others."""
    labels = list(chain.from_iterable(s.labels for file in files for s in file.sentences))
    if files[0].holds_pairs or not nearly_mark_spans(kinds := dict.fromkeys(labels)):
        return None
    strays = stray_labels(kinds)
    named = [f"{label[:40]!r} ({place_of(files, labels.index(label))})" for label in strays[:3]]
    more = f" and {len(strays) - 3} more" if strays[3:] else ""
    return (
        f"the labels mark spans, except for {', '.join(named)}{more}. In the training split, such "
        "a label switches span F1 off. Elsewhere it counts as outside every span."
    )


@contextmanager
def _opened(path: Path, *how: Any) -> Iterator[tuple[InputFile, Table]]:
    """`how` are the later fields of `InputFile`."""
    with open_bytes(path) as stream, naming(path):
        file = InputFile(path, stream, *how)
        yield file, READERS[_format_of(file)](file)


def _format_of(file: InputFile) -> str:
    """The format that was asked for; or else the one that the suffix or the first lines suggest."""
    asked, pairs = file.reading.format, file.reading.wants_pairs
    name = asked if asked != "pairs" else None
    name = name or BY_SUFFIX.get(file.suffix) or records.format_of(file)
    if pairs and name in WITHOUT_PAIRS:
        raise LineError(1, f"the format {name} holds no pairs. {roles.FOR_TAGGING}")
    if name in (None, "csv") and csv.recognise(file):
        return "csv"
    if name or pairs:
        return "columns" if name in (None, "csv") else str(name)
    if conllu.recognise(file):
        return "conllu"
    if name := inline.format_of(file):
        return name
    if not _is_prose(file) and columns.recognise(file):
        return "columns"
    return "raw" if file.splitter_for(file.sample, "give --format text") else "text"


def _is_prose(file: InputFile) -> bool:
    """Lines without spaces, as Chinese has them, would otherwise pass for one word each."""
    layout = columns.Layout.of(file.sample)
    has_columns = layout.width > 1 or layout.tabs or file.suffix in columns.NEVER_PLAIN_TEXT
    return not has_columns and file.is_mostly_raw()


def _read(file: InputFile, table: Table) -> tuple[Iterator[Passage], Columns, bool]:
    """Return the passages, the columns that they are from, and whether they are pairs."""
    if not table.data:
        return (Passage.between(row.line) for row in table.rows), Columns(), False
    if table.format == "conllu":
        given = roles.given_columns(file, table)
        chosen = given._replace(word=given.word or "FORM")
        passages = conllu.passages(file, table, chosen)
    elif file.labelled and file.reading.label == "tree":
        raise LineError(1, f"trees are read from CoNLL-U, not {table.format}")
    elif roles.holds_pairs(file, table):
        chosen = roles.choose_for_pairs(file, table)
        return shapes.pair_rows(file, table, chosen), chosen, True
    else:
        chosen = roles.choose_for_words(file, table)
        shape = shapes.sentence_rows if holds_sentences(table, chosen) else shapes.word_rows
        if not file.labelled and (texts := text_column(file, table, chosen)):
            shape, chosen = shapes.text_rows, Columns(texts)
        passages = shape(file, table, chosen)
    passages = (_as_sentence(passage, table) for passage in passages)
    if file.reading.label == "tree" and table.format != "conllu":
        passages = (conllu.as_conllu(passage) for passage in passages if passage.sentence)
    return checked(passages, file, table, chosen), chosen, False


def _as_sentence(passage: Passage, table: Table) -> Passage:
    """Converters keep CoNLL-2003's `-DOCSTART-` as a sentence, which it is not."""
    words = passage.sentence.words if passage.sentence else ()
    if len(words) > shapes.MAX_WORDS:
        raise shapes.too_long(table, passage.numbers[0])
    if words != ("-DOCSTART-",):
        return passage._replace(text=passage.lines[0].text) if table.format == "text" else passage
    return passage._replace(sentence=None, rewrite=lambda _: "\n".join(x for _, x in passage.lines))
