"""A cell that holds a whole sentence: as a list, a printed list, or text with spaces."""

import ast
import json
import re
from operator import eq
from typing import Any

from raybeam.data.formats.passages import split_at_spaces
from raybeam.data.formats.tables import InputFile, Table, share
from raybeam.data.prose import is_text
from raybeam.data.reading import Column, Columns

ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[0-9]++"""
# As Python, JSON or NumPy print a list. NumPy leaves out the commas.
LIST = re.compile(rf"\[\s*+(?:(?:{ITEM})[,\s]*+)*+\]")


def is_printed_list(cell: Any) -> bool:
    """Whether a cell is meant as a printed list. The text `[CLS] a [SEP]` is not."""
    start = r"""\[([\w.]+\()?['"].*\]$"""
    return isinstance(cell, str) and bool(re.match(start, cell, re.S) or LIST.fullmatch(cell))


def items_of(cell: Any, is_printed: bool = True) -> list[Any]:
    if not isinstance(cell, str):
        return cell or []
    if is_printed and LIST.fullmatch(cell):
        return [_literal(item) for item in re.findall(ITEM, cell)]
    return split_at_spaces(cell)


def holds_sentences(table: Table, chosen: Columns) -> bool:
    """Whether most rows hold a list of words, or several words and as many labels."""

    def holds_sentence(words: Any, *labels: Any) -> bool:
        if list in map(type, (words, *labels)) or (is_printed_list(words) and words[1] in "'\""):
            return True
        lengths = {len(items_of(cell)) for cell in (words, *labels)}
        return len(lengths) == 1 and lengths.pop() > 1 and bool(labels or table.is_named)

    columns = [table.values(column) for column in (chosen.word, chosen.label) if column]
    return share(map(holds_sentence, *columns)) > 0.5


def text_column(file: InputFile, table: Table, chosen: Columns) -> Column | None:
    """The column whose cells are sentences without tags. Without a header, it may follow an id."""
    is_open = not (table.is_named or file.reading.asked_columns)
    for column in filter(None, [chosen.word, *(table.names if is_open else ())]):
        cells = [cell for cell in table.values(column) if cell]
        if column != chosen.word and 2 * len(set(cells)) <= len(cells):
            continue  # each word's row may repeat its sentence
        if list in map(type, cells) or share(map(is_printed_list, cells)) >= 0.5:
            return None
        if share(map(is_text, cells)) >= 0.5 or holds_sentences(table, Columns(column)):
            tags = {chosen.pos, chosen.label} - {column}
            lengths = [[len(items_of(x)) for x in table.values(c)] for c in (column, *tags) if c]
            has_tags = any(share(map(eq, lengths[0], other)) > 0.5 for other in lengths[1:])
            return None if has_tags else column
    return None


def _literal(item: str) -> str | None:
    """None stands for an item with a bad escape."""
    is_json = item[0] == '"' and not re.search(r"\\[xU]", item)
    try:
        return str(json.loads(item) if is_json else ast.literal_eval(item))
    except (SyntaxError, ValueError):
        return None
