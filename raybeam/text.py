"""Reading a user's paths and text files, and spelling counts and durations."""

import bz2
import gzip
import io
import json
import lzma
import os.path
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from raybeam.errors import InputError, printable

STANDARD_INPUT = Path("-")
MAX_LINE = 2**24  # characters
# By suffix: how such a file starts, and how it is opened.
COMPRESSED: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".bz2": (b"BZh91AY", bz2.open),
    ".xz": (b"\xfd7zXZ", lzma.open),
}
NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # `surrogateescape` makes these of undecodable bytes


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


def suffix_of(path: Path) -> str:
    """The suffix in lower case, not counting that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def read_lines(path: Path) -> Iterator[Line]:
    """Read a text file, compressed or not, a line at a time."""
    with open_bytes(path) as stream:
        yield from decode_lines(stream, path)


def read_text(path: Path) -> str:
    return "\n".join(line.text for line in read_lines(path))


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file or standard input, and unzip it if need be. Failures become `InputError`."""
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb")
            stream = stack.enter_context(raw if hasattr(raw, "peek") else io.BufferedReader(raw))
            for suffix, (start, unzip) in COMPRESSED.items():
                if path.suffix.lower() == suffix or stream.peek(8).startswith(start):
                    stream = stack.enter_context(unzip(stream))
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        problem = getattr(error, "strerror", None) or f"not a whole compressed file: {error}"
        raise InputError(f"{name_of(path)}: {problem}") from None


def decode_lines(stream: Any, path: Path, max_line: int = MAX_LINE) -> Iterator[Line]:
    """Text is UTF-8, or UTF-16 as Windows saves it. LF, CRLF or CR ends a line."""
    name, encoding = name_of(path), json.detect_encoding(stream.peek(4)[:4])
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    with io.TextIOWrapper(stream, encoding, errors) as file:
        for number, text in enumerate(iter(lambda: file.readline(max_line), ""), start=1):
            if len(text) == max_line:
                raise InputError(f"{name}:{number}: the line never ends. Are the breaks lost?")
            if NOT_TEXT.search(text) or (errors == "replace" and "\ufffd" in text):
                raise InputError(f"{name}:{number}: not UTF-8 text; save the file as UTF-8")
            # Joining files leaves byte-order marks before lines. Alone in a column, one is a word.
            has_mark = text[0] == "\ufeff" and text[1:2] not in (" ", "\t")
            yield Line(number, text[has_mark:].removesuffix("\n"))


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def duration(seconds: float | None) -> str:
    return "unknown" if seconds is None else str(timedelta(seconds=round(seconds)))
