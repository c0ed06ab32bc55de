"""Leases, which keep two processes from training the same run.

A process holds its runs by regularly rewriting a file in `.claims/`, which also carries its
progress for `raybeam status`. The next process that wants those runs deletes an expired lease.
Every write first checks that the writer's lease still exists, so a process that was only
suspended cannot write when it wakes up.
"""

import os
import platform
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from pydantic import BaseModel, Field, ValidationError

from raybeam.errors import InputError, StorageError
from raybeam.store.folder import ResultsFolder
from raybeam.store.storage import Storage

LEASES = ".claims"
RENEWAL_SECONDS = 2.0
EXPIRY_SECONDS = 20.0
ABANDONED_SECONDS = 3600.0  # after this, any process deletes a lease, even one on other runs
RETRY_SECONDS = 60.0  # how long a lease's holder waits for storage that is unreachable

PID_NAMESPACE = Path("/proc/self/ns/pid").resolve().name
"""Containers can share a host name without seeing each other's processes."""


class Activity(BaseModel):
    places: dict[str, str] = {}  # the host and GPU of each running run, by run id
    seconds_left: float | None = None


class Lease(BaseModel, populate_by_name=True):
    holder: str = Field(validation_alias="launch", serialization_alias="launch")  # a writer's id
    run_ids: list[str]
    host: str
    pid: int
    pid_namespace: str = PID_NAMESPACE
    renewed_at: float = Field(default_factory=time.time)
    granted: bool = False  # false while the holder is still checking for rivals
    activity: Activity = Activity()

    def has_expired(self, seconds: float = EXPIRY_SECONDS) -> bool:
        here = (self.host, self.pid_namespace) == (platform.node(), PID_NAMESPACE)
        return (here and not _is_running(self.pid)) or time.time() - self.renewed_at > seconds


def read_leases(storage: Storage) -> list[Lease]:
    names = (f"{LEASES}/{name}" for name in storage.list(LEASES) if name.endswith(".json"))
    return [lease for name in names if (lease := _read(storage, name))]


@contextmanager
def hold_lease(
    folder: ResultsFolder, run_ids: Collection[str], activity: Callable[[], Activity] = Activity
) -> Iterator[ResultsFolder]:
    """Lease the runs, or raise InputError. Their results must be written to the yielded folder."""
    storage, host = folder.storage, platform.node()
    lease = Lease(holder=storage.writer, run_ids=list(run_ids), host=host, pid=os.getpid())
    leased_storage = replace(storage, required_file=_file(lease))
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(RENEWAL_SECONDS):
            lease.renewed_at, lease.activity = time.time(), activity()
            with suppress(StorageError):  # the next write of results will report it
                _write(leased_storage, lease)

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        _write(storage, lease)
        _wait_for_rivals(storage, lease)
        lease.granted = True
        yield ResultsFolder(replace(leased_storage, retry_seconds=RETRY_SECONDS))
    finally:
        released.set()
        renewer.join(RENEWAL_SECONDS)
        with suppress(StorageError):  # the lease will expire instead
            _delete(storage, lease)


def delete_abandoned_leases(storage: Storage) -> None:
    for lease in read_leases(storage):
        if lease.has_expired(ABANDONED_SECONDS):
            _delete(storage, lease)


def _wait_for_rivals(storage: Storage, ours: Lease) -> None:
    """Watch each other lease on our runs until it is renewed, released or expired.

    Each process writes its lease before it looks for others, so if two start together, at least
    one sees the other. If both do, the one with the higher id gives way.
    """
    wanted, started = set(ours.run_ids), time.monotonic()
    for first_seen in read_leases(storage):
        if first_seen.holder == ours.holder or wanted.isdisjoint(first_seen.run_ids):
            continue
        while rival := _read(storage, _file(first_seen)):
            renewed = rival.renewed_at != first_seen.renewed_at
            silent = not renewed and time.monotonic() - started > EXPIRY_SECONDS
            if rival.has_expired() or silent:  # `silent` covers a clock that is ahead of ours
                _delete(storage, rival)
            elif renewed and (rival.granted or rival.holder < ours.holder):
                raise InputError(
                    f"Another process ({rival.pid} on {rival.host}) is training some of these "
                    f"runs in {storage.location()}. Wait for it or stop it, and try again."
                )
            else:
                time.sleep(RENEWAL_SECONDS / 10)


def _file(lease: Lease) -> str:
    return f"{LEASES}/{lease.holder}.json"


def _write(storage: Storage, lease: Lease) -> None:
    storage.write(_file(lease), lease.model_dump_json(by_alias=True).encode())


def _read(storage: Storage, name: str) -> Lease | None:
    for _ in range(3):  # on S3, a file that is replaced during the read may come back truncated
        if (content := storage.read(name)) is None:
            break
        with suppress(ValidationError):
            return Lease.model_validate_json(content)
    return None


def _delete(storage: Storage, lease: Lease) -> None:
    storage.delete(_file(lease))
    storage.delete_unfinished_writes(lease.holder)


def _is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
