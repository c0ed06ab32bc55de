"""Lines with tabs or spaces between their cells: CoNLL-2003 and its kin, TSV, and lexicons."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import Self

from raybeam.data.formats.header import is_header, with_header
from raybeam.data.formats.passages import DOCUMENT_START, split_at_spaces, trimmed, unbroken
from raybeam.data.formats.roles import FEATURES
from raybeam.data.formats.tables import InputFile, Row, Table, is_number, share
from raybeam.errors import warn
from raybeam.text import Line

NEVER_PLAIN_TEXT = ".conll", ".tsv", ".bio", ".iob", ".iob2"

MARKUP = re.compile(r"</?[A-Za-z][\w:.-]*( [^<>\t=]+=[^<>\t]*)? ?/?>[ \t]*$")  # <BODY>, <s id="1">
METADATA = re.compile(r"#(begin|end) document|#[\w.]+ ?=[^\t]*$|#\thttps?://|#id ")
RANGE = re.compile(r"\d+[-.]\d+\t")  # CoNLL-U's ranges and empty nodes
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
# A spreadsheet quotes a cell for a quotation mark, which it doubles, or for a comma.
SURELY_QUOTED = re.compile(r'"([^"]*+""(?:[^"]|"")*+|[^" ,]*+,[^" ]*+)"')
# Comments, and the probability that Kaldi's lexicons have after the word.
NOT_IN_ENTRY = re.compile(r"^(;;;|# ).*| # .*| [01]\.[0-9]+(?= )")
DIVIDER = re.compile(r"^IN: | OUT: | \|\|\| ")  # what SCAN and Moses have in place of a tab


@dataclass(frozen=True)
class Layout:
    """How a file's lines are divided into cells."""

    tabs: bool
    width: int
    quotes: re.Pattern[str] | None = None  # the cells whose outer quotes are not text
    numbered: bool = False  # the first column numbers the words, so no row starts with `#`

    @classmethod
    def of(cls, sample: Sequence[str], tabs: bool = False) -> Self:
        """The layout of most rows. A tie goes to the wider, as cells are sooner lost than added."""
        rows = _word_rows(sample)
        tabs = tabs or 2 * sum("\t" in row.rstrip(" \t") for row in rows) >= len(rows)
        cells = [cls(tabs, 0).split(row) for row in rows]
        widths = Counter(map(len, cells))
        width = max(widths, key=lambda width: (widths[width], width), default=1)
        if tabs and rows and all(row.count("\t") >= max(widths) - 1 for row in rows):
            width = max(widths)  # the other rows end in empty cells
        quotes = _quotes([cell for row in cells for cell in row if cell]) if width > 1 else None
        numbers = [int(row[0]) for row in cells if re.fullmatch("[0-9]{1,9}", row[0])]
        numbered = width > 2 and 2 * sum(b == a + 1 for a, b in pairwise(numbers)) >= len(cells) > 0
        return cls(tabs, width, quotes, numbered)

    def split(self, text: str) -> list[str]:
        if not self.tabs:
            cells = split_at_spaces(text)
            lacks_word = len(cells) + 1 == self.width > 1
            if lacks_word and text.rstrip(" ") == " ".join([" ", *cells]):
                cells.insert(0, " ")  # the word is a space
        elif " " in text or text.endswith("\t"):
            cells = [trimmed(cell) for cell in self._unpadded(text).split("\t")]
        else:
            cells = text.split("\t")
        if self.quotes and '"' in text:
            return [c[1:-1].replace('""', '"') if self.quotes.fullmatch(c) else c for c in cells]
        return cells

    def rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        """A comment keeps its cells, since in a table of whole texts it may be one of them."""
        after_words = False
        for line in lines:
            text = line.text
            if not any(cells := self.split(text)) or DOCUMENT_START.match(text):
                row = Row(line, (), "break")
            elif text[0] == "#" and (not after_words or "= " in text) and self._is_comment(text):
                row = Row(line, cells, "break")
            elif text[0] == "<" and self.width > 1 and MARKUP.match(text):
                row = Row(line, (), "aside" if after_words and "/>" in text else "break")
            elif self.numbered and RANGE.match(text):
                row = Row(line, (), "aside")
            else:
                row = Row(line, cells, "data")
            after_words = row.kind != "break"
            yield row

    def write(self, row: Row, cell: str) -> str:
        separator, text = "\t" if self.tabs else " ", self._unpadded(row.line.text)
        if self.quotes is QUOTED and (text.endswith('"') or '"' in cell):
            cell = '"' + cell.replace('"', '""') + '"'
        return text + separator + unbroken(cell, separator)

    def _unpadded(self, text: str) -> str:
        """Remove the tabs at the end of a row, except those that stand for empty cells."""
        bare = text.rstrip(" \t")
        empty = min(text.count("\t"), self.width - 1) - bare.count("\t") if self.tabs else 0
        return bare + "\t" * empty

    def _is_comment(self, text: str) -> bool:
        """In a row like the others, `#`, `#tag` and `###` are words."""
        if self.numbered:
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


