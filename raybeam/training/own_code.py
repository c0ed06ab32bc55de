"""A user's own pieces, named as `FILE.py:NAME`.

A key's value for one is `FILE.py:NAME@HASH`, so a run's id follows the file's text. Nothing is
imported by such a value alone: its text must have been given to this process first.
"""

import hashlib
import linecache
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from raybeam.errors import InputError, suggest
from raybeam.text import read_text, user_path

VALUE = r"^([^/\\]+\.py):(\w+)@([0-9a-f]{12})$"
MODULE_PREFIX = "raybeam_own_"


class Source(NamedTuple):
    file: str  # its name, without a folder
    text: str

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]


_given: dict[str, Source] = {}  # by hash


def is_own(value: str) -> bool:
    return bool(re.match(VALUE, value))


def give(sources: Iterable[Source]) -> None:
    _given.update({source.hash: source for source in sources})


def give_file(path: Path) -> Source:
    give([source := Source(path.name, read_text(path))])
    return source


@contextmanager
def only(files: Iterable[Path]) -> Iterator[None]:
    """Meanwhile, know no other files than these, whatever was given before."""
    before = _given.copy()
    _given.clear()
    try:
        for path in files:
            give_file(path)
        yield
    finally:
        _given.update(before)


def value_of(reference: str, beside: Path) -> str:
    """From `path/FILE.py:NAME`, as a user writes it. The file is run, so that faults show now."""
    file, _, name = reference.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise InputError(f"Name your own piece as FILE.py:NAME, not {reference!r}.")
    source = give_file(beside / user_path(file))
    load(value := f"{source.file}:{name}@{source.hash}")
    return value


def check_file_names(values: Iterable[str]) -> None:
    """Of one run's pieces, since its model's folder keeps each file under its name."""
    hashes: dict[str, str] = {}
    for file, _, digest in map(_parts, values):
        if hashes.setdefault(file, digest) != digest:
            raise InputError(f"Two different files are both named {file}. Rename one.")


def source_of(value: str) -> Source:
    file, name, digest = _parts(value)
    if digest not in _given:
        other = any(source.file == file for source in _given.values())
        problem = (
            "The file that was given has other text"
            if other
            else "Give it with --code, or code= in Python"
        )
        raise InputError(
            f"{name} needs the code in {file}, which is never run unasked. {problem}; "
            "a model's folder has a copy of the right one, to be read before it is trusted."
        )
    return _given[digest]


def load(value: str) -> Any:
    (file, name, _), module = _parts(value), _run(source_of(value))
    if not callable(piece := getattr(module, name, None)):
        own = [
            n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__
        ]
        raise InputError(f"{file} has no function or class {name}. {suggest(name, own)}")
    return piece


def describe(error: Exception) -> str:
    """With the last line of a user's file that it passed through, if any."""
    places = [
        f"{frame.f_code.co_filename}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    ]
    return f"{''.join(places[-1:])}{type(error).__name__}: {error}"


def _parts(value: str) -> tuple[str, ...]:
    match = re.match(VALUE, value)
    assert match
    return match.groups()


@cache
def _run(source: Source) -> ModuleType:
    module = sys.modules[MODULE_PREFIX + source.hash] = ModuleType(MODULE_PREFIX + source.hash)
    linecache.cache[source.file] = 0, None, source.text.splitlines(keepends=True), source.file
    try:
        exec(compile(source.text, source.file, "exec"), vars(module))
    except SyntaxError as error:
        raise InputError(f"{source.file}:{error.lineno}: {error.msg}") from None
    except Exception as error:
        raise InputError(describe(error)) from None
    return module
