"""Tables as spreadsheets and pandas save them, with commas, semicolons or tabs.

A header names the columns, or else `--columns` numbers them. A row holds either one word, and then
a sentence column or blank rows divide the sentences, or a whole sentence.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from raybeam.data.formats.advice import share, suggest_columns
from raybeam.data.formats.columns import BY_WIDTH, Layout, by_number
from raybeam.data.formats.delimited import (
    Row,
    is_printed_list,
    items_of,
    read_rows,
    split_row,
    with_cell,
)
from raybeam.data.formats.header import (
    column_names,
    commonest_delimiter,
    find_header,
    is_like_the_others,
)
from raybeam.data.formats.interface import SAMPLE_LINES, Format, InputFile
from raybeam.data.formats.passages import (
    MAX_WORDS,
    TOO_LONG,
    LineError,
    Passage,
    Table,
    split_at_spaces,
    unbroken,
)
from raybeam.data.formats.records import as_json
from raybeam.data.formats.selection import choose_by_name, given_by_number
from raybeam.data.reading import Column, Columns
from raybeam.errors import warn
from raybeam.text import Line, name_of

PREAMBLE = re.compile(r'"?sep=.?"?$|# |[ \t,;]*$')  # Excel's hint, a comment or an empty row


@dataclass(frozen=True)
class Sheet:
    """What the first rows of a file say about all of them."""

    delimiter: str
    header: Row | None
    names: Sequence[Column]  # a column without a name of its own goes by its number
    chosen: Columns
    labelled: bool

    def holds_data(self, row: Row) -> bool:
        """False for empty rows, comments and the header, which joined files repeat."""
        is_comment = len(row.cells) == 1 < len(self.names) and row.cells[0].startswith("# ")
        return not (row.is_empty or is_comment or (self.header and row.cells == self.header.cells))

    def cells(self, row: Row) -> dict[Column, str]:
        width = len(self.names)
        if len(row.cells) < width or any(map(str.strip, row.cells[width:])):
            problem = f"expected {width} cells, as in the first row, but found {len(row.cells)}"
            raise LineError(row.line, f"{problem} in {row.line.text[:40]!r}")
        return dict(zip(self.names, row.cells, strict=False))

    def unchanged(self, row: Row) -> Passage:
        """A row without data. A header gains a name for the column of predictions."""
        if row.is_empty or not self.header or row.cells != self.header.cells:
            return Passage.between(row.line)
        text = with_cell(row.line.text, self.delimiter, "predicted")
        return Passage.between(row.line._replace(text=text))


def read(file: InputFile) -> Iterator[Passage]:
    delimiter, header_line = find_header(file) or (commonest_delimiter(file), None)
    rows = read_rows(file.lines(), delimiter)
    sample = list(islice(rows, SAMPLE_LINES))
    start = next((n for n, row in enumerate(sample) if not PREAMBLE.match(row.line.text)), None)
    if start is None:
        return
    if header_line and sample[start].line.number != header_line:
        problem = f"the header is on line {header_line}, so remove the lines above it"
        raise LineError(sample[start].line, problem)
    yield from (Passage.between(row.line) for row in sample[:start])

    sheet = _sheet(file, delimiter, sample[start:], has_header=bool(header_line))
    yield from read_sheet(sheet, sample[start:], chain(sample[start:], rows))


def read_sheet(sheet: Sheet, sample: Iterable[Row], rows: Iterable[Row]) -> Iterator[Passage]:
    """The `sample` of first rows decides whether a row holds a sentence or a word."""
    data = [sheet.cells(row) for row in sample if sheet.holds_data(row)]
    if _hold_sentences(data, sheet.chosen):
        return _sentence_rows(sheet, rows, data)
    return _word_rows(sheet, rows)


def recognise(file: InputFile) -> bool:
    """Besides tables with a header, take headerless ones that `columns` would misread."""
    if find_header(file):
        return True
    layout, delimiter = Layout.of(file.sample), commonest_delimiter(file)
    given = file.reading.numbered_columns(layout.width, file.labelled)
    if given and given.sentence:
        return True
    if layout.tabs:
        rows = [split_row(text, "\t") for text in file.sample if text.strip(" \t")]
        chosen = given or BY_WIDTH.get(layout.width, Columns())
        numbers = Columns._make(n and int(n) % (layout.width + 1) for n in chosen)
        cells = [dict[Column, str](enumerate(row, start=1)) for row in rows]
        return bool(numbers.label) and _hold_sentences(cells, numbers)
    has_one_column = layout.width == 1 and (file.labelled or bool(file.reading.columns))
    return delimiter in ",;" and (file.suffix == ".csv" or has_one_column)


def _sheet(file: InputFile, delimiter: str, sample: list[Row], has_header: bool) -> Sheet:
    first, *others = sample
    rows = [row.cells for row in sample if len(row.cells) == len(first.cells) and not row.is_empty]
    width = max((n for row in rows for n, cell in enumerate(row, 1) if cell.strip()), default=1)
    asked = file.reading.asked_columns
    if has_header or (asked and asked.has_names):
        names = column_names(first.cells[:width])
        chosen_by_name = choose_by_name(file, first.line, names)
        return Sheet(delimiter, first, names, chosen_by_name, file.labelled)

    chosen = given_by_number(file, first.line, width)
    chosen = chosen or (BY_WIDTH.get(width) if delimiter == "\t" else None)
    if not chosen:
        example = suggest_columns([by_number(rows[1:] or rows)]) or Columns(word=1, label=width)
        raise LineError(
            first.line,
            f"this looks like CSV, but the first row, {first.line.text[:60]!r}, is no header with "
            f"names such as sentence, word and label. Say what to read, as in {example.option}.",
        )
    header = None
    if (delimiter in ",;" or chosen.sentence) and not is_like_the_others(first, others, chosen):
        warn(f"{name_of(file.path)}:{first.line.number}: taking this row for a header.")
        header = first
    return Sheet(delimiter, header, range(1, width + 1), chosen, file.labelled)


def _hold_sentences(rows: list[dict[Column, str]], chosen: Columns) -> bool:
    """Whether most rows hold a list of words, or several words and as many labels."""

    def holds_sentence(cells: dict[Column, str]) -> bool:
        words, *labels = (cells.get(name, "") for name in (chosen.word or 1, chosen.label) if name)
        if is_printed_list(words) and words[1] in "'\"":
            return True
        lengths = {len(split_at_spaces(cell)) for cell in (words, *labels)}
        return len(lengths) == 1 and lengths.pop() > 1

    return share(map(holds_sentence, rows)) > 0.5


def _sentence_rows(
    sheet: Sheet, rows: Iterable[Row], sample: list[dict[Column, str]]
) -> Iterator[Passage]:
    """A column holds either printed lists, or text with spaces between the items."""
    word, pos, label, _ = sheet.chosen
    wanted = [name for name in (word, pos, label if sheet.labelled else None) if name]
    listed = {
        name for name in wanted if share(is_printed_list(cells[name]) for cells in sample) >= 0.5
    }

    def join(labels: Sequence[str]) -> str:
        return as_json(labels) if word in listed else " ".join(unbroken(x, " ") for x in labels)

    def parse(line: Line, cells: dict[Column, str]) -> Passage:
        items = {
            name: items_of(line, cells[name])
            if name in listed
            else re.findall(r"[^ \t\n]+", cells[name])
            for name in wanted
        }
        length, *other_lengths = set(map(len, items.values()))
        if other_lengths or not length:
            found = ", ".join(f"{len(items[name])} in {name!r}" for name in wanted)
            raise LineError(line, f"expected words, and a tag for each, but found {found}")
        table = Table({name: items.get(name, ()) for name in sheet.names}, sheet.chosen)
        return Passage(
            [line],
            table.sentence([line] * length, sheet.labelled),
            lambda labels: with_cell(line.text, sheet.delimiter, join(labels)),
            table=table,
        )

    for row in rows:
        yield parse(row.line, sheet.cells(row)) if sheet.holds_data(row) else sheet.unchanged(row)


def _word_rows(sheet: Sheet, rows: Iterable[Row]) -> Iterator[Passage]:
    """A new value in the sentence column starts a sentence. Without that column, a gap does."""
    group: list[Row] = []
    current = None
    for row in rows:
        if holds_data := sheet.holds_data(row):
            name = sheet.chosen.sentence
            sentence_id = (sheet.cells(row)[name].strip() if name else None) or current
            ends, current = sentence_id != current, sentence_id
        else:
            ends = not (sheet.chosen.sentence and row.is_empty)
        if group and ends:
            yield _sentence_of_rows(sheet, group)
            group = []
        if not (holds_data or group):
            yield sheet.unchanged(row)
        elif holds_data or not group[-1].is_empty:
            group.append(row)
        if len(group) > 2 * MAX_WORDS:
            yield _sentence_of_rows(sheet, group)  # whose columns may show what divides it
            raise LineError(group[0].line, TOO_LONG)
    if group:
        yield _sentence_of_rows(sheet, group)


def _sentence_of_rows(sheet: Sheet, group: list[Row]) -> Passage:
    rows = [row for row in group if not row.is_empty]
    cells, lines = [sheet.cells(row) for row in rows], [row.line for row in rows]
    for row, line in zip(cells, lines, strict=True):
        if any("\n" in row[name] for name in sheet.chosen[:3] if name):
            raise LineError(line, "a quote is left open, so that this cell runs over several lines")
    table = Table({name: [row[name] for row in cells] for name in sheet.names}, sheet.chosen)
    rewrite = partial(_rewrite, group, sheet.delimiter)
    sentence = table.sentence(lines, sheet.labelled)
    return Passage([row.line for row in group], sentence, rewrite, lines, table)


def _rewrite(rows: list[Row], delimiter: str, labels: Sequence[str]) -> str:
    remaining = iter(labels)
    return "\n".join(
        [
            row.line.text if row.is_empty else with_cell(row.line.text, delimiter, next(remaining))
            for row in rows
        ]
    )


FORMAT = Format(read, recognise, has_columns=True)
