"""How much memory this machine has for a run. Workers import this module, which needs no torch."""

import platform
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil


class Capacity(NamedTuple):
    size: int  # in bytes
    place: str  # as a message names it
    on_gpu: bool = False


def capacity(on_gpu: bool = False) -> Capacity:
    """Return the whole memory of this machine, or of its smallest GPU, in use or not."""
    if on_gpu:
        import torch

        if torch.cuda.is_available():
            gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
            size = min(gpu.total_memory for gpu in gpus)
            return Capacity(size, f"the GPU of {platform.node()}", on_gpu=True)
    return Capacity(memory_limit(), platform.node())


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """Return the machine's memory in bytes, or what a container, a job or `ulimit` allows."""
    ulimits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    limits = psutil.virtual_memory().total, *ulimits, *_cgroup_limits(root)
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY)


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this process's control group and of those above it, in v1 or v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in own, *own.parents:
                with suppress(OSError, ValueError):  # hidden from a container, or "max"
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())
