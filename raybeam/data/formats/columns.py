"""A word a line, in columns between tabs or spaces: CoNLL-2000 and 2003, WNUT, the PMB."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Self

from raybeam.data.formats.passages import (
    DOCUMENT_START,
    LineError,
    Passage,
    Source,
    blocks,
    sentence_of,
    split_at_spaces,
)
from raybeam.data.reading import Columns, Reading
from raybeam.errors import warn
from raybeam.text import Line

PARALLEL_MEANING_BANK = Columns(word=1, pos=4, label=5)  # the semantic tag, and the CCG category
HEADINGS = {"word", "words", "token", "tokens", "form"}, {"label", "labels", "tag", "tags", "ner"}


@dataclass(frozen=True)
class Layout:
    tabs: bool
    width: int

    @classmethod
    def of(cls, sample: Sequence[str]) -> Self:
        """That of most rows. A tie goes to the wider, as columns are sooner lost than gained."""
        rows = _rows(sample)
        tabs = 2 * sum("\t" in row.rstrip(" \t") for row in rows) >= len(rows)
        widths = Counter(len(cls(tabs, 0).split(row)) for row in rows)
        if tabs and rows and all(row.count("\t") >= max(widths) - 1 for row in rows):
            return cls(tabs, max(widths))  # the others end in empty columns
        return cls(tabs, max(widths, key=lambda width: (widths[width], width), default=1))

    def split(self, text: str) -> list[str]:
        if not self.tabs:
            return split_at_spaces(text)
        return [field.strip(" ") for field in self.unpadded(text).split("\t")]

    def unpadded(self, text: str) -> str:
        """Tabs at the end are padding, but for those that stand for empty columns."""
        bare = text.rstrip(" \t")
        empty = min(text.count("\t"), self.width - 1) - bare.count("\t") if self.tabs else 0
        return bare + "\t" * empty

    def stands_between(self, text: str, after_words: bool) -> bool:
        """Comments come before a sentence. `#`, `#tag` and `###` in a column are words."""
        if text.startswith("#") and not after_words:
            if self.tabs:
                return bool(re.match(r"#+ +[^ \t]|###[^\t]*$", text.rstrip("\t")))
            too_wide = len(self.split(text)) > self.width
            return bool(re.match(r"#+ " if too_wide else r"#+ \w+ = ", text))
        return bool(DOCUMENT_START.match(text))


def read(source: Source) -> Iterator[Passage]:
    layout = Layout.of(source.sample)
    if layout.width == 1:  # with nothing to separate, a space is part of the word
        layout = Layout(tabs=True, width=1)
    chosen: list[Columns] = []

    def parse(lines: list[Line]) -> Passage:
        rows = [_fields(line, layout) for line in lines]
        if not chosen:
            _refuse_spreadsheet_habits(lines[0], rows)
            chosen.append(_choose_columns(source, lines[0], rows))
        words, postags, labels = (_column(lines, rows, number) for number in chosen[0])
        return Passage(lines, sentence_of(words, postags, labels), partial(_rewrite, lines, layout))

    return blocks(source.lines, layout.stands_between, parse)


def seems_so(sample: Sequence[str], tags: Container[str]) -> bool:
    """As against plain text, whose lines differ in length and are seldom set apart.

    One block of equally long lines could be either, unless its second column holds known `tags`.
    """
    layout, rows = Layout.of(sample), _rows(sample)
    if layout.tabs:
        return True
    groups = groupby(sample, key=lambda line: bool(line.strip(" \t")))
    heights = [len(list(lines)) for filled, lines in groups if filled]
    fitting = [fields for fields in map(layout.split, rows) if len(fields) == layout.width]
    if layout.width == 1:
        return max(heights) > 1 and len(fitting) > 0.5 * len(rows)
    if len(fitting) <= 0.9 * len(rows):
        return False
    known = [fields[1] for fields in fitting if fields[1] in tags]
    if len(known) > 0.9 * len(fitting) and any(map(str.isalpha, "".join(known))):  # `.` is a tag
        return True
    if len(heights) == 1 < heights[0]:
        warn("Reading a sentence a line. If it is a word a line, give --format columns.")
    return len(heights) > 1 and max(heights) > 1


def _rows(sample: Sequence[str]) -> list[str]:
    """The lines that are surely words', if there are any."""
    lines = [line for line in sample if line.strip(" \t") and not DOCUMENT_START.match(line)]
    return [line for line in lines if not line.startswith("#")] or lines


