"""Tokens of the form `word|POS|label`, as C&C and spaCy's IOB files have them.

A line holds a sentence; or else a token, with blank lines between sentences. Tokens of two parts
are `word|label` in a corpus, and `word|POS` in text that is to be tagged.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from raybeam.data.corpus import Sentence
from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import (
    LineError,
    Passage,
    group_lines,
    sentence_of,
    split_at_spaces,
    unbroken,
)
from raybeam.text import Line


def read(file: InputFile, separator: str = "|") -> Iterator[Passage]:
    def is_preface(text: str, after_words: bool = False) -> bool:
        return _is_preface(split_at_spaces(text), separator)

    sample = [split_at_spaces(text) for text in file.sample if not is_preface(text)]
    counts = [token.count(separator) for tokens in sample for token in tokens]
    mostly_three_parts = 2 * sum(count >= 2 for count in counts) > len(counts)

    def parse(lines: list[Line]) -> Passage:
        tokens = [(line, token) for line in lines for token in split_at_spaces(line.text)]
        if file.labelled:
            roles = ("word", "POS", "category") if mostly_three_parts else ("word", "label")
        elif all(token.count(separator) >= 2 for _, token in tokens):
            roles = "word", "POS", "category"
        else:
            roles = "word", "POS"
        rows = [_parts(line, token, separator, roles) for line, token in tokens]
        parts = dict(zip(roles, zip(*rows, strict=True), strict=True))
        labels = parts[roles[-1]] if file.labelled else None
        sentence = sentence_of(parts["word"], parts.get("POS"), labels)
        is_column = len(lines) > 1
        rewrite = partial(write, sentence, separator=separator, between="\n" if is_column else " ")
        return Passage(lines, sentence, rewrite, word_lines=lines if is_column else ())

    if _has_a_token_a_line(sample):
        return group_lines(file.lines(), is_preface, parse)
    return (
        Passage.between(line) if line.is_blank or is_preface(line.text) else parse([line])
        for line in file.lines()
    )


def recognise(file: InputFile) -> bool:
    return file.most_lines(
        lambda line: "\t" not in line and all("|" in token[1:] for token in split_at_spaces(line))
    )


def write(
    sentence: Sentence, labels: Sequence[str], separator: str = "|", between: str = " "
) -> str:
    tokens = zip(sentence.words, sentence.postags, (unbroken(x, " ") for x in labels), strict=True)
    return between.join(separator.join(filter(None, parts)) for parts in tokens)


def _parts(line: Line, token: str, separator: str, roles: Sequence[str]) -> list[str]:
    parts = token.rsplit(separator, len(roles) - 1)  # the word may hold the separator
    if len(parts) < len(roles) or not all(parts):
        raise LineError(line, f"expected {separator.join(roles)}, but found {token[:40]!r}")
    return parts


def _has_a_token_a_line(sample: list[list[str]]) -> bool:
    heights = [len(list(lines)) for filled, lines in groupby(sample, key=bool) if filled]
    return len(heights) > 1 and max(heights) > 1 and all(len(tokens) <= 1 for tokens in sample)


def _is_preface(tokens: Sequence[str], separator: str) -> bool:
    """Whether a line is a comment, and not a sentence whose first word, `#tag`, lost its tags."""
    if not tokens or not tokens[0].startswith("#"):
        return False
    first, *others = (separator in token[1:] for token in tokens)
    return not first and not (others and all(others))


FORMAT = Format(read, recognise, suffixes=(".stagged",))
