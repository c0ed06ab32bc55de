"""Leases, which keep two processes from training the same run.

A process holds its runs by regularly rewriting a file in `.claims/`, which also carries its
progress for `raybeam status`. The next process that wants those runs deletes an expired lease.
Every read and write under a lease first checks that it still exists, so a process that was only
suspended cannot write when it wakes up.

Machines' clocks may differ by any amount, so we never compare two. A lease has expired if we have
watched it for long enough, by our own clock, and it has not changed.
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
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from raybeam.errors import InputError, StorageError, warn
from raybeam.store.folder import ResultsFolder
from raybeam.store.stops import Stop
from raybeam.store.storage import STAGING, Storage

LEASES = ".claims"
RENEWAL_SECONDS = 2.0
EXPIRY_SECONDS = 20.0
SILENCE_SECONDS = 6.0  # how long `raybeam status` waits for a renewal
ABANDONED_SECONDS = 3600.0  # after this, any process deletes a lease, even one on other runs
RETRY_SECONDS = 60.0  # how long a lease's holder waits for storage that is unreachable

PID_NAMESPACE = Path("/proc/self/ns/pid").resolve().name
"""Containers can share a host name without seeing each other's processes."""


class LeaseError(InputError):
    """Another process holds some of the runs."""


class Activity(BaseModel):
    places: dict[str, str] = {}  # the host and GPU of each running run, by run id
    seconds_left: float | None = None


class Lease(BaseModel, populate_by_name=True):
    holder: str = Field(validation_alias="launch", serialization_alias="launch")  # a writer's id
    run_ids: list[str]  # and the id of a search, whose file in `sweeps/` grows
    host: str
    pid: PositiveInt
    pid_namespace: str = PID_NAMESPACE
    renewed_at: float = 0.0  # by the holder's clock; other machines only see whether it changes
    granted: bool = False  # false while the holder is still checking for rivals
    activity: Activity = Activity()

    @property
    def is_from_here(self) -> bool:
        return (self.host, self.pid_namespace) == (platform.node(), PID_NAMESPACE)

    def holder_has_died(self) -> bool:
        """Only the holder's own machine can know."""
        return self.is_from_here and not _is_running(self.pid)

    def as_stop(self) -> Stop:
        """Describe the end of a holder that did not release its lease."""
        reason = "has fallen silent: it was killed or suspended, or its machine is lost."
        if self.holder_has_died():
            reason = "was killed or has crashed, and left no reason."
        return Stop(run_ids=self.run_ids, host=self.host, pid=self.pid, reason=reason)


def read_leases(storage: Storage) -> list[Lease]:
    """Return the leases, expired or not. Malformed files and copies are ignored."""
    names = [f"{LEASES}/{name}" for name, entry in storage.list(LEASES).items() if entry.is_file]
    return [lease for name in names if (lease := _read(storage, name)) and _file(lease) == name]


def watch_leases(storage: Storage) -> tuple[list[Lease], list[Lease]]:
    """Return the leases that are being renewed, and the others. This may take some seconds."""
    live, silent, deadline = [], [], time.monotonic() + SILENCE_SECONDS
    for first_seen in read_leases(storage):
        if first_seen.holder_has_died():
            silent.append(first_seen)
        elif first_seen.is_from_here and time.time() - first_seen.renewed_at < SILENCE_SECONDS:
            live.append(first_seen)
        elif lease := _await_renewal(storage, first_seen, deadline):
            (silent if lease.renewed_at == first_seen.renewed_at else live).append(lease)
    return live, silent


@contextmanager
def hold_lease(
    folder: ResultsFolder, run_ids: Collection[str], activity: Callable[[], Activity] = Activity
) -> Iterator[ResultsFolder]:
    """Lease the runs, or raise LeaseError. Their results must be written to the yielded folder."""
    with hold_growing_lease(folder, run_ids, activity) as (leased, _):
        yield leased


