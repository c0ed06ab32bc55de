"""Passages, which every format is read into, and helpers for making them."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from raybeam.data.corpus import NO_POS, Sentence
from raybeam.data.reading import Column, Columns
from raybeam.errors import InputError, quoted
from raybeam.text import Line

DOCUMENT_START = re.compile(r"-DOCSTART-([ \t]|$)")
MAX_WORDS = 5000
TOO_LONG = (
    f"the sentence that starts here has over {MAX_WORDS:,} words. "
    "Most likely the breaks between sentences are missing."
)


class LineError(Exception):
    """Bad input on one line. The caller adds the file's name."""

    def __init__(self, line: Line | int, problem: str) -> None:
        super().__init__(f"{line.number if isinstance(line, Line) else line}: {problem}")


class Table(NamedTuple):
    """All the columns of one sentence, so that a warning can suggest better ones."""

    cells: Mapping[Column, Sequence[Any]]  # each column's values, one a word
    chosen: Columns

    @property
    def width(self) -> int:
        return len(self.cells)

    def column(self, name: Column | None, lines: Sequence[Line]) -> list[str]:
        """The values of a chosen column, none of which may be empty. `lines` are the words'."""
        values = list(self.cells[name]) if name else []
        for line, value in zip(lines, values, strict=False):
            if not (value if name == self.chosen.word else value.strip(" ")):
                raise LineError(line, f"column {name!r} is empty")
        return values

    def sentence(self, lines: Sequence[Line], labelled: bool) -> Sentence:
        word, pos, label, _ = self.chosen
        names = word, pos, label if labelled else None
        return sentence_of(*(self.column(name, lines) for name in names))


class Passage(NamedTuple):
    """A sentence, or the text between two sentences, with the way to write it back."""

    lines: Sequence[Line]
    sentence: Sentence | None
    rewrite: Callable[[Sequence[str]], str]  # from predicted labels to the text to print
    word_lines: Sequence[Line] = ()  # each word's line, in formats with a word a line
    table: Table | None = None  # in formats with columns

    @classmethod
    def between(cls, line: Line) -> Self:
        """A line that belongs to no sentence, and is written back as it is."""
        return cls([line], None, lambda _: "" if line.is_blank else line.text)

    def line_of(self, word: int) -> Line:
        return self.word_lines[word] if self.word_lines else self.lines[-1]

    def without_document_start(self) -> Self:
        """Drop the sentence if it is just `-DOCSTART-`, which converters keep from CoNLL-2003."""
        words = self.sentence.words if self.sentence else ()
        if len(words) != 1 or not DOCUMENT_START.fullmatch(words[0]):
            return self
        text = "\n".join(line.text for line in self.lines)
        return self._replace(sentence=None, rewrite=lambda _: text)


def sentence_of(
    words: Sequence[str], postags: Sequence[str] | None, labels: Sequence[str] | None
) -> Sentence:
    """The strings are interned, so that a corpus holds each only once."""
    sequences = words, postags or [NO_POS] * len(words), labels or []
    words, postags, labels = (tuple(map(sys.intern, sequence)) for sequence in sequences)
    return Sentence(words, postags, labels)


def split_at_spaces(text: str) -> list[str]:
    """Unlike `str.split`, this leaves a no-break space or U+2028 inside its word."""
    return re.findall(r"[^ \t]+", text)


def unbroken(cell: str, separator: str = "\t") -> str:
    """Return a word or label for a format without quotes, unless it would change the rows."""
    if not {"\n", "\r", "\t", separator}.isdisjoint(cell) or (separator == " " and not cell):
        raise InputError(
            f"This format cannot hold {quoted(cell)}, which would break its row. "
            "Give --n-best 1 to get JSON, or give the text as JSON Lines."
        )
    return cell


def trimmed(cell: str) -> str:
    """Remove the spaces around a cell. A cell of nothing but spaces is the word " "."""
    return cell.strip(" ") or cell[:1]


def group_lines(
    lines: Iterable[Line],
    separates: Callable[[str, bool], bool],
    parse: Callable[[list[Line]], Passage],
) -> Iterator[Passage]:
    """Group the lines of a format with a word a line into sentences, and parse each.

    A blank line ends a sentence. So does a line for which `separates(text, after_words)` is true.
    """
    group: list[Line] = []
    for line in lines:
        if line.is_blank or separates(line.text, bool(group)):
            if group:
                yield parse(group)
                group = []
            yield Passage.between(line)
        elif len(group) < 2 * MAX_WORDS:  # not every line is a word
            group.append(line)
        else:
            yield parse(group)  # whose columns may show what divides the sentences
            raise LineError(group[0], TOO_LONG)
    if group:
        yield parse(group)
