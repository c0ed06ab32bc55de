"""Checking before a sweep that every machine has the right versions, storage and GPUs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import ray

from raybeam import __version__
from raybeam.errors import InputError, StorageError
from raybeam.store.storage import STAGING, Storage
from raybeam.sweeps.ray.machine import Machine, result_of

SHARED_FOLDER_SECONDS = 5  # how long a network file system may take to show a new file
ADVICE = "--out must be an s3:// URI, or a folder that all machines share under the same path."
CRASH_ADVICE = (
    "It may be out of memory, or LD_LIBRARY_PATH may hide torch's own CUDA libraries. "
    "`raybeam train` on that machine shows more."
)


class Inspection(NamedTuple):
    versions: str
    lacks_cuda: bool
    storage_error: str | None


def check_machines(
    machines: Sequence[Machine], storage: Storage, on_gpus: bool, notify: Callable[[str], None]
) -> None:
    """`storage` requires the sweep's lease file, so it fails on a machine with another folder."""
    probe = replace(storage, retry_seconds=SHARED_FOLDER_SECONDS)
    names = {machine: f"{STAGING}/{storage.writer}-{machine.ray_id}" for machine in machines}
    calls = {
        machine: machine.submit(partial(_inspect, probe, name, int(on_gpus * machine.gpus)), 0)
        for machine, name in names.items()
    }
    for machine, call in calls.items():
        try:
            found: Inspection = result_of(call)
        except ray.exceptions.WorkerCrashedError:
            raise InputError(f"A short test crashed on {machine.host}. {CRASH_ADVICE}") from None
        except ray.exceptions.RayTaskError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"{machine.host} cannot run raybeam: {cause}") from None
        except ray.exceptions.RayError:  # the machine is gone, as happens with spot instances
            continue
        if found.versions != _versions():
            raise InputError(
                f"{machine.host} has {found.versions}, but this one has {_versions()}."
            )
        if found.storage_error:
            raise InputError(f"{found.storage_error} {ADVICE}")
        try:
            replace(probe, required_file=names[machine]).delete(names[machine])
        except StorageError:
            raise InputError(f"Files from {machine.host} are not visible here. {ADVICE}") from None
        if found.lacks_cuda:
            notify(f"torch cannot use the GPUs of {machine.host}, so its trials train on the CPU.")


def _inspect(storage: Storage, name: str, gpus: int) -> Inspection:
    lacks_cuda, problem = gpus > 0 and not _has_gpus(gpus), None
    try:
        storage.write(name, b"written by a worker")
    except StorageError as error:
        problem = str(error)
    return Inspection(_versions(), lacks_cuda, problem)


def _has_gpus(count: int) -> bool:
    from raybeam.runtime.self_check import check_gpus  # a worker without GPUs need not load torch

    return check_gpus(count)


def _versions() -> str:
    return f"raybeam {__version__} and torch {version('torch').partition('+')[0]}"