def read(file: InputFile) -> Table:
    lines, layout = file.lines(), Layout.of(file.sample)
    if not layout.tabs and file.most_lines(DIVIDER.search):
        lines = (Line(n, DIVIDER.sub("\t", text.removeprefix("IN: "))) for n, text in lines)
        layout = Layout.of([DIVIDER.sub("\t", text).strip() for text in file.sample], tabs=True)
    elif not (layout.tabs or _has_features(file, layout)):
        if _is_lexicon(file):
            return with_header(file, "lexicon", map(_entry, lines), Layout(True, 1).write)
        layout = Layout.of(file.sample, tabs=file.reading.wants_pairs)
    if layout.width == 1:  # with nothing to separate, a space is part of the word
        layout = replace(layout, tabs=True)
    table = with_header(file, "columns", layout.rows(lines), layout.write, layout.width)
    table.between = " between tabs" if layout.tabs else " between spaces"
    return table


def recognise(file: InputFile) -> bool:
    """Tell columns from plain text, whose lines differ in length and seldom have gaps between them.

    One run of equally long lines could be either, unless the model knows its second column's tags.
    """
    layout, rows, heights = Layout.of(file.sample), _word_rows(file.sample), file.heights
    is_divided = layout.tabs or file.most_lines(DIVIDER.search)
    if file.labelled or file.suffix in NEVER_PLAIN_TEXT or is_divided:
        return True
    fitting = [cells for cells in map(layout.split, rows) if len(cells) == layout.width]
    if layout.width == 1:
        return max(heights) > 1 and len(fitting) > 0.5 * len(rows)
    if len(fitting) <= 0.9 * len(rows):
        return False
    known = [cells[1] for cells in fitting if cells[1] in file.known_tags]
    has_tags = len(known) > 0.9 * len(fitting) and any(map(str.isalpha, "".join(known)))  # not `.`
    if has_tags or (len(rows) > 1 and is_header(file, fitting[0])):
        return True
    if len(heights) == 1 < heights[0]:
        warn("Reading a sentence a line. If it is a word a line, give --format columns.")
    return len(heights) > 1 and max(heights) > 1 and not file.is_mostly_raw()


def _word_rows(sample: Sequence[str]) -> list[str]:
    """The lines that surely hold words, or all lines if there are no such."""
    lines = [line for line in sample if line.strip(" \t") and not DOCUMENT_START.match(line)]
    return [line for line in lines if not (line.startswith("#") or MARKUP.match(line))] or lines


def _quotes(cells: Sequence[str]) -> re.Pattern[str] | None:
    """Quotation marks are text, unless the cells show that a spreadsheet has added them."""
    if any('"' in cell and not QUOTED.fullmatch(cell) for cell in cells):
        return None
    texts = [cell for cell in cells if not is_number(cell)]
    are_all = share(cell[0] == '"' for cell in texts) == 1
    are_for_commas = {(cell[0] == '"', "," in cell) for cell in texts} == {(1, 1), (0, 0)}
    is_sheet = are_all or are_for_commas or any(map(SURELY_QUOTED.fullmatch, cells))
    return QUOTED if is_sheet else SURELY_QUOTED


def _entry(line: Line) -> Row:
    """In a lexicon, all that follows the word is its one target."""
    if not (fields := split_at_spaces(NOT_IN_ENTRY.sub("", line.text))):
        return Row(line, (), "break")
    return Row(line, [fields[0], " ".join(fields[1:])] if fields[1:] else fields)


def _has_features(file: InputFile, layout: Layout) -> bool:
    """Whether spaces divide a lemma, its form and its features."""
    is_joined = "+" in (file.reading.columns or "")
    if file.reading.lexicon is not None:
        return file.reading.lexicon and is_joined
    has_features = file.most_lines(lambda text: any(map(FEATURES.match, layout.split(text))))
    return is_joined or (layout.width == 3 and has_features)


def _is_lexicon(file: InputFile) -> bool:
    """Whether each line is a word and then its symbols, which are shorter than words or fewer."""
    if file.reading.lexicon is not None or not file.labelled:
        return bool(file.reading.lexicon)
    rows = [row.cells for row in map(_entry, (Line(0, text) for text in file.sample)) if row.cells]
    targets = [cells[1].split(" ") for cells in rows if len(cells) == 2]
    if len(targets) <= 0.9 * len(rows) or sum(height > 1 for height in file.heights) > 2:
        return False
    words, symbols = [cells[0] for cells in rows], [s for target in targets for s in target]
    are_short = fmean(map(len, symbols)) < min(3, fmean(map(len, words)))
    fits, lengths = are_short or len(set(symbols)) < len(set(words)), Counter(map(len, targets))
    if file.reading.wants_pairs:
        return fits or set(lengths) == {1}
    is_open = not (file.reading.columns or file.reading.format) and len(file.heights) < 3
    return fits and is_open and len(rows) >= 5 and max(lengths.values()) < 0.8 * len(rows)
