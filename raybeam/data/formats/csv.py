"""Tables as spreadsheets and pandas save them, with commas or semicolons."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from raybeam.data.formats.columns import Layout
from raybeam.data.formats.header import HEADER_ROWS, is_header, with_header
from raybeam.data.formats.passages import LineError, trimmed
from raybeam.data.formats.tables import InputFile, Row, Table
from raybeam.text import Line


def read(file: InputFile) -> Table:
    delimiter = _delimiter(file) or ","

    def write(row: Row, cell: str) -> str:
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerow(["", cell])
        return row.line.text + text.getvalue().removesuffix("\r\n")

    return with_header(file, "csv", _rows(file.lines(), delimiter), write)


def recognise(file: InputFile) -> bool:
    """Without the suffix, commas are text, unless they divide a header or precede any space."""
    layout, delimiter, reading = Layout.of(file.sample), _delimiter(file), file.reading
    if layout.tabs:
        return False
    first_rows = _sample(file, delimiter or ",")[: HEADER_ROWS if delimiter else 1]
    has_header = any(is_header(file, cells) for cells in first_rows)
    if file.suffix == ".csv" or reading.format == "csv":
        return bool(delimiter or has_header or reading.wants_pairs)
    if not delimiter or has_header:
        return bool(delimiter)
    is_even = len(set(map(len, first_rows))) == 1 or layout.width == 1
    is_labelled = file.labelled or bool(reading.columns and not reading.units)
    return is_labelled and is_even and file.most_lines(lambda text: delimiter in text.split(" ")[0])


def _sample(file: InputFile, delimiter: str) -> list[list[str]]:
    lines = (f"{text}\n" for text in file.sample if not re.match(r"[ \t]*$|# |;;;( |$)", text))
    with suppress(csv.Error):
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return []


def _delimiter(file: InputFile) -> str | None:
    """The sign that gives most rows several cells, and most evenly."""
    fits = []
    for delimiter in ";,":
        rows = _sample(file, delimiter)
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if 2 * widths.total() > len(rows):
            fits.append((max(widths.values()), delimiter))
    return max(fits)[1] if fits else None


def _rows(lines: Iterable[Line], delimiter: str) -> Iterator[Row]:
    """A row with a line break inside quotes has the number of its first line."""
    taken: list[Line] = []

    def texts() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.text + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True):
            line = Line(taken[0].number, "\n".join([text for _, text in taken]))
            taken.clear()
            if "" in cells and len(raw := line.text.split(delimiter)) == len(cells):
                # `skipinitialspace` empties a cell that is a space, which may be a word.
                cells = [cell or before.strip('"') for cell, before in zip(cells, raw, strict=True)]
            if not "".join(cells).strip(" \t") or (len(cells) == 1 and line.text[:2] == "# "):
                yield Row(line, (), "break")
            else:
                yield Row(line, list(map(trimmed, cells)))
    except csv.Error as error:
        problem = f'not valid CSV ({error}). A quotation mark as a word is written """".'
        raise LineError(taken[0], problem) from None
