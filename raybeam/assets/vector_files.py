"""Reading word vectors from the text files of GloVe, fastText and word2vec."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raybeam.errors import InputError, quoted
from raybeam.text import MAX_LINE, name_of, open_bytes

HEADER = re.compile(rb" *([0-9]{1,18}) +([0-9]{1,9})")  # the numbers of words and of dimensions
NUMBER = re.compile(rb"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf)", re.I)
LINES_AT_ONCE = 4096
LARGEST = float(np.finfo(np.float16).max)


class Entry(NamedTuple):
    line: int
    word: bytes
    numbers: bytes


def read_vectors(path: Path) -> tuple[list[bytes], NDArray[np.float16]]:
    """Return the words, and their vectors as [words, dim].

    Words stay bytes, since word2vec cuts long ones in the middle of a character.
    """
    words: list[bytes] = []
    blocks, entries = [], _entries(path)
    while block := list(islice(entries, LINES_AT_ONCE)):
        words += (entry.word for entry in block)
        blocks.append(_table(block, path))
    if not words:
        raise InputError(f"{name_of(path)}: there are no word vectors in it.")
    return words, np.concatenate(blocks)


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    is_counted = False
    with open_bytes(path) as stream:
        for number, raw in enumerate(iter(lambda: stream.readline(MAX_LINE), b""), 1):
            line = raw.removeprefix(codecs.BOM_UTF8).rstrip().replace(b"\t", b" ")
            if b"\0" in line or (number == 2 and is_counted and _is_binary(line)):
                what = "word2vec's binary format" if number > 1 and is_counted else "not text"
                cure = "Give the vectors as UTF-8 text, such as a .txt or .vec file, unzipped."
                raise InputError(f"{name_of(path)}:{number}: this is {what}. {cure}")
            is_counted = bool(HEADER.fullmatch(line)) if number == 1 else is_counted
            if len(raw) == MAX_LINE or (number == 1 and b"\r" in line):
                raise InputError(f"{name_of(path)}:{number}: each line must end with LF or CRLF.")
            if line:
                yield number, line


def _is_binary(line: bytes) -> bool:
    """Whether the numbers after the word are bytes, and not digits."""
    _, _, numbers = line.partition(b" ")
    return not NUMBER.fullmatch(line.split()[-1] if numbers else b"0") and not numbers.isascii()


def _entries(path: Path) -> Iterator[Entry]:
    lines, name = _lines(path), name_of(path)
    if not (first := next(lines, None)):
        return
    if header := HEADER.fullmatch(first[1]):
        dim = int(header[2])
    else:
        dim, lines = _count_numbers(first[1]), chain([first], lines)
    if not dim:
        raise InputError(f"{name}:{first[0]}: expected a word and then its numbers.")
    count = numeric = 0
    for number, line in lines:
        word, _, numbers = line.partition(b" ")
        if not numbers or numbers.count(b" ") != dim - 1 or b"  " in line:
            is_space = line.startswith(b"  ") and len(line.split()) == dim
            word, *fields = [b" ", *line.split()] if is_space else line.rsplit(None, dim)
            if len(fields) < dim or (not is_space and _ends_in_value(word, fields)):
                found = f"expected a word and {dim} number{'s' * (dim > 1)}"
                found += f", as line {first[0]} says, not {_count_numbers(line)}"
                raise InputError(f"{name}:{number}: {found}.")
            numbers = b" ".join(fields)
        count, numeric = count + 1, numeric + (b"." in word and bool(NUMBER.fullmatch(word)))
        yield Entry(number, word, numbers)
    if 2 * numeric > count:
        raise InputError(f"{name}:{first[0]}: the lines start with numbers, and not with words.")
    if header and 0 < count < int(header[1]):
        problem = f"the header promises {int(header[1]):,} words, but the file ends after {count:,}"
        cure = "Get the whole file, or remove the header if you cut it on purpose."
        raise InputError(f"{name}:{first[0]}: {problem}. {cure}")


def _ends_in_value(word: bytes, values: list[bytes]) -> bool:
    """Whether a line has a number too many. `Apollo 1` and `Web 2.0` end unlike their values."""
    *rest, last = word.split()

    def decimals(number: bytes) -> int:
        return min(len(number.partition(b".")[2]), 3)

    return bool(rest and NUMBER.fullmatch(last)) and decimals(last) >= max(map(decimals, values))


def _count_numbers(line: bytes) -> int:
    """Count those that end a line. A word may have spaces, as in `. . .` and `route 66`."""
    fields = line.split()[0 if line.startswith(b"  ") else 1 :]  # the word may be a space
    count = next((i for i, field in enumerate(fields[::-1]) if not NUMBER.fullmatch(field)), None)
    numbers = fields if count is None else fields[len(fields) - count :]
    is_part_of_word = len(numbers) > 1 and numbers[0].isdigit() and int(numbers[0][:9]) > 1
    return len(numbers) - (is_part_of_word and all(b"." in field for field in numbers[1:]))


def _table(block: list[Entry], path: Path) -> NDArray[np.float16]:
    """Convert many lines in one call, and look for the line at fault only if that fails."""
    fields = pc.split_pattern(pa.array([entry.numbers for entry in block], pa.large_binary()), " ")
    try:
        values = fields.flatten().cast(pa.float32()).to_numpy()
        if np.abs(values).max() <= LARGEST:
            return values.reshape(len(block), -1).astype(np.float16)
    except pa.ArrowInvalid:
        pass
    line, field = next(
        (entry.line, field.decode(errors="replace"))
        for entry in block
        for field in entry.numbers.split(b" ")
        if not (NUMBER.fullmatch(field) and abs(float(field)) <= LARGEST)
    )
    problem = f"{quoted(field)} is not a number within ±{LARGEST:,g}"
    raise InputError(f"{name_of(path)}:{line}: {problem}.")
