"""Where this machine keeps what it downloads or computes."""

import hashlib
import mmap
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_dir

from raybeam.text import user_path

CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return user_path(os.environ.get("RAYBEAM_CACHE") or user_cache_dir("raybeam"))


def cached(name: str, make: Callable[[], bytes | memoryview], stamp: str = "") -> memoryview:
    """Return what `make` gives, which a machine computes once however many runs ask at a time.

    It is made again if the entry is damaged or has another `stamp`, and each time if the cache
    cannot be written.
    """
    if (content := recall(name, stamp)) is not None:
        return content
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(cache_folder() / f"{name}.lock"))
        if (content := recall(name, stamp)) is not None:  # the lock's last holder has made it
            return content
        remember(name, made := memoryview(make()).cast("B"), stamp)
    return recall(name, stamp) or made


def recall(name: str, stamp: str = "") -> memoryview | None:
    """Return an entry if it is whole. It is mapped, so that processes share one copy in memory."""
    with suppress(OSError, ValueError), (cache_folder() / name).open("rb") as file:
        entry = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if entry[-CHECKSUM_BYTES:] == _checksum(name, stamp, content := entry[:-CHECKSUM_BYTES]):
            return content
    return None


def remember(name: str, content: bytes | memoryview, stamp: str = "") -> None:
    """Write an entry with its checksum, if the cache can be written."""
    path = cache_folder() / name
    staged = path.with_name(f"{path.name}.unfinished")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with staged.open("wb") as file:
                file.writelines([content, _checksum(name, stamp, content)])
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def _checksum(name: str, stamp: str, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(ascii((name, stamp)).encode())
    digest.update(content)
    return digest.digest()
