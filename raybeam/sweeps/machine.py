"""One machine of a cluster. Workers import this module, which loads torch only when it must."""

from collections.abc import Callable
from typing import Any, NamedTuple

MIN_GPU_SHARE = 1e-4  # the smallest fraction of a resource that Ray supports


class Machine(NamedTuple):
    cores: float
    gpus: float
    ray_id: str | None = None  # Ray's node id, or None for this process without Ray
    host: str = ""

    def call(self, function: Callable[[], Any], gpu_share: float) -> Any:
        """Run a function on this machine, and wait for its result."""
        if self.ray_id is None:
            return function()
        import ray

        return ray.get(self.submit(function, gpu_share))

    def submit(self, function: Callable[[], Any], gpu_share: float) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        there = NodeAffinitySchedulingStrategy(str(self.ray_id), soft=False)
        task = ray.remote(num_cpus=0, num_gpus=gpu_share)(lambda: function())
        return task.options(scheduling_strategy=there).remote()

    def capacity(self, gpu_share: float) -> int:
        return int(min(self.cores, self.gpus * int(1 / gpu_share)) if gpu_share else self.cores)


def usable_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def free_gpu_bytes() -> int:
    import torch

    return torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else 0
