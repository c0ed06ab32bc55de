"""Which launch is training which runs, so that no run is trained by two at once.

A launch keeps rewriting a file in `.claims/`, which also tells `raybeam status` how it is doing.
A claim whose launch has died is deleted by the next launch. Each write of a launch first looks for
its claim, so one that was only asleep writes nothing more when it wakes.
"""

import json
import platform
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from raybeam.errors import InputError, StorageError
from raybeam.store.folder import ResultsFolder
from raybeam.store.storage import Storage

CLAIMS = ".claims"
RENEWAL_SECONDS = 2.0
EXPIRY_SECONDS = 20.0
FORGOTTEN_SECONDS = 3600.0  # then even a launch that wants none of its runs deletes a claim
PATIENCE_SECONDS = 60.0  # with storage that is out of reach


@dataclass(frozen=True)
class Activity:
    places: dict[str, str] = field(default_factory=dict)  # of the running runs, by id
    seconds_left: float | None = None


@dataclass(frozen=True)
class Claim:
    launch: str
    run_ids: list[str]
    host: str
    pid: int
    pid_namespace: str
    renewed_at: float
    granted: bool = False
    activity: Activity = field(default_factory=Activity)

    def has_lapsed(self, seconds: float = EXPIRY_SECONDS) -> bool:
        here = (self.host, self.pid_namespace) == (platform.node(), _pid_namespace())
        return (here and not _is_running(self.pid)) or time.time() - self.renewed_at > seconds


def read_claims(storage: Storage) -> list[Claim]:
    claims = (_read(storage, name) for name in storage.list(CLAIMS) if name.endswith(".json"))
    return [claim for claim in claims if claim]


@contextmanager
def claimed(
    folder: ResultsFolder, run_ids: Collection[str], activity: Callable[[], Activity] = Activity
) -> Iterator[ResultsFolder]:
    """Claim some runs, or refuse. Yields the folder through which to write their results."""
    storage = folder.storage
    process = platform.node(), psutil.Process().pid, _pid_namespace()
    claim = Claim(storage.writer, list(run_ids), *process, renewed_at=time.time())
    held = replace(storage, guard=_name(claim.launch))
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(StorageError):  # those who need the storage will report it
                _write(held, replace(claim, renewed_at=time.time(), activity=activity()))

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        _write(storage, claim)
        _outlast_rivals(storage, claim)
        claim = replace(claim, granted=True)
        yield ResultsFolder(replace(held, patience=PATIENCE_SECONDS))
    finally:
        released.set()
        renewer.join(RENEWAL_SECONDS)
        with suppress(StorageError):  # then it lapses
            _delete(storage, claim)


def delete_forgotten_claims(storage: Storage) -> None:
    for claim in read_claims(storage):
        if claim.has_lapsed(FORGOTTEN_SECONDS):
            _delete(storage, claim)


def _outlast_rivals(storage: Storage, ours: Claim) -> None:
    """Watch each claim on any of our runs until it is renewed, is withdrawn or lapses.

    Each launch writes its claim before it looks, so of two that start together at least one sees
    the other. If both do, the one with the higher id gives way.
    """
    wanted, started = set(ours.run_ids), time.monotonic()
    for first in read_claims(storage):
        if first.launch == ours.launch or wanted.isdisjoint(first.run_ids):
            continue
        while rival := _read(storage, f"{first.launch}.json"):
            renewed = rival.renewed_at != first.renewed_at
            silent = not renewed and time.monotonic() - started > EXPIRY_SECONDS
            if rival.has_lapsed() or silent:  # its clock may be ahead of ours
                _delete(storage, rival)
            elif renewed and (rival.granted or rival.launch < ours.launch):
                raise InputError(
                    f"Another launch (process {rival.pid} on {rival.host}) is training some of "
                    f"these runs in {storage.location()}. Wait for it or stop it, and try again."
                )
            else:
                time.sleep(RENEWAL_SECONDS / 10)


def _name(launch: str) -> str:
    return f"{CLAIMS}/{launch}.json"


def _write(storage: Storage, claim: Claim) -> None:
    storage.write(_name(claim.launch), json.dumps(asdict(claim)).encode())


def _read(storage: Storage, file: str) -> Claim | None:
    for _ in range(3):  # on S3, a file that is replaced while it is read may come out cut
        if (content := storage.read(f"{CLAIMS}/{file}")) is None:
            break
        with suppress(ValueError):
            fields: dict[str, Any] = json.loads(content)
            return Claim(activity=Activity(**fields.pop("activity")), **fields)
    return None


def _delete(storage: Storage, claim: Claim) -> None:
    storage.delete(_name(claim.launch))
    storage.delete_unfinished_writes(claim.launch)


def _pid_namespace() -> str:
    """Containers may share a host's name, and still not see each other's processes."""
    return Path("/proc/self/ns/pid").resolve().name


def _is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
