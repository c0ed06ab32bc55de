"""The pretrained word vectors that `vectors=FILE` names. A run's id has only their hash."""

import hashlib
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raybeam.assets import registry
from raybeam.assets.cache import cached
from raybeam.errors import InputError
from raybeam.text import name_of, user_path

CACHED_FROM_BYTES = 2**24  # a smaller file is read in no time
CACHE_HEADER = struct.Struct("12sQQ")  # the hash and the table's shape; the table and words follow


@dataclass(frozen=True)
class WordVectors:
    """Two arrays, which the trials on one machine share through Ray's object store."""

    hash: str  # of the words and numbers, however the file spelt them
    words: NDArray[np.uint8] = field(compare=False)  # UTF-8, one word to a line
    table: NDArray[np.float16] = field(compare=False)  # [words, dim]

    @classmethod
    def of(cls, words: NDArray[np.uint8], table: NDArray[np.float16]) -> Self:
        digest = hashlib.sha256(words.data)
        digest.update(table.data)
        return cls(digest.hexdigest()[:12], words, table)

    def look_up(self, words: Iterable[str]) -> NDArray[np.float32]:
        """Return [words, dim]. A missing word gets its lowercase form's vector, or else zeros."""
        index = _index(self)
        rows = np.array([index.get(word, index.get(word.lower(), -1)) for word in words])
        return self.table[rows].astype(np.float32) * (rows >= 0)[:, None]

    def coverage(self, words: Iterable[str]) -> float:
        """Return the share of these words that `look_up` finds a vector for."""
        index = _index(self)
        return fmean(word in index or word.lower() in index for word in words)


@cache
def _index(vectors: WordVectors) -> dict[str, int]:
    """Return each word's row. A word that is listed twice keeps its first vector."""
    words = vectors.words.tobytes().decode(errors="surrogateescape").split("\n")
    return dict(zip(reversed(words), reversed(range(len(words))), strict=True))


def stored_name(reference: str, relative_to: Path) -> str:
    """Register the vectors of a file. A name that is stored already stays as it is."""
    path = relative_to / user_path(reference)
    if registry.STORED_NAME.match(reference) and "/" not in reference and not path.exists():
        return reference
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror}") from None
    stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    vectors = _load(path, stamp) if stat.st_size >= CACHED_FROM_BYTES else _read(path)
    registry.register(vectors)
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