def _fields(line: Line, layout: Layout) -> list[str]:
    fields = layout.split(line.text)
    if len(fields) != layout.width:
        between = "tabs" if layout.tabs else "spaces"
        problem = f"expected {layout.width} columns between {between}, as in the file's other rows"
        raise LineError(line, f"{problem}, but found {len(fields)}")
    return fields


def _refuse_spreadsheet_habits(first: Line, rows: list[list[str]]) -> None:
    """Read as they stand, these would pass for words."""
    if rows[0][0].lower() in HEADINGS[0] and rows[0][-1].lower() in HEADINGS[1]:
        raise LineError(first, "this looks like a row of headings, not a word; remove it")
    if all(re.fullmatch('".+"', field) for row in rows for field in row):
        raise LineError(first, "every field is in quotes; save the file without them")


def _choose_columns(source: Source, first: Line, rows: list[list[str]]) -> Columns:
    width = len(rows[0])
    if given := _given_columns(source.reading, width, source.labelled):
        if source.labelled and not given.label:
            raise LineError(first, "labels are needed, so add label=N to --columns")
        if any(abs(number or 0) > width for number in given):
            problem = f"the rows have {width} columns, too few for {source.reading.columns}"
            raise LineError(first, problem)
        return given

    usual = _usual_columns(rows, source.labelled)
    if usual is None and width == 1:
        raise LineError(first, "expected a word and its label, with a tab or spaces between them")
    if usual is None:
        listed = ", ".join(f"{n} is {field!r}" for n, field in enumerate(rows[0][:12], start=1))
        example = f"--columns word=1,pos=2,label={width}"
        raise LineError(first, f"say which columns to read, as in {example}. Here {listed}.")
    return usual if source.labelled else usual._replace(label=None)


def _given_columns(reading: Reading, width: int, labelled: bool) -> Columns | None:
    """Those that a model remembers hold only for rows like its corpus's, perhaps less the label."""
    if not reading.columns:
        return None
    given = Columns.parse(reading.columns)
    if trained := reading.width:
        given = Columns._make(n and n % (trained + 1) for n in given)  # all counted from the left
        if width != trained and (labelled or not width + 1 == trained == given.label):
            return None
    return given if labelled else given._replace(label=None)


def _usual_columns(rows: list[list[str]], labelled: bool) -> Columns | None:
    width, firsts = len(rows[0]), [row[0] for row in rows[:3]]
    if width > 2 and firsts in (["0", "1", "2"][: len(rows)], ["1", "2", "3"][: len(rows)]):
        return None  # the first column numbers the words
    if width == 7 and all(row[0] == row[1] for row in rows):
        return PARALLEL_MEANING_BANK
    if width <= 2 and not labelled:
        return Columns(1, pos=2 if width == 2 else None)
    return {2: Columns(1, label=2), 3: Columns(1, 2, 3), 4: Columns(1, 2, 4)}.get(width)


def _column(lines: list[Line], rows: list[list[str]], number: int | None) -> list[str]:
    if number is None:
        return []
    values = [row[number - (number > 0)] for row in rows]
    if not all(values):
        raise LineError(lines[values.index("")], f"column {number} is empty")
    return values


def _rewrite(lines: list[Line], layout: Layout, labels: Sequence[str]) -> str:
    rows, separator = (layout.unpadded(line.text) for line in lines), "\t" if layout.tabs else " "
    return "\n".join(map(separator.join, zip(rows, labels, strict=True)))
