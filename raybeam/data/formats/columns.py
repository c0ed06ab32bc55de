"""A word a line, in columns between tabs or spaces, without a header: CoNLL-2003 and its kin."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Self

from raybeam.data.formats.advice import suggest_columns
from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import (
    DOCUMENT_START,
    LineError,
    Passage,
    Table,
    group_lines,
    split_at_spaces,
    trimmed,
    unbroken,
)
from raybeam.data.formats.selection import given_by_number
from raybeam.data.reading import Column, Columns
from raybeam.errors import warn
from raybeam.text import Line

BY_WIDTH = {2: Columns(1, label=2), 3: Columns(1, 2, 3), 4: Columns(1, 2, 4)}
PARALLEL_MEANING_BANK = Columns(word=1, pos=4, label=5)  # the semantic tag, and the CCG category
NEVER_PLAIN_TEXT = ".conll", ".tsv", ".bio", ".iob", ".iob2"

MARKUP = re.compile(r"</?[A-Za-z][\w:.-]*( [^<>\t=]+=[^<>\t]*)? ?/?>[ \t]*$")  # <BODY>, <s id="1">
METADATA = re.compile(r"#(begin|end) document|#[\w.]+ ?=[^\t]*$|#\thttps?://")
ENDS_IN_PAIR = re.compile(r"[ \t]\w+=[^ \t]+[ \t]*$")  # domain=en
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
RANGE = re.compile(r"\d+[-.]\d+\t")  # CoNLL-U's ranges and empty nodes


@dataclass(frozen=True)
class Layout:
    """How a file's lines are divided into cells."""

    tabs: bool
    width: int
    quoted: bool = False  # every cell is in quotes, as a spreadsheet may save it
    numbered: bool = False  # the first column numbers the words, so no row starts with `#`
    has_features: bool = False  # the last column holds pairs such as `Case=Nom`

    @classmethod
    def of(cls, sample: Sequence[str]) -> Self:
        """The layout of most rows. A tie goes to the wider, as cells are sooner lost than added."""
        rows = _word_rows(sample)
        tabs = 2 * sum("\t" in row.rstrip(" \t") for row in rows) >= len(rows)
        cells = [cls(tabs, 0).split(row) for row in rows]
        widths = Counter(map(len, cells))
        width = max(widths, key=lambda width: (widths[width], width), default=1)
        if tabs and rows and all(row.count("\t") >= max(widths) - 1 for row in rows):
            width = max(widths)  # the other rows end in empty cells
        quoted = width > 1 and all(QUOTED.fullmatch(cell) for row in cells for cell in row if cell)
        numbers = [int(row[0]) for row in cells if re.fullmatch("[0-9]{1,9}", row[0])]
        numbered = width > 2 and 2 * sum(b == a + 1 for a, b in pairwise(numbers)) >= len(cells) > 0
        has_features = any(ENDS_IN_PAIR.search(row) for row in rows)
        return cls(tabs, width, quoted, numbered, has_features)

    def split(self, text: str) -> list[str]:
        if self.tabs:
            cells = [trimmed(cell) for cell in self.unpadded(text).split("\t")]
        else:
            cells = split_at_spaces(text)
            if len(cells) + 1 == self.width and text.rstrip(" ") == " ".join([" ", *cells]):
                cells.insert(0, " ")  # the word is a space
        return list(map(unquoted, cells)) if self.quoted else cells

    def unpadded(self, text: str) -> str:
        """Remove the tabs at the end of a row, except those that stand for empty cells."""
        bare = text.rstrip(" \t")
        empty = min(text.count("\t"), self.width - 1) - bare.count("\t") if self.tabs else 0
        return bare + "\t" * empty

    def separates(self, text: str, after_words: bool) -> bool:
        """Whether a line stands between sentences: a comment, markup, or a row of empty cells."""
        if text.startswith("#") and not after_words:
            return self._is_comment(text)
        if self.width > 1 and MARKUP.match(text):
            return not (after_words and self.is_no_word(text))
        return bool(DOCUMENT_START.match(text)) or (self.quoted and not any(self.split(text)))

    def is_no_word(self, text: str) -> bool:
        """Whether a line inside a sentence is skipped: a tag such as `<g/>`, or a range."""
        if self.numbered and RANGE.match(text):
            return True
        return self.width > 1 and bool(MARKUP.match(text)) and "/>" in text

    def _is_comment(self, text: str) -> bool:
        """In a row like the others, `#`, `#tag` and `###` are words."""
        if self.numbered or (
            ENDS_IN_PAIR.search(text) and self.width > 1 and not self.has_features
        ):
            return True
        too_wide = len(self.split(text)) > self.width
        if self.tabs:
            if re.match(r"#+ +[^ \t]|###[^\t]*$", text.rstrip("\t")):
                return True
            has_tabs = too_wide and text.startswith("#\t")
            return self.width > 1 and (has_tabs or bool(METADATA.match(text)))
        if too_wide or "\t" in text.rstrip(" \t") or re.match(r"#+ (\w+ = |id [^ ])", text):
            return bool(re.match(r"#+ ", text)) or (too_wide and bool(METADATA.match(text)))
        return len(self.split(text)) < self.width and bool(METADATA.match(text))


