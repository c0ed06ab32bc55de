"""How much memory this machine has for a run. Workers import this module, which needs no torch."""

import platform
import resource
from functools import cache
from typing import NamedTuple

from raybeam.runtime.host import usable_memory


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
def memory_limit() -> int:
    """Return the machine's memory in bytes, or what a container, a job or `ulimit` allows."""
    ulimits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(size for size in (usable_memory(), *ulimits) if size != resource.RLIM_INFINITY)
