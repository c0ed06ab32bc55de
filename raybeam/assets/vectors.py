"""The pretrained word vectors that `vectors=FILE` names.

A run stores that name as `FILE@HASH`, and its id has only the hash. As with plug-ins, such a name
works in a process that has registered the vectors: from the file, a sweep or a stored model.
"""

import hashlib
import os
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raybeam.assets.cache import cached
from raybeam.errors import InputError, quoted
from raybeam.text import name_of, user_path

STORED_NAME = re.compile(r"[^/]*@([0-9a-f]{12})")
CACHED_FROM_BYTES = 2**24  # a smaller file is read in no time
CACHE_HEADER = struct.Struct("12sQQ")  # the hash and the table's shape; the table and words follow


@dataclass(frozen=True, eq=False)
class WordVectors:
    """Two arrays, which the trials on one machine share through Ray's object store."""

    hash: str  # of the words and numbers, however the file spelt them
    words: NDArray[np.uint8]  # UTF-8, one word to a line
    table: NDArray[np.float16]  # [words, dim]

    @classmethod
    def of(cls, words: NDArray[np.uint8], table: NDArray[np.float16]) -> Self:
        digest = hashlib.sha256(words.data)
        digest.update(table.data)
        return cls(digest.hexdigest()[:12], words, table)

    def look_up(self, words: Iterable[str]) -> NDArray[np.float32]:
        """Return [words, dim]. A missing word gets its lowercase form's vector, or else zeros."""
        rows = np.array([self._rows.get(word, self._rows.get(word.lower(), -1)) for word in words])
        return self.table[rows].astype(np.float32) * (rows >= 0)[:, None]

    def coverage(self, words: Iterable[str]) -> float:
        """The share of these words that `look_up` finds a vector for."""
        found = [word in self._rows or word.lower() in self._rows for word in words]
        return sum(found) / max(len(found), 1)

    def __reduce__(self) -> tuple[object, ...]:
        """Leave out the index, which is quicker to build than to send."""
        return WordVectors, (self.hash, self.words, self.table)

    @cached_property
    def _rows(self) -> dict[str, int]:
        """A word that is listed twice keeps its first vector."""
        words = self.words.tobytes().decode(errors="surrogateescape").split("\n")
        return dict(zip(reversed(words), reversed(range(len(words))), strict=True))


_registered: dict[str, WordVectors] = {}  # by hash


def register(vectors: Iterable[WordVectors]) -> None:
    for one in vectors:
        _registered.setdefault(one.hash, one)


def hash_of(name: str) -> str:
    return name.rpartition("@")[2]


def find(name: str) -> WordVectors:
    if hash_of(name) not in _registered:
        raise InputError(f"vectors={name} names vectors that are not loaded. Give their file.")
    return _registered[hash_of(name)]


def stored_name(reference: object, relative_to: Path) -> str:
    """Register the vectors of a file. A name that is stored already stays as it is."""
    if not isinstance(reference, str | os.PathLike) or not (text := os.fspath(reference)):
        raise InputError(f"vectors should be the name of a file, not {quoted(reference)}.")
    path = relative_to / user_path(text)
    if STORED_NAME.fullmatch(text) and not path.exists():
        return text
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror}") from None
    stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    register([vectors := _load(path, stamp) if stat.st_size >= CACHED_FROM_BYTES else _read(path)])
    return f"{name_of(Path(path.name))}@{vectors.hash}"


def _read(path: Path) -> WordVectors:
    from raybeam.assets.vector_files import read_vectors  # `raybeam --help` should not load pyarrow

    words, table = read_vectors(path)
    return WordVectors.of(np.frombuffer(b"\n".join(words), np.uint8), table)


def _load(path: Path, stamp: str) -> WordVectors:
    """Parse a file once for each `stamp`. The cache has one entry a path."""

    def parse() -> bytes:
        vectors = _read(path)
        header = CACHE_HEADER.pack(vectors.hash.encode(), *vectors.table.shape)
        return b"".join([header, vectors.table.data, vectors.words.data])

    name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
    entry = cached(f"vectors/{name}", parse, stamp)
    digest, count, dim = CACHE_HEADER.unpack_from(entry)
    table = np.frombuffer(entry, np.float16, count * dim, CACHE_HEADER.size).reshape(count, dim)
    words = np.frombuffer(entry, np.uint8, offset=CACHE_HEADER.size + table.nbytes)
    return WordVectors(digest.decode(), words, table)
