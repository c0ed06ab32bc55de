"""A user's paths and text files."""

import gzip
import io
import os.path
import re
import sys
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from raybeam.errors import InputError

STANDARD_INPUT = Path("-")
MAX_LINE = 2**24  # characters
INNER_MARK = re.compile("^\ufeff(?![ \t])")  # as joining files leaves; alone in a column, a word
NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # the latter stand for bytes that are not UTF-8


class Line(NamedTuple):
    number: int
    text: str  # without its ending

    @property
    def is_blank(self) -> bool:
        return not self.text.strip(" \t")


def user_path(text: str) -> Path:
    """With `~` expanded, which a shell does not do in `--out=~/x`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises on an unknown user)


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_lines(path: Path) -> Iterator[Line]:
    """Of a UTF-8 file, gzipped or not, less any byte-order mark. LF, CRLF or CR ends a line."""
    name, number = name_of(path), 0
    try:
        with io.TextIOWrapper(_open(path), "utf-8-sig", "surrogateescape") as file:
            for number in count(1):
                if not (text := file.readline(MAX_LINE)):
                    return
                if len(text) == MAX_LINE:
                    raise InputError(f"{name}:{number}: the line never ends. Are the breaks lost?")
                if NOT_TEXT.search(text):
                    raise InputError(f"{name}:{number}: not UTF-8; save the file in that encoding")
                yield Line(number, INNER_MARK.sub("", text).removesuffix("\n"))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}:{number}: not a whole gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None


def read_text(path: Path) -> str:
    return "\n".join(line.text for line in read_lines(path))


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    if path == STANDARD_INPUT:
        return sys.stdin.buffer
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")
