"""The rows and cells of CSV and TSV files."""

import ast
import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from raybeam.data.formats.columns import quoted, unquoted
from raybeam.data.formats.passages import LineError, split_at_spaces, trimmed, unbroken
from raybeam.text import Line

ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[0-9]++"""
# As Python, JSON or NumPy print a list. NumPy leaves out the commas.
LIST = re.compile(rf"\[\s*+(?:(?:{ITEM})[,\s]*+)*+\]")


class Row(NamedTuple):
    line: Line  # a row with a line break inside quotes has the number of its first line
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not "".join(self.cells).strip(" \t")


def read_rows(lines: Iterable[Line], delimiter: str) -> Iterator[Row]:
    """Commas and semicolons need quoting. Files with tabs often have none, and `"` is a word."""
    if delimiter in "\t ":
        yield from (Row(line, split_row(line.text, delimiter)) for line in lines)
        return
    taken: list[Line] = []

    def texts() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.text + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True):
            text = "\n".join(line.text for line in taken)
            yield Row(Line(taken[0].number, text), _keeping_spaces(cells, text, delimiter))
            taken.clear()
    except csv.Error as error:
        problem = f'not valid CSV ({error}). A quotation mark as a word is written """".'
        raise LineError(taken[0], problem) from None


def split_row(text: str, delimiter: str) -> list[str]:
    """Split one line on its own, forgiving unbalanced quotes."""
    if delimiter in "\t ":
        cells = text.split("\t") if delimiter == "\t" else split_at_spaces(text)
        return [unquoted(trimmed(cell)) for cell in cells]
    reader = csv.reader(
        [text[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
    )
    return list(map(trimmed, next(reader)))


def with_cell(text: str, delimiter: str, cell: str) -> str:
    """Append a cell to a row's text. As in reading, only commas and semicolons go with quotes."""
    if delimiter in "\t ":
        return text + delimiter + unbroken(cell, delimiter)
    return text + delimiter + (quoted(cell) if re.search(f'[{delimiter}"\n\r]', cell) else cell)


def is_printed_list(cell: str) -> bool:
    """Whether a cell is meant as a printed list. The text `[CLS] a [SEP]` is not."""
    return bool(re.match(r"""\[([\w.]+\()?['"].*\]$""", cell, re.S) or LIST.fullmatch(cell))


def items_of(line: Line, cell: str) -> list[str]:
    """The items of a printed list."""
    with suppress(SyntaxError, ValueError):
        if LIST.fullmatch(cell):
            items = [str(_literal(item)) for item in re.findall(ITEM, cell)]
            "".join(items).encode()  # an escape can spell half a character, which this refuses
            return items
    raise LineError(line, f"expected a list of strings or integers, but found {cell[:40]!r}")


def _literal(item: str) -> object:
    is_json = item[0] == '"' and not re.search(r"\\[xU]", item)
    return json.loads(item) if is_json else ast.literal_eval(item)


def _keeping_spaces(cells: list[str], text: str, delimiter: str) -> list[str]:
    """`skipinitialspace` empties a cell that is a space. It may be a word, so it is put back."""
    if "" in cells and len(raw := text.split(delimiter)) == len(cells):
        cells = [cell or before.strip('"') for cell, before in zip(cells, raw, strict=True)]
    return list(map(trimmed, cells))
