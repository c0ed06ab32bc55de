"""The machines that a sweep can use, and the share of a GPU that each trial gets."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from raybeam.config import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import InputError
from raybeam.runtime.memory import default_gpu_share, gpu_bytes
from raybeam.sweeps.machine import MIN_GPU_SHARE, Machine, free_gpu_bytes, usable_gpus
from raybeam.sweeps.options import Placement
from raybeam.sweeps.ray_internals import autoscaling_config

JOIN_SECONDS = 120


class Allocation(NamedTuple):
    gpu_share: float  # of each trial, which also gets one core
    capacity: int  # the trials that fit in the cluster at its largest
    concurrency: int  # the trials that may be running or waiting at once

    def __str__(self) -> str:
        gpu = f" and {self.gpu_share:g} GPU" if self.gpu_share else ""
        return f"Each trial gets one core{gpu}."


@dataclass(frozen=True)
class Cluster:
    machines: list[Machine]
    addable: list[Machine] = field(default_factory=list)  # the autoscaler's workers, running or not
    joining: int = 0  # the number of expected machines whose resources are not known yet

    @classmethod
    def local(cls) -> Self:
        return cls([Machine(os.cpu_count() or 1, usable_gpus())])

    @classmethod
    def from_ray(cls) -> Self:
        import ray

        alive = [n for n in ray.nodes() if n["Alive"]]
        machines = [_machine(n["Resources"], n["NodeID"], n["NodeManagerHostname"]) for n in alive]
        return cls.with_autoscaler(machines, ray.get_runtime_context().gcs_address)

    @classmethod
    def with_autoscaler(cls, machines: list[Machine], gcs_address: str) -> Self:
        config, addable, expected = autoscaling_config(gcs_address), [], 1  # the head is expected
        for kind in config.get("available_node_types", {}).values():
            limit = min(kind.get("max_workers", 0), config.get("max_workers", 0))
            addable += limit * [_machine(kind.get("resources", {}))]
            if limit and not kind.get("resources"):  # the user's own machines declare nothing
                expected += kind.get("min_workers", 0)
        return cls(machines, addable, joining=max(expected - len(machines), 0))

    @classmethod
    def wait_for_machines(cls, notify: Callable[[str], None]) -> Self:
        """Wait for the user's own machines, since `ray up` returns before they have joined."""
        deadline = time.monotonic() + JOIN_SECONDS
        if (cluster := cls.from_ray()).joining:
            notify(f"Waiting up to {JOIN_SECONDS} s for the cluster's workers to join.")
        while cluster.joining and time.monotonic() < deadline:
            time.sleep(1)
            cluster = cls.from_ray()
        return cluster

    def capacity(self, gpu_share: float) -> int:
        """Return the most trials that can ever run at once."""
        groups = self.machines, self.addable
        return max(sum(machine.capacity(gpu_share) for machine in group) for group in groups)

    def min_gpu_share(self, asked: float | None) -> float:
        """Return the least that a trial needs. Raise if no machine has it: Tune would hang."""
        share = MIN_GPU_SHARE if asked is None and self.capacity(1) else asked or 0.0
        if not self.capacity(0):
            raise InputError("No machine in the cluster has a core, and none can be added.")
        if not self.capacity(share):
            raise InputError(f"--gpus-per-trial is {share:g}, but no usable GPU was found.")
        return share and max(share, MIN_GPU_SHARE)

    def workers(self, gpu_share: float) -> list[Machine]:
        """Return the machines that are running and can take a trial."""
        return [machine for machine in self.machines if machine.capacity(gpu_share)]

    def wait_for_worker(self, gpu_share: float, notify: Callable[[str], None]) -> Self:
        """If no machine can take a trial, have the autoscaler add one, and wait for it."""
        if self.workers(gpu_share):
            return self
        import ray

        notify("Waiting for the autoscaler to start a worker. `ray status` shows its progress.")
        ray.get(ray.remote(num_cpus=1, num_gpus=gpu_share)(lambda: None).remote())
        return self.from_ray().wait_for_worker(gpu_share, notify)

    def allocate(self, placement: Placement, runs: Sequence[Run], dataset: Dataset) -> Allocation:
        """Give each trial the GPU share that was asked for, or choose one.

        The default has memory for the largest run and leaves a core for each trial. It is no
        smaller than the number of trials requires, as Ray fills one GPU before it uses the next.
        """
        concurrency = min(len(runs), placement.max_concurrent or len(runs))
        share = self.min_gpu_share(placement.gpus_per_trial)
        if share and placement.gpus_per_trial is None:
            workers = self.workers(share)
            gpus = max(sum(machine.gpus for machine in group) for group in (workers, self.addable))
            share = default_gpu_share(
                max(gpu_bytes(run.config, dataset) for run in runs),
                min(worker.call(free_gpu_bytes, share) for worker in workers),
                min(math.ceil(concurrency / gpus), *(w.cores / w.gpus for w in workers)),
            )
        return Allocation(share, self.capacity(share), concurrency)


def _machine(resources: dict[str, float], *identity: str) -> Machine:
    return Machine(resources.get("CPU", 0), resources.get("GPU", 0), *identity)
