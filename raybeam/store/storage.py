"""Files under a local path or an `s3://` URI, with atomic writes and retries."""

import errno
import os
import platform
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import urlsplit

from pyarrow import fs

from raybeam.errors import InputError, StorageError, printable
from raybeam.text import user_path

STAGING = ".staging"
DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

Result = TypeVar("Result")


@dataclass(frozen=True)
class Storage:
    filesystem: fs.FileSystem
    root: str  # absolute, because Tune changes a trial's working directory
    writer: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    retry_seconds: float = 0  # how long a failing operation is retried
    required_file: str | None = None  # every operation fails while this file is missing

    @classmethod
    def at(cls, location: str) -> Self:
        if "://" not in location:
            return cls(fs.LocalFileSystem(), _utf8(user_path(location).resolve().as_posix()))
        if not location.startswith("s3://"):
            raise InputError(f"{location}: give a path or an s3:// URI.")
        try:
            uri = urlsplit(_utf8(location))
            if "@" in uri.netloc:  # the command line is stored with the results
                raise InputError("Configure S3 credentials as for the AWS CLI, not in the URI.")
            query = f"{uri.query}&allow_delayed_open=true".lstrip("&")  # saves requests on writes
            filesystem, root = fs.FileSystem.from_uri(uri._replace(query=query).geturl())
        except (OSError, ValueError) as error:
            raise InputError(f"{location}: {error}") from None
        return cls(filesystem, root.rstrip("/"))

    @property
    def on_s3(self) -> bool:
        return self.filesystem.type_name == "s3"

    def path(self, name: str = "") -> str:
        """Return a file's path within `filesystem`."""
        return f"{self.root}/{name}" if name else self.root

    def location(self, name: str = "") -> str:
        """Return a file's path or URI as a user would type it."""
        return ("s3://" if self.on_s3 else "") + self.path(name)

    def is_folder(self) -> bool:
        return self.on_s3 or Path(self.root).is_dir()

    def create(self) -> None:
        """Create the root. Writes never do, so they cannot land in an unmounted mount point."""
        if not self.on_s3:
            self.retry("write", "", lambda: self.filesystem.create_dir(self.path(STAGING)))

    def list(self, directory: str = "") -> dict[str, fs.FileInfo]:
        return {entry.base_name: entry for entry in self._entries(directory, recursive=False)}

    def walk(self, directory: str) -> Sequence[str]:
        """Return the names of all files below a directory."""
        entries = self._entries(directory, recursive=True)
        return [entry.path.removeprefix(f"{self.root}/") for entry in entries if entry.is_file]

    def _entries(self, directory: str, recursive: bool) -> Sequence[fs.FileInfo]:
        selector = fs.FileSelector(self.path(directory), allow_not_found=True, recursive=recursive)
        return self.retry("read", directory, lambda: self.filesystem.get_file_info(selector))

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""

        def read() -> bytes | None:
            with suppress(FileNotFoundError), self.filesystem.open_input_file(self.path(name)) as f:
                return f.read()
            self._check_required_file()
            return None

        return self.retry("read", name, read)

    def write(self, name: str, content: bytes) -> None:
        put = self._upload if self.on_s3 else self._stage_and_rename
        self.retry("write", name, lambda: put(name, content))

    def extend(self, name: str, content: bytes) -> None:
        """Like `write`, but append if possible, for readers that keep a log file open."""

        def append() -> bool:
            path = Path(self.path(name))
            if not path.exists() or not content.startswith(old := path.read_bytes()):
                return False
            with path.open("ab") as file:
                file.write(content[len(old) :])
            return True

        if self.on_s3 or not self.retry("write", name, append):
            self.write(name, content)

    def delete(self, name: str, *, directory: bool = False) -> None:
        def delete() -> None:
            remove = self.filesystem.delete_dir if directory else self.filesystem.delete_file
            with suppress(FileNotFoundError):
                remove(self.path(name))

        self.retry("delete", name, delete)

    def retry(self, verb: str, name: str, operation: Callable[[], Result]) -> Result:
        """Run `operation`, retrying for up to `retry_seconds`. A full disk is not retried."""
        deadline = time.monotonic() + self.retry_seconds
        while True:
            try:
                self._check_required_file()
                return operation()
            except OSError as error:
                if error.errno in DISK_FULL or time.monotonic() >= deadline:
                    reason = os.strerror(error.errno) if error.errno else str(error).rstrip(".")
                    what = f"{platform.node()} cannot {verb} {self.location(name)}"
                    raise StorageError(f"{what}: {reason}.") from None
                time.sleep(min(1, self.retry_seconds / 10))

    def _check_required_file(self) -> None:
        name = self.required_file
        if name and not self.filesystem.get_file_info(self.path(name)).is_file:
            raise OSError("the folder is not there, or another process has taken over")

    def _stage_and_rename(self, name: str, content: bytes) -> None:
        staged = Path(self.root, STAGING, f"{self.writer}-{uuid.uuid4().hex}")
        destination = Path(self.root, name)
        try:
            with staged.open("wb") as file:
                destination.parent.mkdir(parents=True, exist_ok=True)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            try:
                staged.replace(destination)
            except FileNotFoundError:
                if staged.exists():
                    raise
                self._stage_and_rename(name, content)  # another process took it for a leftover
        finally:
            staged.unlink(missing_ok=True)

    def _upload(self, name: str, content: bytes) -> None:
        def upload() -> None:
            with self.filesystem.open_output_stream(self.path(name), compression=None) as file:
                file.write(content)

        # Ctrl-C would close the stream and store a partial file. It only reaches the main thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(upload).result()


def _utf8(location: str) -> str:
    try:
        location.encode()
    except UnicodeEncodeError:
        problem = f"{printable(location)}: the path is not UTF-8, so pandas could not open it."
        raise InputError(f"{problem} Rename it, or choose another.") from None
    return location
