"""Finding the header row of a text file, below any title."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise

from raybeam.data.formats.roles import usual_columns
from raybeam.data.formats.tables import SAMPLE_LINES, InputFile, Row, Table
from raybeam.data.reading import Column, Columns, parts_of
from raybeam.data.spans import span_type

HEADER_ROWS = 10  # how far down a header is looked for
SIDE = re.compile(r"(?i)(source|src|input|target|tgt|output|english)(?![a-z])")
NAME = re.compile(r"[^\W\d][\w #/.-]{1,30}")
CAPITALS = re.compile(r"[!-`{-~]+")  # or digits or signs


def with_header(
    file: InputFile, name: str, rows: Iterator[Row], write: Callable[..., str], width: int = 0
) -> Table:
    """Make a table of rows. The header names its columns, and gains a name for the predictions."""
    sample = list(islice(rows, SAMPLE_LINES))
    data = [row for row in sample if row.kind == "data"]
    usual = max(Counter(len(row.cells) for row in data).items(), key=lambda n: n[::-1], default=[1])
    filled = (n for row in data for n, cell in enumerate(row.cells[: usual[0]], 1) if cell.strip())
    width = width or max(filled, default=1)
    header, top = _find_header(file, data, width)

    def marked(row: Row) -> Row:
        if header and row.cells == header.cells:  # joined files repeat it
            return Row(row.line._replace(text=write(row, "predicted")), (), "break")
        return Row(row.line, (), "break") if row.line.number < top else row

    names = _names(header.cells, width) if header else range(1, width + 1)
    rows = chain(sample, rows)
    return Table(name, names, map(marked, rows) if top else rows, write)


def is_header(file: InputFile, cells: Sequence[str], is_first: bool = True) -> bool:
    """`word` and `text` are also ordinary words, so only in the first row may one name do."""
    given = Columns.parse(file.reading.columns) if file.reading.columns else Columns()
    wanted = {p.casefold() for c in given if c for p in [c, *parts_of(c)] if isinstance(p, str)}
    named = [cell for cell in cells if cell.casefold() in wanted]

    def usual(*roles: str) -> set[str]:
        found = [*named, *(name for role in roles for name in usual_columns(cells, role))]
        return {str(name).casefold() for name in found}

    words, tags = usual("word"), usual("label", "sentence", "pos")
    for ones, others in (words, tags), (usual("source"), usual("target", "features")):
        if ones and others and len(ones | others) > 1:
            return True
    if is_first and file.suffix == ".csv" and usual("word", "source"):
        return not any(cell.count(" ") > 1 for cell in cells) or not file.reading.wants_pairs
    are_names = all(re.fullmatch(r"\w+( ?[\w/]{2,})?", cell) for cell in cells)
    if not (is_first and cells[1:] and are_names):
        return False
    is_unbroken = file.labelled and len(file.heights) < 3 and not cells[-1].isupper()
    may_be_pairs = file.reading.wants_pairs or is_unbroken
    return bool(named) or (may_be_pairs and any(map(SIDE.match, cells)))


def _find_header(file: InputFile, data: Sequence[Row], width: int) -> tuple[Row | None, int]:
    """Return the header, and the number of the line above which there are only titles."""
    for above, row in pairwise(data[:HEADER_ROWS]):
        stands_apart = row.line.number > above.line.number + 1 and row.cells != data[0].cells
        if stands_apart and is_header(file, row.cells, is_first=False):
            return row, row.line.number
    for n, row in enumerate(data[:HEADER_ROWS]):
        cells, below = row.cells, data[n + 1 :]
        is_pandas = file.suffix == ".csv" and re.fullmatch(",?0,1(,[0-9]+)*", ",".join(cells))
        if is_header(file, cells) or is_pandas or _stands_out(cells[:width], below):
            return row, row.line.number
        if sum(map(bool, cells)) >= min(2, width):
            stands_apart = n > 0 and row.line.number > data[n - 1].line.number + 1
            has_title = stands_apart and len(file.heights) == 2 and len(below) > 5
            return None, row.line.number if has_title else 0
    return None, 0


def _stands_out(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """Whether a row has only names, of which one stands over numbers or tags and is neither."""
    names = cells if cells[0] else cells[1:]  # an index has no name
    if not names[1:] or not all(NAME.fullmatch(x) and not span_type(x) for x in names):
        return False
    columns = zip(*(row.cells for row in below if len(row.cells) >= len(cells)), strict=False)
    code = CAPITALS if len(below) >= 20 else re.compile("O|[0-9]+")  # a few tags prove nothing
    is_shouted = usual_columns(cells, "word") and all(map(str.isupper, names))
    return any(
        len(set(values)) > 1 and all(code.fullmatch(x) or span_type(x) for x in values)
        for name, values in zip(cells, columns, strict=False)
        if name not in values and (is_shouted or not name.isupper())
    )


def _names(header: Sequence[str], width: int) -> list[Column]:
    """A column goes by its number if `--columns` could not tell it by its name."""
    names, counts = [*header, *[""] * width][:width], Counter(header)
    return [
        name if name.strip(" -0123456789") and "," not in name and counts[name] == 1 else number
        for number, name in enumerate(names, start=1)
    ]
