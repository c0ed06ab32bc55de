"""What every format is read into."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from raybeam.data.corpus import NO_POS, Sentence
from raybeam.data.reading import Reading
from raybeam.text import Line

DOCUMENT_START = re.compile(r"-DOCSTART-([ \t]|$)")
MAX_WORDS = 5000
TOO_LONG = (
    f"the sentence that starts here has over {MAX_WORDS:,} words. "
    "Most likely the breaks between sentences are missing."
)


class LineError(Exception):
    def __init__(self, line: Line, problem: str) -> None:
        super().__init__(f"{line.number}: {problem}")


class Source(NamedTuple):
    lines: Iterator[Line]
    sample: list[str]  # the first of them again
    reading: Reading
    labelled: bool  # whether labels are wanted


class Passage(NamedTuple):
    """A sentence, or a line between sentences, and the way to write it back with labels."""

    lines: Sequence[Line]
    sentence: Sentence | None
    rewrite: Callable[[Sequence[str]], str]

    @classmethod
    def between(cls, line: Line) -> Self:
        return cls([line], None, lambda _: "" if line.is_blank else line.text)

    def without_document_start(self) -> Self:
        """Converters carry that line of the column files over to other formats, as a sentence."""
        words = self.sentence.words if self.sentence else ()
        if len(words) != 1 or not DOCUMENT_START.fullmatch(words[0]):
            return self
        text = "\n".join(line.text for line in self.lines)
        return self._replace(sentence=None, rewrite=lambda _: text)


def sentence_of(
    words: Sequence[str], postags: Sequence[str] | None, labels: Sequence[str] | None
) -> Sentence:
    """Symbols are interned, so that a corpus holds each once."""
    sequences = words, postags or [NO_POS] * len(words), labels or []
    words, postags, labels = (tuple(map(sys.intern, sequence)) for sequence in sequences)
    return Sentence(words, postags, labels)


def split_at_spaces(text: str) -> list[str]:
    """Unlike `str.split`, this leaves a no-break space or U+2028 inside its word."""
    return re.findall(r"[^ \t]+", text)


def blocks(
    lines: Iterable[Line],
    stands_between: Callable[[str, bool], bool],
    parse: Callable[[list[Line]], Passage],
) -> Iterator[Passage]:
    """For formats with a word a line. `stands_between` gets a line, and if words precede it."""
    rows: list[Line] = []
    for line in lines:
        if line.is_blank or stands_between(line.text, bool(rows)):
            if rows:
                yield parse(rows)
                rows = []
            yield Passage.between(line)
        elif len(rows) < 2 * MAX_WORDS:  # not all rows are words
            rows.append(line)
        else:
            raise LineError(rows[0], TOO_LONG)
    if rows:
        yield parse(rows)
