"""The cores and GPUs at hand or to be had, and what share of them each trial gets."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import torch

from raybeam.config import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import InputError
from raybeam.runtime.memory import default_gpu_share, gpu_bytes
from raybeam.sweeps.autoscaler import worker_types

SMALLEST_SHARE = 1e-4  # Ray counts resources in these steps
JOINING_SECONDS = 120

Result = TypeVar("Result")


class Node(NamedTuple):
    cores: float
    gpus: float
    ray_id: str | None = None  # None stands for this process, without Ray
    host: str = ""

    def call(self, function: Callable[[], Result], gpu_share: float) -> Result:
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

    def trials_at_once(self, gpu_share: float) -> int:
        return int(min(self.cores, self.gpus * int(1 / gpu_share)) if gpu_share else self.cores)


@dataclass(frozen=True)
class Machines:
    nodes: list[Node]
    addable: list[Node] = field(default_factory=list)  # the autoscaler's workers, up or not
    joining: int = 0  # machines that are expected, and whose resources are not known yet

    @classmethod
    def here(cls) -> Self:
        return cls([Node(os.cpu_count() or 1, usable_gpus())])

    @classmethod
    def of_ray(cls) -> Self:
        import ray

        def node(resources: dict[str, float], *identity: str) -> Node:
            return Node(resources.get("CPU", 0), resources.get("GPU", 0), *identity)

        alive = [n for n in ray.nodes() if n["Alive"]]
        types = worker_types(ray.get_runtime_context().gcs_address)
        expected = 1 + sum(kind.min_workers for kind in types if not kind.resources)
        return cls(
            [node(n["Resources"], n["NodeID"], n["NodeManagerHostname"]) for n in alive],
            [node(kind.resources) for kind in types for _ in range(kind.max_workers)],
            joining=max(expected - len(alive), 0),
        )

    @classmethod
    def once_joined(cls, tell: Callable[[str], None]) -> Self:
        """`ray up` returns before one's own machines have joined. One that is off never will."""
        deadline = time.monotonic() + JOINING_SECONDS
        if (machines := cls.of_ray()).joining:
            tell(f"Waiting up to {JOINING_SECONDS} s for the cluster's workers to join.")
        while machines.joining and time.monotonic() < deadline:
            time.sleep(1)
            machines = cls.of_ray()
        return machines

    def capacity(self, gpu_share: float) -> int:
        """The most trials that can ever run at once."""
        groups = self.nodes, self.addable
        return max(sum(node.trials_at_once(gpu_share) for node in group) for group in groups)

    def least_gpu_share(self, asked: float | None) -> float:
        """What a node must offer a trial. Tune would wait forever for what none can."""
        share = SMALLEST_SHARE if asked is None and self.capacity(1) else asked or 0.0
        if not self.capacity(0):
            raise InputError("No node of the cluster has a core for trials, and none can be added.")
        if not self.capacity(share):
            raise InputError(f"--gpus-per-trial is {share:g}, but no usable GPU was found.")
        return share and max(share, SMALLEST_SHARE)

    def hosts(self, gpu_share: float) -> list[Node]:
        """The nodes that are up and can run a trial."""
        return [node for node in self.nodes if node.trials_at_once(gpu_share)]

    def with_a_host(self, gpu_share: float, tell: Callable[[str], None]) -> Self:
        """Have the autoscaler add a node if none can run a trial, and wait for it."""
        if self.hosts(gpu_share):
            return self
        import ray

        tell("Waiting for the autoscaler to start a worker. `ray status` shows how that is going.")
        ray.get(ray.remote(num_cpus=1, num_gpus=gpu_share)(lambda: None).remote())
        return self.of_ray().with_a_host(gpu_share, tell)

    def gpu_share(
        self, asked: float | None, runs: Sequence[Run], dataset: Dataset, at_once: int
    ) -> float:
        """The share asked for. By default, one with room for the largest run and a core for each
        trial, and no smaller than `at_once` trials need: Ray fills a GPU before it takes the next.
        """
        least = self.least_gpu_share(asked)
        if asked is not None or not least:
            return least
        hosts = self.hosts(least)
        gpus = max(sum(node.gpus for node in group) for group in (hosts, self.addable))
        return default_gpu_share(
            need=max(gpu_bytes(run.config, dataset) for run in runs),
            memory=min(node.call(_free_gpu_bytes, least) for node in hosts),
            most_trials=min(math.ceil(at_once / gpus), *(n.cores / n.gpus for n in hosts)),
        )


def usable_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _free_gpu_bytes() -> int:
    return torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else 0
