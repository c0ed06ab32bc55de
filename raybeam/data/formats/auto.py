"""CCGbank's AUTO files, and those that parsers write: a header, and then a tree on one line."""

import re
from collections.abc import Iterator
from functools import partial

from raybeam.data.formats import stagged
from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.passages import LineError, Passage, sentence_of, split_at_spaces
from raybeam.text import Line

PART = re.compile(
    r"[ \t]*(?:\(<L ((?:[^ \t]+ +){4}(?:(?:[^ \t]+ +){2})??[^ \t]+?)>\)"  # a leaf's 5 or 7 fields
    r"|\(<T (?:[^ \t]+ +){2,3}?([0-9])>"  # an inner node's number of children
    r"|\))"
)
WORD_AND_POS = {5: (3, 2), 7: (1, 3)}  # by the number of fields; the category is the first


def read(file: InputFile) -> Iterator[Passage]:
    """Predictions are written as `.stagged`, since new categories would not fit the tree."""
    header: list[Line] = []
    for line in file.lines():
        if line.text.startswith("ID="):
            _check_has_tree(header)
            header = [line]
        elif not line.is_blank and not line.text.startswith("#"):
            words, postags, categories = zip(*_leaves(line), strict=True)
            sentence = sentence_of(words, postags, categories if file.labelled else None)
            yield Passage([*header, line], sentence, partial(stagged.write, sentence))
            header = []
    _check_has_tree(header)


def recognise(file: InputFile) -> bool:
    return file.most_lines(re.compile(r"ID=|\(<[LT] ").match)


def _check_has_tree(header: list[Line]) -> None:
    if header:
        raise LineError(header[0], "no tree follows this header; remove it if the parse failed")


def _leaves(line: Line) -> list[tuple[str, str, str]]:
    """Each leaf's word, original POS tag and category."""
    text, leaves, at = line.text.rstrip(" \t"), [], 0
    due = [1]  # how many children each open node still needs; the line itself needs one
    while at < len(text):
        if not (part := PART.match(text, at)):
            problem = f"expected a leaf or a node at column {at + 1}, but found {text[at:][:40]!r}"
            raise LineError(line, f"{problem}. The tree may be cut off.")
        leaf, children = part.groups()
        closes = not (leaf or children)
        if closes != (due[-1] == 0) or children == "0" or (closes and len(due) == 1):
            raise LineError(
                line, f"the brackets do not match the nodes' children at column {at + 1}"
            )
        if closes:
            due.pop()
        else:
            due[-1] -= 1
        if children:
            due.append(int(children))
        if leaf:
            fields = split_at_spaces(leaf)
            word, pos = WORD_AND_POS[len(fields)]
            leaves.append((fields[word], fields[pos], fields[0]))
        at = part.end()
    if len(due) > 1:
        raise LineError(line, "the tree is cut off")
    return leaves


FORMAT = Format(read, recognise, suffixes=(".auto",))
