"""The cores and memory that this process may use, which a batch system or container can limit.

Ray's own detection ignores CPU affinity, and reads only the topmost control group.
"""

import os
import platform
import resource
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Capacity(NamedTuple):
    size: int  # in bytes
    place: str  # as a message names it
    on_gpu: bool = False


def capacity(on_gpu: bool = False) -> Capacity:
    """Return the whole memory of this machine, or of its smallest GPU, in use or not."""
    if on_gpu:
        import torch  # which a worker without GPUs need not load

        if torch.cuda.is_available():
            gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
            size = min(gpu.total_memory for gpu in gpus)
            return Capacity(size, f"the GPU of {platform.node()}", on_gpu=True)
    return Capacity(memory_limit(), platform.node())


@cache
def memory_limit() -> int:
    """Return the bytes that this process may hold, which `ulimit` can lower further."""
    ulimits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(size for size in (usable_memory(), *ulimits) if size != resource.RLIM_INFINITY)


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    settings = _limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return max(1, min([cores, *(quota // period for quota, period in settings)]))


def usable_memory() -> int:
    """Return the bytes that this process and its children may hold in all."""
    settings = _limits("memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min([psutil.virtual_memory().total, *(limit for (limit,) in settings)])


def _limits(controller: str, v1_files: list[str], v2_files: list[str]) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each of our control groups that sets a limit.

    A group's limit also binds the groups below it: SLURM sets it on the job, and not on the task.
    """
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT  # version 2 names none
        files = v1_files if controllers else v2_files
        own = PurePosixPath(path.lstrip("/"))
        for folder in (root / group for group in (own, *own.parents)):
            if os.access(folder / files[0], os.R_OK):
                words = [word for file in files for word in (folder / file).read_text().split()]
                if words[0].isdigit():  # no limit is "max" or "-1"
                    yield [int(word) for word in words]
