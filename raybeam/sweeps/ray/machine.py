"""One machine of a cluster. Workers import this module, which loads torch only when it must."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from raybeam.errors import InputError, RunError

MIN_GPU_SHARE = 1e-4  # the smallest fraction of a resource that Ray supports


class Machine(NamedTuple):
    cores: float
    gpus: float
    ray_id: str | None = None  # Ray's node id, or None for this process without Ray
    host: str = ""

    def call(self, function: Callable[[], Any], gpu_share: float) -> Any:
        """Run a function on this machine, and wait for its result.

        It travels as an argument, since it may hold a corpus and Ray refuses large functions.
        """
        if self.ray_id is None:
            return function()
        return result_of(self.submit(operator.call, gpu_share, function))

    def submit(self, function: Callable[..., Any], gpu_share: float, *arguments: Any) -> Any:
        """Without a share of a GPU, the function sees all of them, and never waits for one."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        there = NodeAffinitySchedulingStrategy(str(self.ray_id), soft=False)
        calls = 1 if self.gpus else 0  # only the end of a process frees what it holds on a GPU
        task = ray.remote(num_cpus=0, num_gpus=gpu_share, max_calls=calls)(
            lambda *given: function(*given)
        )
        return task.options(scheduling_strategy=there).remote(*arguments)

    def capacity(self, gpu_share: float, threads: int = 1) -> int:
        trials = self.cores // threads
        return int(min(trials, self.gpus * int(1 / gpu_share)) if gpu_share else trials)


def result_of(call: Any) -> Any:
    """Wait for a submitted call. Our own errors are raised without Ray's traceback."""
    import ray

    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | RunError):
            raise error.cause from None
        raise


def visible_gpus() -> int:
    """Count the GPUs that torch is built for and allowed to use, whether or not they work."""
    import torch

    return torch.cuda.device_count()


def free_gpu_bytes() -> int:
    import torch

    return torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else 0
