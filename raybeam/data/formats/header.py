"""Finding the delimiter and the header row of a CSV or TSV file."""

from collections import Counter
from collections.abc import Sequence

from raybeam.data.formats.advice import share
from raybeam.data.formats.columns import Layout
from raybeam.data.formats.delimited import Row, split_row
from raybeam.data.formats.interface import InputFile
from raybeam.data.formats.passages import split_at_spaces
from raybeam.data.formats.selection import usual_columns
from raybeam.data.reading import Column, Columns
from raybeam.data.spans import mark_spans

HEADER_LINES = 10  # how far down a header is looked for


def find_header(file: InputFile) -> tuple[str, int] | None:
    """The delimiter and line number of the first row whose cells are names of columns."""
    for number, text in enumerate(file.sample[:HEADER_LINES], start=1):
        for delimiter in "\t;, " if not text.startswith("# ") else "":
            if _is_header(file, split_row(text, delimiter), delimiter, number):
                return delimiter, number
    return None


def commonest_delimiter(file: InputFile) -> str:
    rows = [text for text in file.sample if text.strip(" \t") and not text.startswith("# ")]
    return next((d for d in "\t;," if share(d in row for row in rows) > 0.5), " ")


def column_names(header: Sequence[str]) -> list[Column]:
    """A column goes by its number if `--columns` could not tell it by its name."""
    counts = Counter(header)
    return [
        name if name.strip(" -0123456789") and "," not in name and counts[name] == 1 else number
        for number, name in enumerate(header, start=1)
    ]


def is_like_the_others(first: Row, others: Sequence[Row], chosen: Columns) -> bool:
    """Whether a first row without known names is data: its tags or its sentence id recur."""
    places = [int(number) - 1 for number in chosen[1:] if number]
    return not (places and others) or any(
        mark_spans(split_at_spaces(first.cells[n]))
        or any(row.cells[n : n + 1] == [first.cells[n]] for row in others)
        for n in places
    )


def _is_header(file: InputFile, cells: list[str], delimiter: str, number: int) -> bool:
    """`word` and `text` are also ordinary words, so one known name is seldom enough."""
    given = Columns.parse(file.reading.columns) if file.reading.columns else Columns()
    wanted = {name.casefold() for name in given if isinstance(name, str)}
    named = {cell for cell in cells if cell.casefold() in wanted}
    if not (words := {*named, *usual_columns(cells, "word")}):
        return False
    roles = ["label", "sentence"]
    if number == 1 and not file.labelled:  # elsewhere, `POS` is the Penn Treebank's tag
        roles.append("pos")
    others = {*named, *(name for role in roles for name in usual_columns(cells, role))}
    has_two_names = bool(others) and len({str(name).casefold() for name in words | others}) > 1

    if delimiter == "\t":
        return has_two_names
    if delimiter == " ":  # in a file to be tagged, it may be a line of text
        is_plausible = file.labelled or len(words | others) == len(cells)
        return has_two_names and is_plausible and Layout.of(file.sample).width == len(cells)
    commonest = commonest_delimiter(file)
    if number == 1 and commonest == " " and (file.suffix == ".csv" or " " not in "".join(cells)):
        commonest = delimiter  # there is one column, or most lines lie inside quoted cells
    if file.suffix == ".csv" and number == 1:  # the suffix is evidence too
        return commonest == delimiter and (
            len(cells) > 1 or (delimiter == "," and not file.labelled)
        )
    return has_two_names and commonest == delimiter
