"""The cores and GPUs at hand, and what share of them each trial gets."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import torch

from raybeam.data.encoding import Dataset
from raybeam.errors import InputError
from raybeam.training.memory import default_gpu_share, gpu_bytes
from raybeam.training.run import Run

SMALLEST_SHARE = 1e-4  # Ray counts resources in these steps

Result = TypeVar("Result")


class Node(NamedTuple):
    cores: float
    gpus: float
    ray_id: str | None = None  # None stands for this process, without Ray

    def call(self, function: Callable[[], Result], gpu_share: float) -> Result:
        if self.ray_id is None:
            return function()
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        there = NodeAffinitySchedulingStrategy(self.ray_id, soft=False)
        task = ray.remote(num_cpus=0, num_gpus=gpu_share)(lambda: function())
        return ray.get(task.options(scheduling_strategy=there).remote())

    def trials_at_once(self, gpu_share: float) -> int:
        return int(min(self.cores, self.gpus * int(1 / gpu_share)) if gpu_share else self.cores)


@dataclass(frozen=True)
class Machines:
    nodes: list[Node]

    @classmethod
    def here(cls) -> Self:
        return cls([Node(os.cpu_count() or 1, usable_gpus())])

    @classmethod
    def of_ray(cls) -> Self:
        import ray

        alive = [(node["Resources"], node["NodeID"]) for node in ray.nodes() if node["Alive"]]
        return cls([Node(has.get("CPU", 0), has.get("GPU", 0), ray_id) for has, ray_id in alive])

    def gpu_share(self, asked: float | None, runs: Sequence[Run], dataset: Dataset) -> float:
        """The share asked for, if it can be had; by default, one with room for the largest run."""
        nodes = [node for node in self.nodes if node.gpus]
        if asked and not nodes:  # Tune would wait for one forever
            raise InputError(f"--gpus-per-trial is {asked:g}, but no usable GPU was found.")
        if asked is not None or not nodes:
            return max(asked, SMALLEST_SHARE) if asked else 0.0
        return default_gpu_share(
            need=max(gpu_bytes(run.config, dataset) for run in runs),
            memory=min(node.call(_free_gpu_bytes, SMALLEST_SHARE) for node in nodes),
            cores_per_gpu=min(node.cores / node.gpus for node in nodes),
        )


def usable_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _free_gpu_bytes() -> int:
    return torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else 0
