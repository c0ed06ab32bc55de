"""Tokens of the form `word/TAG`, as in the Brown corpus and NLTK. Otherwise it is `stagged`."""

import re
from functools import partial

from raybeam.data.formats import stagged
from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import split_at_spaces

TOKEN = re.compile(r".+/[^/]+")


def recognise(file: InputFile) -> bool:
    """Text to be tagged may be just `and/or`, so there the model must know the tags."""

    def fits(line: str) -> bool:
        tokens = split_at_spaces(line)
        if "\t" in line.lstrip("\t") or not all(map(TOKEN.fullmatch, tokens)):
            return False
        return file.labelled or any(t.rpartition("/")[2] in file.known_tags for t in tokens)

    return file.most_lines(fits)


FORMAT = Format(partial(stagged.read, separator="/"), recognise)
