"""An open file, and the table of rows and columns that every container makes of one."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from raybeam.data.formats.passages import LineError
from raybeam.data.prose import Splitter
from raybeam.data.reading import Column, Reading, parts_of
from raybeam.errors import warn
from raybeam.text import MAX_LINE, Line, decode_lines, name_of, suffix_of

SAMPLE_LINES = 200
MAX_ARRAY_LINE = 2**30  # characters; a JSON array is often saved as one line


@dataclass
class InputFile:
    """It may be a pipe, so it is read only once: by `lines`, or from `stream`."""

    path: Path
    stream: Any
    reading: Reading
    labelled: bool = True  # whether labels are wanted
    known_tags: Container[str] = ()  # the POS tags and labels of the model that will tag the file
    splitter: Splitter | None = None  # that model's; without one, no text is taken for raw

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    @cached_property
    def sample(self) -> list[str]:
        """The first lines, from which formats are recognised."""
        return [line.text for line in self._split_lines[0]]

    @property
    def heights(self) -> list[int]:
        """How many lines the sample has between each two blank ones."""
        groups = groupby(self.sample, key=lambda text: bool(text.strip(" \t")))
        return [len(list(lines)) for filled, lines in groups if filled]

    def lines(self) -> Iterator[Line]:
        return chain(*self._split_lines)

    def most_lines(self, fits: Callable[[str], object]) -> bool:
        """Formats go by the majority, so that one bad line gets the error of the right format."""
        lines = [line.rstrip(" \t") for line in self.sample if not line.startswith("# ")]
        return share(fits(line) for line in lines if line) > 0.5

    def splitter_for(self, texts: Iterable[str], otherwise: str) -> Splitter | None:
        """Return the splitter, and say so, if these are running text."""
        if not self.splitter or self.splitter.is_split(texts, if_unclear=True):
            return None
        warn(f"Splitting running text into words. If they are split already, {otherwise}.")
        return self.splitter

    def is_mostly_raw(self) -> bool:
        splitter = self.splitter
        return splitter is not None and self.most_lines(lambda line: splitter.rawness(line) > 0)

    @cached_property
    def _split_lines(self) -> tuple[list[Line], Iterator[Line]]:
        limit = MAX_ARRAY_LINE if b"[{" in self.stream.peek(5)[:5] else MAX_LINE
        rest = decode_lines(self.stream, self.path, limit)
        return list(islice(rest, SAMPLE_LINES)), rest


class Row(NamedTuple):
    """A break, such as a blank line or a comment, ends a sentence. An aside lies within one."""

    line: Line
    cells: Sequence[Any] = ()  # strings, or lists with an item for each word
    kind: Literal["data", "break", "aside"] = "data"


@dataclass
class Table:
    format: str
    names: Sequence[Column]  # a column without a name of its own goes by its number
    rows: Iterator[Row]
    write: Callable[[Row, Any], str] = lambda row, _: row.line.text  # adds the predicted cell
    classes: Mapping[Column, Sequence[str]] = field(default_factory=dict)  # of integer tags
    between: str = ""  # what divides the cells, as a message says it

    def __post_init__(self) -> None:
        self.sample = list(islice(self.rows, SAMPLE_LINES))
        while not any(row.kind == "data" for row in self.sample[-SAMPLE_LINES:]):
            if not (more := list(islice(self.rows, SAMPLE_LINES))):
                break
            self.sample += more
        self.rows = chain(self.sample, self.rows)
        self.data = [row for row in self.sample if row.kind == "data"]
        self.start = self.data[0].line.number if self.data else 1
        self.width = len(self.names)
        self.is_named = any(isinstance(name, str) for name in self.names)
        self.is_ragged = any(len(row.cells) != self.width for row in self.data)

    def places(self, column: Column) -> list[int]:
        """Where a column is in a row, or where those are that `+` joins."""
        parts = [column] if column in self.names else parts_of(column)
        return [c - (c > 0) if isinstance(c, int) else self.names.index(c) for c in parts]

    def values(self, column: Column) -> list[Any]:
        """A column's cells in the first rows."""
        place = self.places(column)[0]
        return [row.cells[place] for row in self.data if len(row.cells) >= self.width]

    def blocks(self) -> list[list[Row]]:
        """The first rows that have all their cells, as the breaks divide them."""
        groups = groupby(self.sample, key=lambda row: row.kind == "break")
        runs = (rows for is_break, rows in groups if not is_break)
        whole = ([row for row in rows if len(row.cells) >= self.width] for rows in runs)
        return list(filter(None, whole))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before the line of a `LineError`."""
    try:
        yield
    except LineError as error:
        error.args = (f"{name_of(path)}:{error}",)
        raise


def share(votes: Iterable[object]) -> float:
    """The share of true values, or 0 if there are none at all."""
    counted = list(map(bool, votes))
    return sum(counted) / max(len(counted), 1)


def is_number(cell: object) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+([.:_-][0-9]+)*", str(cell)))