def read(file: InputFile) -> Iterator[Passage]:
    layout = Layout.of(file.sample)
    if layout.width == 1:  # with nothing to separate, a space is part of the word
        layout = replace(layout, tabs=True)
    chosen = None

    def parse(lines: list[Line]) -> Passage:
        nonlocal chosen
        word_lines = [line for line in lines if not layout.is_no_word(line.text)]
        if not word_lines:
            raise LineError(lines[0], "the sentence has no words")
        rows = [_cells(line, layout) for line in word_lines]
        chosen = chosen or _choose_columns(file, layout, word_lines[0], rows)
        table = Table(by_number(rows), chosen)
        sentence = table.sentence(word_lines, file.labelled)
        return Passage(lines, sentence, partial(_rewrite, lines, layout), word_lines, table)

    return group_lines(file.lines(), layout.separates, parse)


def recognise(file: InputFile) -> bool:
    """Tell columns from plain text, whose lines differ in length and seldom have gaps between them.

    One run of equally long lines could be either, unless the model knows its second column's tags.
    """
    layout, rows = Layout.of(file.sample), _word_rows(file.sample)
    if file.labelled or file.suffix in NEVER_PLAIN_TEXT or layout.tabs:
        return True
    groups = groupby(file.sample, key=lambda line: bool(line.strip(" \t")))
    heights = [len(list(lines)) for filled, lines in groups if filled]
    fitting = [cells for cells in map(layout.split, rows) if len(cells) == layout.width]
    if layout.width == 1:
        return max(heights) > 1 and len(fitting) > 0.5 * len(rows)
    if len(fitting) <= 0.9 * len(rows):
        return False
    known = [cells[1] for cells in fitting if cells[1] in file.known_tags]
    if len(known) > 0.9 * len(fitting) and any(map(str.isalpha, "".join(known))):  # `.` is a tag
        return True
    if len(heights) == 1 < heights[0]:
        warn("Reading a sentence a line. If it is a word a line, give --format columns.")
    return len(heights) > 1 and max(heights) > 1


def by_number(rows: Sequence[Sequence[str]]) -> dict[Column, Sequence[str]]:
    """Turn rows into columns, numbered from 1."""
    return dict(enumerate(zip(*rows, strict=True), start=1))


def unquoted(cell: str) -> str:
    match = QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _word_rows(sample: Sequence[str]) -> list[str]:
    """The lines that surely hold words, or all lines if there are no such."""
    lines = [line for line in sample if line.strip(" \t") and not DOCUMENT_START.match(line)]
    return [line for line in lines if not (line.startswith("#") or MARKUP.match(line))] or lines


def _cells(line: Line, layout: Layout) -> list[str]:
    cells = layout.split(line.text)
    if len(cells) != layout.width:
        between = "tabs" if layout.tabs else "spaces"
        problem = f"expected {layout.width} columns between {between}, as in the file's other rows"
        raise LineError(line, f"{problem}, but found {len(cells)} in {line.text[:40]!r}")
    return cells


def _choose_columns(file: InputFile, layout: Layout, first: Line, rows: list[list[str]]) -> Columns:
    if chosen := given_by_number(file, first, layout.width) or _usual_columns(rows, file.labelled):
        return chosen
    if layout.width == 1:
        raise LineError(first, "expected a word and its label, with a tab or spaces between them")
    fitting = (
        cells if len(cells := layout.split(text)) == layout.width and text[0] != "#" else None
        for text in file.sample
    )
    sentences = [[row for row in group if row] for fits, group in groupby(fitting, bool) if fits]
    suggested = suggest_columns(list(map(by_number, sentences or [rows])))
    example = suggested or Columns(word=2 if layout.numbered else 1, label=layout.width)
    shown = ", ".join(f"{n} is {cell!r}" for n, cell in enumerate(rows[0][:12], start=1))
    raise LineError(first, f"say which columns to read, as in {example.option}. Here {shown}.")


def _usual_columns(rows: list[list[str]], labelled: bool) -> Columns | None:
    width, firsts = len(rows[0]), [row[0] for row in rows[:3]]
    if width > 2 and firsts in (["0", "1", "2"][: len(rows)], ["1", "2", "3"][: len(rows)]):
        return None  # the first column numbers the words
    if width == 7 and all(row[0] == row[1] for row in rows):
        return PARALLEL_MEANING_BANK
    if width <= 2 and not labelled:  # a second column holds POS tags, or labels that are ignored
        return Columns(1, 2, 2) if width == 2 else Columns(1)
    return BY_WIDTH.get(width)


def _rewrite(lines: list[Line], layout: Layout, labels: Sequence[str]) -> str:
    """Append the labels as one more column."""
    separator = "\t" if layout.tabs else " "
    cells = (unbroken(label, separator) for label in labels)
    remaining = map(quoted, cells) if layout.quoted else cells
    return "\n".join(
        [
            text if layout.is_no_word(text) else layout.unpadded(text) + separator + next(remaining)
            for _, text in lines
        ]
    )


FORMAT = Format(read, recognise, has_columns=True)
