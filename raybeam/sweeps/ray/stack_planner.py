"""Dividing a sweep's runs among trials: which are stacked where, and what spare cores train."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.models.base import model_class
from raybeam.runtime.host import memory_limit
from raybeam.runtime.memory import CUDA_CONTEXT_BYTES, host_bytes
from raybeam.runtime.options import ComputeOptions
from raybeam.runtime.self_check import check_gpus
from raybeam.stacking.loads import Load, Stacking, deal, for_spare_cores, form_stacks
from raybeam.stacking.shapes import stack_key, stacked_run_bytes
from raybeam.stacking.stack import stack_backend
from raybeam.stacking.streams import MAX_STREAMS
from raybeam.stacking.timing import seconds_for_stacks
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.cluster import Allocation, Cluster
from raybeam.sweeps.ray.fitting import DRIVER_BYTES
from raybeam.sweeps.ray.machine import free_gpu_bytes
from raybeam.training.comparison import cause_of
from raybeam.training.timing import TimedBatches

MAX_AUTO_SIZE = 64
"""Each finished run rebuilds the stack, which costs more as it grows."""


@dataclass(frozen=True)
class Planner:
    plan: Plan
    placement: Placement
    compute: ComputeOptions
    cluster: Cluster
    allocation: Allocation  # of the runs that go alone
    notify: Callable[[str], None]

    def stack(self, runs: Sequence[Run], timed: bool = False) -> Stacking:
        """Divide the runs. The result has `seconds` if `timed`, or if spare cores had to know."""
        if not self.placement.stack:
            return Stacking.alone(runs)
        stackable = [run for run in runs if stack_key(run.config)]
        lone = [run for run in runs if not stack_key(run.config) and _suits_a_core(run.config)]
        if self.placement.stack == "auto" and not self.allocation.gpu_share:
            self.notify("No GPU is used, so --stack auto does nothing.")
            stackable = []
        stacking = Stacking([])
        if stackable and self.allocation.gpu_share:
            stacking = self._on_gpus(stackable, lone, timed)
        elif stackable:
            stacking = self._on_cpus(stackable, timed)
        placed = {run for load in stacking.loads for run in load.runs}
        alone = [Load.of(run) for run in runs if run not in placed]
        return replace(stacking, loads=stacking.loads + alone)

    def _on_gpus(self, runs: list[Run], lone: list[Run], timed: bool) -> Stacking:
        workers, work = self.cluster.workers(1), self.plan.work
        most_trials = self.placement.max_concurrent or sys.maxsize
        gpus = max(sum(m.gpus for m in group) for group in (workers, self.cluster.addable))
        gpus = min(int(gpus), most_trials)
        memory = 0.9 * min(worker.call(_device_bytes, 1) for worker in workers) - CUDA_CONTEXT_BYTES
        need = cache(self._need)

        def loads_of(runs: list[Run]) -> list[Load]:
            stacks = form_stacks(runs, lambda run: self._most(memory / need(run)), at_least=gpus)
            return deal(stacks, gpus, MAX_STREAMS, memory, need, work)

        loads, shortest = loads_of(runs), min(runs, key=work)
        largest = max([shortest, *lone], key=self._host_need)
        spare = min(self._spare_trials(largest, loads[:gpus]), most_trials - gpus)
        if not ((spare or timed) and (gpu_pace := self._pace(loads, gpu_share=1))):
            return Stacking(loads, gpus)
        taken: list[Run] = []
        seconds = 0.0
        if spare and (core_pace := self._pace([Load.of(shortest)], gpu_share=0)):
            taken, seconds = for_spare_cores(lone, runs, work, spare, core_pace, gpu_pace / gpus)
            loads = loads_of([run for run in runs if run not in taken])
        on_cores = [Load.of(run, "spare") for run in taken]
        seconds = max(seconds, gpu_pace * self._longest(loads, gpus))
        return Stacking(
            loads[:gpus] + on_cores + loads[gpus:], gpus, min(spare, len(taken)), seconds
        )

    def _on_cpus(self, runs: list[Run], timed: bool) -> Stacking:
        """Each stack has a trial. A run without a partner is quicker alone, on the core."""
        memory = min(worker.call(memory_limit, 0) for worker in self.cluster.workers(0))
        memory -= DRIVER_BYTES + max(map(self._host_need, runs))
        stacks = form_stacks(runs, lambda run: self._most(memory / self._need(run)))
        stacks = [stack for stack in stacks if len(stack) > 1]
        if not (loads := deal(stacks, 1, 1, memory, self._need, self.plan.work)):
            return Stacking([])
        trials = self.allocation.at_once
        if self.placement.is_private:
            largest = max(self._host_need(x.runs[0]) + x.total(self._need) for x in loads)
            trials = max(1, min(trials, int((memory_limit() - DRIVER_BYTES) // largest)))
        pace = self._pace(loads, gpu_share=0) if timed else None
        return Stacking(loads, trials, seconds=pace and pace * self._longest(loads, trials))

    def _most(self, fitting: float) -> int:
        asked = self.placement.stack
        return max(1, min(asked if isinstance(asked, int) else MAX_AUTO_SIZE, int(fitting)))

    def _dataset(self, run: Run) -> Dataset:
        return self.plan.datasets[run.data_fingerprint]

    def _need(self, run: Run) -> int:
        return stacked_run_bytes(run.config, self._dataset(run))

    def _host_need(self, run: Run, on_gpu: bool = False) -> int:
        return host_bytes(run.config, self._dataset(run), on_gpu)

    def _spare_trials(self, run: Run, on_gpus: Sequence[Load]) -> int:
        """Count the trials that fit beside one core for each GPU, on the running machines."""
        threads = self.compute.threads
        trials = sum(int(max(m.cores - m.gpus, 0) // threads) for m in self.cluster.machines)
        if self.placement.is_private:  # the host also holds a run's worth for each stack
            held = sum(self._host_need(x.runs[0], True) * len(x.stacks) for x in on_gpus)
            trials = min(
                trials, max(memory_limit() - DRIVER_BYTES - held, 0) // self._host_need(run)
            )
        return trials

    def _longest(self, loads: Sequence[Load], devices: int) -> float:
        """Return the work of the busiest device, if each load goes to the first that is free."""
        busy = np.zeros(devices)
        for load in loads:
            busy[busy.argmin()] += load.total(self.plan.work)
        return float(busy.max())

    def _pace(self, loads: Sequence[Load], gpu_share: float) -> float | None:
        """Return the seconds for a unit of work, in the load at the middle of all the work."""
        works = np.cumsum([load.total(self.plan.work) for load in loads])
        load = loads[int(works.searchsorted(works[-1] / 2))]
        stacks = [
            (
                [run.config for run in runs],
                TimedBatches(self._dataset(runs[0]), runs[0].config.batch_size),
            )
            for runs in load.stacks
        ]
        work = sum(
            self.plan.work(run) * sample.share_of(run.config.epochs)
            for runs, (_, sample) in zip(load.stacks, stacks, strict=True)
            for run in runs
        )
        timing = partial(_seconds, stacks, load.way == "stacked", gpu_share > 0, self.compute)
        try:
            return self.cluster.workers(gpu_share)[0].call(timing, gpu_share) / work
        except Exception as error:  # a trial would meet it too, and knows what to do about it
            self.notify(f"A short test of speed failed: {cause_of(error)}")
            return None


def _suits_a_core(config: Config) -> bool:
    """Any other run would keep a spare core busy long after the GPUs are done."""
    return model_class(config).has_fast_path and not config.encoder


def _seconds(
    stacks: list[tuple[list[Config], TimedBatches]],
    stacked: bool,
    on_gpu: bool,
    compute: ComputeOptions,
) -> float:
    (config, *_), sample = stacks[0]
    on_gpu = on_gpu and check_gpus()
    if stacked:
        return seconds_for_stacks(stacks, stack_backend(config, on_gpu, compute.threads))
    return sample.seconds_for(config, compute.backend(config, on_gpu))


def _device_bytes() -> int:
    """Where torch cannot use the GPU that Ray counts, a trial trains on the CPU."""
    return free_gpu_bytes() or memory_limit()
