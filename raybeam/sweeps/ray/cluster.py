"""The machines that a sweep can use, and the share of a GPU that each trial gets."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.runtime.host import usable_cores
from raybeam.runtime.memory import default_gpu_share, gpu_bytes
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray.internals import Autoscaler
from raybeam.sweeps.ray.machine import MIN_GPU_SHARE, Machine, free_gpu_bytes, visible_gpus
from raybeam.sweeps.ray.waiting import POLL_SECONDS, WorkerWatch, check_mounts
from raybeam.tasks.corpora import Datasets
from raybeam.training.choice import Way

JOIN_SECONDS = 120


class Allocation(NamedTuple):
    gpu_share: float  # of each trial
    capacity: int  # the trials that fit in the cluster at its largest
    concurrency: int  # the trials that may be running or waiting at once
    cores: int = 1  # of each trial
    mixed: bool = False  # whether some trials have a whole GPU, and others none

    @property
    def at_once(self) -> int:
        return min(self.capacity, self.concurrency)

    def resources(self, way: Way) -> dict[str, float]:
        """A trial with a whole GPU may reserve no core, since others might take its machine's last.

        The plan leaves a core for each GPU instead.
        """
        if way == "cpu" or not self.gpu_share:
            return {"cpu": self.cores, "gpu": 0}
        if way == "stack" or self.mixed:
            return {"cpu": 0, "gpu": 1}
        return {"cpu": self.cores, "gpu": self.gpu_share}

    def __str__(self) -> str:
        gpu = f" and {self.gpu_share:g} GPU" if self.gpu_share else ""
        cores = "one core" if self.cores == 1 else f"{self.cores} cores"
        return f"Each trial gets {cores}{gpu}."


@dataclass(frozen=True)
class Cluster:
    machines: list[Machine]
    addable: list[Machine] = field(default_factory=list)  # the autoscaler's workers, running or not
    joining: int = 0  # the number of expected machines whose resources are not known yet
    autoscaler: Autoscaler | None = None
    threads: int = 1  # the cores that a trial needs

    @classmethod
    def local(cls, threads: int = 1) -> Self:
        return cls([Machine(usable_cores(), visible_gpus())], threads=threads)

    @classmethod
    def from_ray(cls) -> Self:
        import ray

        return cls.of(_running_machines(), Autoscaler.find(ray.get_runtime_context().gcs_address))

    @classmethod
    def of(cls, machines: list[Machine], autoscaler: Autoscaler | None) -> Self:
        config = autoscaler.config if autoscaler else {}
        addable, expected = [], 1  # the head is expected
        for kind in config.get("available_node_types", {}).values():
            limit = min(kind.get("max_workers", 0), config.get("max_workers", 0))
            addable += limit * [_machine(kind.get("resources", {}))]
            if limit and not kind.get("resources"):  # the user's own machines declare nothing
                expected += kind.get("min_workers", 0)
        return cls(machines, addable, max(expected - len(machines), 0), autoscaler)

    @classmethod
    def wait_for_machines(cls, notify: Callable[[str], None], threads: int = 1) -> Self:
        """Wait for the user's own machines, since `ray up` returns before they have joined."""
        deadline = time.monotonic() + JOIN_SECONDS
        cluster = cls.from_ray()
        if cluster.joining and cluster.autoscaler:
            check_mounts(cluster.autoscaler)
            notify(f"Waiting up to {JOIN_SECONDS} s for the cluster's workers to join.")
        while cluster.joining and time.monotonic() < deadline:
            time.sleep(1)
            cluster = cls.from_ray()
        if cluster.joining and cluster.autoscaler:
            logs = cluster.autoscaler.log.with_suffix(".*")
            notify(f"{cluster.joining} of the workers did not join. The reason is in {logs}.")
        return replace(cluster, threads=threads)

    def capacity(self, gpu_share: float) -> int:
        """Return the most trials that can ever run at once."""
        groups = self.machines, self.addable
        return max(sum(m.capacity(gpu_share, self.threads) for m in group) for group in groups)

    def min_gpu_share(self, asked: float | None) -> float:
        """Return the least that a trial needs. Raise if no machine has it: Tune would hang."""
        share = MIN_GPU_SHARE if asked is None and self.capacity(1) else asked or 0.0
        if not self.capacity(0):
            others = "its workers have not joined" if self.joining else "none can be added"
            cores = "a core" if self.threads == 1 else f"{self.threads} cores (--threads)"
            raise InputError(f"No machine in the cluster has {cores}, and {others}.")
        if not self.capacity(share):
            raise InputError(f"--gpus-per-trial is {share:g}, but no usable GPU was found.")
        return share and max(share, MIN_GPU_SHARE)

    def workers(self, gpu_share: float) -> list[Machine]:
        """Return the machines that are running and can take a trial."""
        return [machine for machine in self.machines if machine.capacity(gpu_share, self.threads)]

    def watch(self, gpu_share: float, minutes: float, notify: Callable[[str], None]) -> WorkerWatch:
        def has_worker() -> bool:
            return any(m.capacity(gpu_share, self.threads) for m in _running_machines())

        return WorkerWatch(has_worker, self.autoscaler, minutes, notify)

    def wait_for_worker(self, gpu_share: float, watch: WorkerWatch) -> Self:
        """If no machine can take a trial, have the autoscaler add one, and wait for it."""
        if self.workers(gpu_share):
            return self
        import ray

        demand = ray.remote(num_cpus=self.threads, num_gpus=gpu_share)(lambda: None).remote()
        while not (cluster := replace(self, machines=_running_machines())).workers(gpu_share):
            watch.poll()
            time.sleep(POLL_SECONDS)
        ray.cancel(demand)
        return cluster

    def allocate(self, placement: Placement, runs: Sequence[Run], datasets: Datasets) -> Allocation:
        """Give each trial the GPU share that was asked for, or choose one.

        The default has memory for the largest run and leaves each trial its cores. It is no
        smaller than the number of trials requires, as Ray fills one GPU before it uses the next.
        """
        concurrency = min(len(runs), placement.max_concurrent or len(runs))
        share = self.min_gpu_share(placement.gpus_per_trial)
        if share and placement.gpus_per_trial is None:
            workers = self.workers(share)
            gpus = max(sum(machine.gpus for machine in group) for group in (workers, self.addable))
            trials_per_gpu = min(w.capacity(0, self.threads) / w.gpus for w in workers)
            share = default_gpu_share(
                max(gpu_bytes(run.config, datasets[run.data_fingerprint]) for run in runs),
                min(worker.call(free_gpu_bytes, share) for worker in workers),
                min(math.ceil(concurrency / gpus), trials_per_gpu),
            )
        return Allocation(share, self.capacity(share), concurrency, self.threads)


def _running_machines() -> list[Machine]:
    import ray

    alive = [node for node in ray.nodes() if node["Alive"]]
    return [_machine(n["Resources"], n["NodeID"], n["NodeManagerHostname"]) for n in alive]


def _machine(resources: dict[str, float], *identity: str) -> Machine:
    return Machine(resources.get("CPU", 0), resources.get("GPU", 0), *identity)
