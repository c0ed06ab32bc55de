"""Tokens of the form `word/TAG`, as in NLTK, or `word_TAG`, as in OpenNLP.

Apart from the separator, this is the `stagged` format.
"""

from collections.abc import Iterator
from functools import partial

from raybeam.data.formats import stagged
from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import Passage, split_at_spaces


def read(file: InputFile) -> Iterator[Passage]:
    return stagged.read(file, _separator(file) or "/")


def recognise(file: InputFile) -> bool:
    return bool(_separator(file))


def _separator(file: InputFile) -> str | None:
    return next((sign for sign in "/_" if file.most_lines(partial(_fits, file, sign))), None)


def _fits(file: InputFile, separator: str, line: str) -> bool:
    """Text to be tagged may be just `and/or`, so there the model must know the tags."""
    tokens = [token.rpartition(separator) for token in split_at_spaces(line)]
    if "\t" in line.lstrip("\t") or not all(map(all, tokens)):
        return False
    return file.labelled or any(tag in file.known_tags for _, _, tag in tokens)


FORMAT = Format(read, recognise)
