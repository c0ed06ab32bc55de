"""Passages, which every file is read into, and the errors of reading."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from raybeam.data.corpus import NO_POS, Sentence
from raybeam.errors import InputError, quoted
from raybeam.text import Line

DOCUMENT_START = re.compile(r"-DOCSTART-([ \t]|$)")
TOKEN = re.compile(r"[^ \t\n]+")


class LineError(InputError):
    """Bad input on one line. Whoever opened the file adds its name."""

    def __init__(self, line: Line | int, problem: str) -> None:
        super().__init__(f"{line.number if isinstance(line, Line) else line}: {problem}")


class NoLabels(LineError):
    """The file has no labels or targets, as a shared task's test file may not."""


class Passage(NamedTuple):
    """A sentence, or the text between two sentences, with the way to write it back."""

    lines: Sequence[Line]
    sentence: Sentence | None
    rewrite: Callable[[Sequence[str]], str]  # from predicted labels to the text to print
    numbers: Sequence[int] = ()  # of each word's line
    text: str | None = None  # what the words are slices of, where the file has it

    @classmethod
    def between(cls, line: Line) -> Self:
        """A line that belongs to no sentence, and is written back as it is."""
        return cls([line], None, lambda _: "" if line.is_blank else line.text)


def sentence_of(
    words: Sequence[str], postags: Sequence[str] | None, labels: Sequence[str] | None
) -> Sentence:
    """The strings are interned, so that a corpus holds each only once."""
    sequences = words, postags or [NO_POS] * len(words), labels or []
    words, postags, labels = (tuple(map(sys.intern, sequence)) for sequence in sequences)
    return Sentence(words, postags, labels)


def split_at_spaces(text: str) -> list[str]:
    """Unlike `str.split`, this leaves a no-break space or U+2028 inside its word."""
    return TOKEN.findall(text)


def trimmed(cell: str) -> str:
    """Remove the spaces around a cell. A cell of nothing but spaces is the word " "."""
    return cell.strip(" ") or cell[:1]


def unbroken(cell: str, separator: str = "\t") -> str:
    """Return a word or label for a format without quotes, unless it would change the rows."""
    if not {"\n", "\r", "\t", separator}.isdisjoint(cell) or (separator == " " and not cell):
        raise InputError(
            f"This format cannot hold {quoted(cell)}, which would break its row. "
            "Give --n-best 1 to get JSON, or give the text as JSON Lines."
        )
    return cell
