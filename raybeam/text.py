"""A user's paths and text files, and the safe way to print what they hold."""

import gzip
import io
import itertools
import os.path
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from raybeam.errors import InputError
from raybeam.errors import printable as printable

STANDARD_INPUT = Path("-")
MAX_LINE = 2**24  # characters
GZIP_START = b"\x1f\x8b"
# Joining files leaves byte-order marks at the start of lines. Alone in a column, one is a word.
INNER_MARK = re.compile("^\ufeff(?![ \t])")
NOT_UTF8 = re.compile("[\udc80-\udcff]")  # what `surrogateescape` makes of undecodable bytes

ByteStream = io.BufferedReader | gzip.GzipFile


class Line(NamedTuple):
    number: int
    text: str  # without its ending

    @property
    def is_blank(self) -> bool:
        return not self.text.strip(" \t")


def user_path(text: str) -> Path:
    """Expand `~`, which a shell does not do in `--out=~/x`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises on an unknown user)


def name_of(path: Path) -> str:
    """The path as a message shows it."""
    return "standard input" if path == STANDARD_INPUT else printable(str(path))


def read_lines(path: Path) -> Iterator[Line]:
    """Read a UTF-8 file, gzipped or not, a line at a time."""
    with open_bytes(path) as stream:
        yield from decode_lines(stream, path)


def read_text(path: Path) -> str:
    return "\n".join(line.text for line in read_lines(path))


@contextmanager
def open_bytes(path: Path) -> Iterator[ByteStream]:
    """Open a file or standard input, and unzip it if need be. Failures become `InputError`."""
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb")
            stream = stack.enter_context(raw if hasattr(raw, "peek") else io.BufferedReader(raw))
            if path.suffix.lower() == ".gz" or stream.peek(2).startswith(GZIP_START):
                stream = stack.enter_context(gzip.open(stream))
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name_of(path)}: not a whole gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror}") from None


def decode_lines(stream: ByteStream, path: Path, max_line: int = MAX_LINE) -> Iterator[Line]:
    """LF, CRLF or CR ends a line, and byte-order marks are dropped."""
    name = name_of(path)
    with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as file:
        for number in itertools.count(1):
            if not (text := file.readline(max_line)):
                return
            if len(text) == max_line:
                raise InputError(f"{name}:{number}: the line never ends. Are the breaks lost?")
            if "\0" in text or NOT_UTF8.search(text):
                found = " text (it holds a NUL byte)" if "\0" in text else ""
                raise InputError(f"{name}:{number}: not UTF-8{found}; save the file as UTF-8")
            yield Line(number, INNER_MARK.sub("", text).removesuffix("\n"))


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def duration(seconds: float | None) -> str:
    return "unknown" if seconds is None else str(timedelta(seconds=round(seconds)))
