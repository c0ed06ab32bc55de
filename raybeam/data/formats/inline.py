"""A sentence on a line: as prose or words, as `word|POS|label` or `word/TAG`, or as CCGbank's tree.

Tokens of two parts are `word|label` in a corpus, and `word|POS` in text that is to be tagged.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from raybeam.data.formats.passages import LineError, NoLabels, split_at_spaces, unbroken
from raybeam.data.formats.tables import InputFile, Row, Table, share
from raybeam.data.prose import Splitter
from raybeam.text import Line

ALL_PARTS = "word", "pos", "label"
TREE_PART = re.compile(
    r"[ \t]*(?:\(<L ((?:[^ \t]+ +){4}(?:(?:[^ \t]+ +){2})??[^ \t]+?)>\)"  # a leaf's 5 or 7 fields
    r"|\(<T (?:[^ \t]+ +){2,3}?([0-9])>"  # an inner node's number of children
    r"|\))"
)
WORD_AND_POS = {5: (3, 2), 7: (1, 3)}  # by the number of fields; the category is the first


def format_of(file: InputFile) -> str | None:
    if file.most_lines(re.compile(r"ID=|\(<[LT] ").match):
        return "auto"
    if file.most_lines(lambda x: "\t" not in x and all("|" in t[1:] for t in split_at_spaces(x))):
        return "stagged"
    return "slashed" if _slash(file) else None


def read_text(file: InputFile, split: Callable[[str], list[str]] = split_at_spaces) -> Table:
    """Predictions are written as two columns."""
    if file.labelled:
        raise NoLabels(1, "plain text has no labels, so it can only be tagged")

    def write(row: Row, labels: Sequence[str]) -> str:
        return "".join(f"{w}\t{unbroken(x)}\n" for w, x in zip(row.cells[0], labels, strict=True))

    rows = (Row(line, [words]) for line in file.lines() if (words := split(line.text)))
    return Table("text", ["word"], rows, write)


def read_raw(file: InputFile) -> Table:
    return read_text(file, (file.splitter or Splitter()).split)


def read_slashed(file: InputFile) -> Table:
    return read_stagged(file, _slash(file) or "/")


def read_stagged(file: InputFile, sign: str = "|") -> Table:
    """A line may also hold one token, with blank lines between the sentences."""
    sample = [tokens for text in file.sample if (tokens := _tokens(text, sign))]
    threes = share(token.count(sign) >= 2 for tokens in sample for token in tokens)
    has_three = threes > 0.5 if file.labelled else threes == 1
    names = ALL_PARTS if has_three else ("word", "label" if file.labelled else "pos")
    is_column = len(file.heights) > 1 and max(file.heights) > 1 and set(map(len, sample)) == {1}

    def row_of(line: Line) -> Row:
        tokens = _tokens(line.text, sign)
        parts = [token.rsplit(sign, len(names) - 1) for token in tokens]  # a word may hold the sign
        for token, found in zip(tokens, parts, strict=True):
            if len(found) < len(names) or not all(found):
                raise LineError(line, f"expected {sign.join(names)}, but found {token[:40]!r}")
        if is_column and len(parts) > 1:
            raise LineError(line, "expected one token, as on the file's other lines")
        cells = parts[0] if is_column and parts else list(map(list, zip(*parts, strict=True)))
        return Row(line, cells, "data" if cells else "break")

    write = partial(_write, sign, 1 + ("pos" in names))
    return Table("stagged", names, map(row_of, file.lines()), write)


def read_auto(file: InputFile) -> Table:
    """Predictions are written as `.stagged`, since new categories would not fit the tree."""

    def rows() -> Iterator[Row]:
        header = None
        for line in file.lines():
            if line.text.startswith("ID="):
                if header:
                    break
                header = line
            elif not line.is_blank and not line.text.startswith("#"):
                yield Row(line, list(map(list, zip(*_leaves(line), strict=True))))
                header = None
        if header:
            raise LineError(header, "no tree follows this header; remove it if the parse failed")

    return Table("auto", ALL_PARTS, rows(), partial(_write, "|", 2))


def _write(sign: str, kept: int, row: Row, labels: str | Sequence[str]) -> str:
    if isinstance(labels, str):
        return sign.join([*row.cells[:kept], unbroken(labels, " ")])
    tokens = zip(*row.cells[:kept], (unbroken(label, " ") for label in labels), strict=True)
    return " ".join(map(sign.join, tokens))


def _tokens(text: str, sign: str) -> list[str]:
    """A comment has none. A sentence whose first word, `#tag`, has lost its tags is no comment."""
    tokens = split_at_spaces(text)
    if tokens and tokens[0].startswith("#") and sign not in tokens[0][1:]:
        return tokens if tokens[1:] and all(sign in token[1:] for token in tokens[1:]) else []
    return tokens


def _slash(file: InputFile) -> str | None:
    """Text to be tagged may be just `and/or`, so there the model must know the tags."""

    def fits(sign: str, line: str) -> bool:
        tokens = [token.rpartition(sign) for token in split_at_spaces(line)]
        if "\t" in line.lstrip("\t") or not all(map(all, tokens)):
            return False
        return file.labelled or any(tag in file.known_tags for _, _, tag in tokens)

    return next((sign for sign in "/_" if file.most_lines(partial(fits, sign))), None)


def _leaves(line: Line) -> list[tuple[str, str, str]]:
    """Each leaf's word, original POS tag and category."""
    text, leaves, at = line.text.rstrip(" \t"), [], 0
    due = [1]  # how many children each open node still needs; the line itself needs one
    while at < len(text):
        if not (part := TREE_PART.match(text, at)):
            problem = f"expected a leaf or a node at column {at + 1}, but found {text[at:][:40]!r}"
            raise LineError(line, f"{problem}. The tree may be cut off.")
        leaf, children = part.groups()
        closes = not (leaf or children)
        if closes != (due[-1] == 0) or children == "0" or (closes and len(due) == 1):
            raise LineError(line, f"the brackets do not match the nodes at column {at + 1}")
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