@contextmanager
def hold_growing_lease(
    folder: ResultsFolder, run_ids: Collection[str], activity: Callable[[], Activity] = Activity
) -> Iterator[tuple[ResultsFolder, Callable[[Collection[str]], None]]]:
    """Also yield a function that leases further runs, for a search that draws them as it goes."""
    storage, host = folder.storage, platform.node()
    lease = Lease(holder=storage.writer, run_ids=list(run_ids), host=host, pid=os.getpid())
    lease.renewed_at, lease.activity = time.time(), activity()
    leased_storage = replace(storage, required_file=_file(lease))
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(RENEWAL_SECONDS):
            lease.renewed_at, lease.activity = time.time(), activity()
            with suppress(StorageError):  # the next write of results will report it
                _write(leased_storage, lease)

    def extend(more: Collection[str]) -> None:
        lease.run_ids = [*lease.run_ids, *more]
        _write(leased_storage, lease)
        _wait_for_rivals(storage, lease)

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        _write(storage, lease)
        _wait_for_rivals(storage, lease)
        lease.granted = True
        yield ResultsFolder(replace(leased_storage, retry_seconds=RETRY_SECONDS)), extend
    finally:
        released.set()
        renewer.join(RENEWAL_SECONDS)
        with suppress(StorageError):  # the lease will expire instead
            _delete(storage, lease)


def delete_leftovers(storage: Storage) -> None:
    """Delete the leases and the unfinished writes of processes that were killed."""
    staged, abandoned = storage.list(STAGING), _abandoned_files(storage)
    holders = []
    for lease in read_leases(storage):
        if lease.holder_has_died() or _file(lease) in abandoned:
            _expire(storage, lease)
        else:
            holders.append(lease.holder)
    for name in abandoned:  # what remains of them is malformed
        storage.delete(name)
    for name, entry in staged.items():  # a writer without a lease that is alive just writes again
        if entry.is_file and not name.startswith(tuple(holders)):
            storage.delete(f"{STAGING}/{name}")


def _abandoned_files(storage: Storage) -> set[str]:
    """Return the files in `.claims/` that are much older than one that we write now.

    Both times are set by the file server or by S3, and so by one clock.
    """
    if not storage.list(LEASES):
        return set()
    storage.create()
    storage.write(f"{LEASES}/{(probe := f'{storage.writer}.now')}", b"")
    times = {name: entry.mtime_ns for name, entry in storage.list(LEASES).items() if entry.is_file}
    storage.delete(f"{LEASES}/{probe}")
    limit = times[probe] - ABANDONED_SECONDS * 1e9
    return {f"{LEASES}/{name}" for name, written in times.items() if written < limit}


def _wait_for_rivals(storage: Storage, ours: Lease) -> None:
    """Watch each other lease on our runs until it is renewed, released or expired.

    Each process writes its lease before it looks for others, so if two start together, at least
    one sees the other. If both do, the one with the higher id gives way.
    """
    wanted, started = set(ours.run_ids), time.monotonic()
    for first_seen in read_leases(storage):
        if first_seen.holder == ours.holder or wanted.isdisjoint(first_seen.run_ids):
            continue
        rival = _await_renewal(storage, first_seen, started + min(SILENCE_SECONDS, EXPIRY_SECONDS))
        if rival and rival.renewed_at == first_seen.renewed_at:
            if not rival.holder_has_died():
                warn(f"Process {rival.pid} on {rival.host} is silent. Its lease will expire.")
            rival = _await_renewal(storage, first_seen, started + EXPIRY_SECONDS)
        last_seen = first_seen
        while rival and rival.renewed_at != last_seen.renewed_at:
            if rival.granted or rival.holder < ours.holder:
                raise LeaseError(
                    f"Another process ({rival.pid} on {rival.host}) is training some of these "
                    f"runs in {storage.location()}. Wait for it or stop it, and try again."
                )
            last_seen = rival
            rival = _await_renewal(storage, last_seen, time.monotonic() + EXPIRY_SECONDS)
        if rival:
            _expire(storage, rival)


def _await_renewal(storage: Storage, seen: Lease, deadline: float) -> Lease | None:
    """Return the lease once it has changed or cannot be waited for, or None if it is released."""
    while (lease := _read(storage, _file(seen))) and lease.renewed_at == seen.renewed_at:
        if lease.holder_has_died() or time.monotonic() > deadline:
            break
        time.sleep(RENEWAL_SECONDS / 10)
    return lease


def _expire(storage: Storage, lease: Lease) -> None:
    lease.as_stop().write(storage, lease.holder)
    _delete(storage, lease)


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
    for name in storage.list(STAGING):
        if name.startswith(lease.holder):
            storage.delete(f"{STAGING}/{name}")


def _is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
