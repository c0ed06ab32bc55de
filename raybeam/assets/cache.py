"""What this machine has downloaded or computed. A damaged entry is noticed, and made again."""

import hashlib
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from platformdirs import user_cache_dir

from raybeam.text import user_path

CHECKSUM_BYTES = 32

Opened = TypeVar("Opened")


def cache_folder() -> Path:
    return user_path(os.environ.get("RAYBEAM_CACHE") or user_cache_dir("raybeam"))


def cached(name: str, make: Callable[[], bytes | memoryview], stamp: str = "") -> memoryview:
    """Return what `make` gives, which a machine computes once however many runs ask at a time.

    It is made again if the entry has another `stamp`, and each time if the cache cannot be written.
    """
    if (content := recall(name, stamp)) is not None:
        return content
    with _alone(name):
        if (content := recall(name, stamp)) is not None:  # the lock's last holder has made it
            return content
        remember(name, made := memoryview(make()).cast("B"), stamp)
    return recall(name, stamp) or made


def cached_folder(
    name: str, open_if_whole: Callable[[Path], Opened], files: Iterable[tuple[str, bytes]]
) -> Opened:
    """Open a folder whose reader checks it. `files` are drawn only if it must be made."""
    with _alone(name):
        if opened := open_if_whole(folder := cache_folder() / name):
            return opened
        for file, content in files:
            _write(folder / file, content)
        return open_if_whole(folder)


def recall(name: str, stamp: str = "") -> memoryview | None:
    """Return an entry if it is whole. It is mapped, so that processes share one copy in memory."""
    with suppress(OSError, ValueError), (cache_folder() / name).open("rb") as file:
        entry = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if entry[-CHECKSUM_BYTES:] == _checksum(name, stamp, content := entry[:-CHECKSUM_BYTES]):
            return content
    return None


def remember(name: str, content: bytes | memoryview, stamp: str = "") -> None:
    """Write an entry and then its checksum, if the cache can be written."""
    with suppress(OSError):
        _write(cache_folder() / name, content, _checksum(name, stamp, content))


@contextmanager
def _alone(name: str) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(cache_folder() / f"{name}.lock"))
        yield


def _write(path: Path, *parts: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f"{path.name}.unfinished")
    try:
        with staged.open("wb") as file:
            file.writelines(parts)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _checksum(name: str, stamp: str, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(ascii((name, stamp)).encode())
    digest.update(content)
    return digest.digest()
