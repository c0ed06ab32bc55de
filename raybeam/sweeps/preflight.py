"""Checking from each node, before any training, that its trials' results would count."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import ray

from raybeam import __version__
from raybeam.errors import InputError, StorageError
from raybeam.store.storage import STAGING, Storage
from raybeam.sweeps.machines import SMALLEST_SHARE, Node, usable_gpus

SHARED_FOLDER_SECONDS = 5  # that a network file system may take to show another machine's file
ADVICE = "--out must be an s3:// URI, or a folder that all nodes share under the same path."


class Findings(NamedTuple):
    versions: str
    lacks_cuda: bool
    storage_error: str | None


def check_nodes(
    nodes: Sequence[Node], storage: Storage, on_gpus: bool, tell: Callable[[str], None]
) -> None:
    """`storage` is guarded by the launch's lease, which a node with another folder cannot see."""
    hasty = replace(storage, retry_seconds=SHARED_FOLDER_SECONDS)
    names = {node: f"{STAGING}/{storage.writer}-{node.ray_id}" for node in nodes}
    calls = {
        node: node.submit(partial(_inspect, hasty, name, on_gpus), SMALLEST_SHARE * on_gpus)
        for node, name in names.items()
    }
    for node, call in calls.items():
        try:
            found: Findings = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"{node.host} cannot run raybeam: {cause}") from None
        except ray.exceptions.RayError:  # the node has gone, as spot instances do
            continue
        if found.versions != _versions():
            raise InputError(f"{node.host} has {found.versions}, but this node has {_versions()}.")
        if found.storage_error:
            raise InputError(f"{found.storage_error} {ADVICE}")
        try:
            replace(hasty, required_file=names[node]).delete(names[node])
        except StorageError:
            raise InputError(f"What {node.host} writes does not show here. {ADVICE}") from None
        if found.lacks_cuda:
            tell(f"torch cannot use the GPUs of {node.host}, so trials there train on its cores.")


def _inspect(storage: Storage, name: str, on_gpus: bool) -> Findings:
    problem = None
    try:
        storage.write(name, b"written by a worker")
    except StorageError as error:
        problem = str(error)
    return Findings(_versions(), on_gpus and not usable_gpus(), problem)


def _versions() -> str:
    return f"raybeam {__version__} and torch {version('torch').partition('+')[0]}"
