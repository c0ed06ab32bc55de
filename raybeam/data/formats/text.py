"""Tokenised text: a sentence a line, with spaces between its words."""

from collections.abc import Iterator, Sequence
from functools import partial

from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import LineError, Passage, sentence_of, split_at_spaces, unbroken


def read(file: InputFile) -> Iterator[Passage]:
    """Predictions are written as two columns."""
    for line in file.lines():
        if words := split_at_spaces(line.text):
            if file.labelled:
                raise LineError(line, "plain text has no labels, so it can only be tagged")
            yield Passage([line], sentence_of(words, None, None), partial(_rewrite, words))


def _rewrite(words: Sequence[str], labels: Sequence[str]) -> str:
    return "".join(
        f"{word}\t{unbroken(label)}\n" for word, label in zip(words, labels, strict=True)
    )


FORMAT = Format(read, recognise=lambda file: True)
