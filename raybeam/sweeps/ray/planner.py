"""Dividing a sweep's runs among its GPUs and cores, by the measured speed of each way to train."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np

from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.runtime.host import memory_limit
from raybeam.runtime.memory import CUDA_CONTEXT_BYTES, host_bytes
from raybeam.runtime.options import ComputeOptions
from raybeam.stacking.loads import Cost, Division, Load, deal, for_cores, form_stacks, span
from raybeam.stacking.shapes import stack_key, stacked_run_bytes
from raybeam.stacking.streams import MAX_STREAMS
from raybeam.stacking.timing import StackProbe
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.cluster import Allocation, Cluster
from raybeam.sweeps.ray.fitting import DRIVER_BYTES, allocate
from raybeam.sweeps.ray.machine import free_gpu_bytes
from raybeam.text import count
from raybeam.training.choice import Paces, Way, candidates, fastest, limited, try_ways
from raybeam.training.comparison import cause_of
from raybeam.training.timing import Probe

MAX_AUTO_SIZE = 64
"""Each finished run rebuilds the stack, which costs more as it grows."""

TIMED_RUNS = 6

T = TypeVar("T")

Kind = tuple[Way, ...]
"""The ways that are open to a run. The runs of one kind are measured together."""


class Planner:
    def __init__(
        self,
        plan: Plan,
        runs: Sequence[Run],
        placement: Placement,
        compute: ComputeOptions,
        cluster: Cluster,
        notify: Callable[[str], None],
    ) -> None:
        """A private Ray's cores are shared out. On a cluster, other jobs may hold some for good."""
        self.plan, self.placement, self.cluster = plan, placement, cluster
        self.notify = cache(notify)  # so that nothing is said twice
        self.undrawn = plan.undrawn()
        self.runs = [*runs, *self.undrawn]
        self.is_foreseeable = not (self.undrawn or plan.prunes)  # which runs, and for how long
        self.allocation = allocate(cluster, placement, self.runs, plan.datasets, self.notify)
        self.has_gpus = self.allocation.gpu_share > 0
        cores = cluster.capacity(0) // self.allocation.concurrency if placement.is_private else 1
        self.threads = compute.threads or max(cores, 1)
        self.compute = compute.with_threads(self.threads)
        self.paces: dict[Kind, Paces] = {}

    def divide(self, timed: bool = False) -> tuple[Allocation, Division]:
        """Measure if there is a choice. If `timed`, do so in any case, and estimate the time."""
        if self.placement.stack == "auto" and not self.has_gpus:
            self.notify("No GPU is used, so --stack auto does nothing.")
        if self.compute.cuda_graphs and not self.has_gpus:
            self.notify("No GPU is used, so --cuda-graphs does nothing.")
        kinds = defaultdict[Kind, list[Run]](list)
        for run in self.runs:
            kinds[self._kind(run)].append(run)
        if timed or any(len(kind) > 1 for kind in kinds):
            self.paces = {kind: self._try(kind, runs) for kind, runs in kinds.items()}

        allocation, division = self._limits(loads := self._loads(self._ways(kinds)))
        is_known = timed and all(self.paces.values())
        seconds = self._seconds(allocation, division) if is_known else None
        drawn = loads[: len(loads) - len(self.undrawn)]
        division = replace(division, loads=drawn, seconds=seconds, way_alone=self._alone)
        if drawn and (self.has_gpus or division.trials()):
            self.notify(str(division))
        return allocation, division

    def _kind(self, run: Run) -> Kind:
        asked, ways = self.placement.stack, self._candidates(run)
        if not self.is_foreseeable:
            return self._kind_of_search
        if not stack_key(run.config):
            return ways
        if asked and (self.has_gpus or asked != "auto"):
            return ("stack",)
        return (*ways, "stack") if len(ways) > 1 else ways

    @cached_property
    def _kind_of_search(self) -> Kind:
        """Return the ways that are open to all the runs that it may draw."""
        first, *others = set(map(self._candidates, self.plan.possible_runs()))
        return tuple(way for way in first if all(way in ways for ways in others))

    def _candidates(self, run: Run) -> Kind:
        if self.placement.gpus_per_trial:
            return candidates(run.config, replace(self.compute, plain=True))
        return candidates(run.config, self.compute) if self.has_gpus else ("cpu",)

    def _alone(self, run: Run) -> Way:
        """Return the way outside a stack in which all of the machines do the most."""
        paces = self.paces.get(self._kind(run), {})
        trials = {way: self._core_trials() if way == "cpu" else self._gpus for way in paces}
        return fastest(self._candidates(run), {way: paces[way] / trials[way] for way in paces})

    def _try(self, kind: Kind, runs: list[Run]) -> Paces:
        """Runs are timed in proportion to their work, so that the long ones count for more."""

        def measure(way: Way) -> float | str:
            share = 0 if way == "cpu" else self.allocation.gpu_share
            if way == "stack":
                loads = self._stacked(runs)
                (load,) = _spread(loads, [load.total(self.plan.work) for load in loads], 1)
                probe: Probe = StackProbe.of(self.plan, load.stacks, self.compute, way, share > 0)
            else:
                timed = _spread(runs, list(map(self.plan.work, runs)), TIMED_RUNS)
                probe = Probe.of(self.plan, [[run] for run in timed], self.compute, way, share > 0)
            worker = max(self.cluster.workers(share), key=lambda machine: machine.cores)
            try:
                return worker.call(limited(probe) if self.has_gpus else probe, share)
            except Exception as error:  # such as the loss of the machine
                return cause_of(error)

        if len(kind) > 1:
            self.notify(f"Looking for the fastest way to train {count(len(runs), 'run')}.")
        return try_ways(kind, measure, runs, self.plan, self._core_trials(), self.notify)

    def _ways(self, kinds: dict[Kind, list[Run]]) -> dict[Run, Way]:
        """A GPU's trial needs a core too, so it must be faster than that core would be alone."""
        if not self.is_foreseeable:
            return {run: self._alone(run) for run in self.runs}
        ways: dict[Run, Way] = {}
        costs: dict[Run, Cost] = {}
        for kind, runs in kinds.items():
            paces = self.paces.get(kind, {})
            ways |= dict.fromkeys(runs, way := fastest(kind, paces))
            together = len(self._stacked(runs)[0].runs) if way == "stack" else 1
            for run in runs if paces and self.has_gpus else ():
                work = self.plan.work(run)
                on_gpu = None if way == "cpu" else paces[way] * work
                costs[run] = Cost(paces.get("cpu", np.inf) * work, on_gpu, together)
        if not costs:
            return ways
        taken = for_cores(costs, self._gpus, self._spare(ways), self._core_trials())
        return ways | dict.fromkeys(taken, "cpu")

    def _loads(self, ways: dict[Run, Way]) -> list[Load]:
        """On a CPU, a run without a partner is quicker alone, on the core."""
        stackable = [run for run in ways if ways[run] == "stack"]
        loads = self._stacked(stackable) if stackable else []
        loads = [load for load in loads if self.has_gpus or len(load.runs) > 1]
        stacked = {run for load in loads for run in load.runs}
        alone = (run for run in self.runs if run not in stacked)
        return loads + [Load.of(run, "cpu" if ways[run] == "stack" else ways[run]) for run in alone]

    def _stacked(self, runs: list[Run]) -> list[Load]:
        """The stacks of a GPU share a trial. On a CPU, each has its own."""
        need = cache(lambda run: stacked_run_bytes(run.config, self._dataset(run)))
        memory, asked = self._stack_bytes, self.placement.stack
        devices, streams = (self._gpus, MAX_STREAMS) if self.has_gpus else (1, 1)
        most = asked if isinstance(asked, int) else MAX_AUTO_SIZE
        stacks = form_stacks(runs, lambda run: max(1, min(most, int(memory / need(run)))), devices)
        return deal(stacks, devices, streams, memory, need, self.plan.work)

    def _limits(self, loads: list[Load]) -> tuple[Allocation, Division]:
        """Trials share a GPU only if the cores that they would occupy have nothing else to do."""
        ways = {run: load.way for load in loads for run in load.runs}
        allocation, division, used = self.allocation, Division(loads), set(ways.values())
        if self.has_gpus and used == {"cpu"}:
            placement, datasets = replace(self.placement, gpus_per_trial=0), self.plan.datasets
            allocation = allocate(self.cluster, placement, self.runs, datasets, self.notify)
        elif self.has_gpus and used & {"cpu", "stack"}:
            division = replace(division, devices=self._gpus)
            if any("cpu" in paces for paces in self.paces.values()):
                division = replace(division, spare=max(self._spare(ways), 1))
                capacity = division.devices + division.spare
                allocation = allocation._replace(gpu_share=1, capacity=capacity, mixed=True)
        return allocation._replace(cores=self.threads), division

    def _seconds(self, allocation: Allocation, division: Division) -> float:
        """Assume that all machines are as fast as the largest, and that no trial slows another."""

        def of_run(way: Way, run: Run) -> float:
            paces = self.paces[self._kind(run)]
            return paces.get(way, max(paces.values())) * self.plan.work(run)

        def seconds(trials: int, *ways: Way) -> float:
            loads = (load for load in division.loads if load.way in ways)
            return span([load.total(partial(of_run, load.way)) for load in loads], trials)

        if allocation.mixed:
            on_gpus = seconds(division.devices, "stack", "plain", "graphs")
            return max(on_gpus, seconds(division.spare, "cpu"))
        stacks = seconds(min(division.devices, allocation.at_once), "stack")
        return stacks + seconds(allocation.at_once, "cpu", "plain", "graphs")

    @cached_property
    def _gpus(self) -> int:
        groups = self.cluster.workers(1), self.cluster.addable
        gpus = max(sum(machine.gpus for machine in group) for group in groups)
        return min(int(gpus), self.placement.max_concurrent or sys.maxsize)

    @cached_property
    def _stack_bytes(self) -> float:
        """Return the memory that the stacks of one trial may take."""
        if self.has_gpus:
            free = min(worker.call(_free_bytes, 1) for worker in self.cluster.workers(1))
            return 0.9 * free - CUDA_CONTEXT_BYTES
        share = min(
            (worker.call(memory_limit, 0) - DRIVER_BYTES) / min(worker.cores, len(self.runs))
            for worker in self.cluster.workers(0)
        )
        return share - max(map(self._host_need, self.runs))

    def _core_trials(self, beside: int = 0) -> int:
        """Count the trials that fit on the cores, if so many of those serve GPUs."""
        cores = self.cluster.capacity(0) * self.cluster.threads - beside
        most = (self.placement.max_concurrent or sys.maxsize) - beside
        return max(0, min(cores // self.threads, most))

    def _spare(self, ways: dict[Run, Way]) -> int:
        """Count the trials that fit beside the GPUs'. The host holds a run's worth for a stack."""
        trials = self._core_trials(beside=self._gpus)
        if not self.placement.is_private:
            return trials
        stacks = {stack_key(run.config) for run in ways if ways[run] == "stack"}
        holders = min(max(len(stacks), self._gpus), MAX_STREAMS * self._gpus)
        held = holders * max(self._host_need(run, on_gpu=True) for run in ways)
        free = max(memory_limit() - DRIVER_BYTES - held, 0)
        return min(trials, free // max(map(self._host_need, ways)))

    def _dataset(self, run: Run) -> Dataset:
        return self.plan.datasets[run.data_fingerprint]

    def _host_need(self, run: Run, on_gpu: bool = False) -> int:
        return host_bytes(run.config, self._dataset(run), on_gpu)


def _spread(items: Sequence[T], works: Sequence[float], count: int) -> list[T]:
    """Return the items that lie at even marks along all the work."""
    marks = (np.arange(count) + 0.5) / count * sum(works)
    return [items[i] for i in np.cumsum(works).searchsorted(marks)]


def _free_bytes() -> int:
    """Where torch cannot use the GPU that Ray counts, a trial trains on the CPU."""
    return free_gpu_bytes() or memory_limit()
