"""Dividing runs into what each trial trains: one run alone, or stacks that share a device."""

import heapq
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from raybeam.config.run import Run
from raybeam.stacking.shapes import stack_key
from raybeam.text import count
from raybeam.training.choice import NAMES, Way

Runs = tuple[Run, ...]  # those of one stack
Measure = Callable[[Run], float]


@dataclass(frozen=True)
class Load:
    """What one trial trains. A run that goes alone is listed as a stack of one."""

    way: Way
    stacks: tuple[Runs, ...]

    @classmethod
    def of(cls, run: Run, way: Way = "cpu") -> "Load":
        return cls(way, ((run,),))

    @property
    def runs(self) -> list[Run]:
        return [run for stack in self.stacks for run in stack]

    def total(self, measure: Measure) -> float:
        return sum(map(measure, self.runs))

    def only(self, run_ids: Collection[str]) -> "Load":
        kept = (tuple(run for run in stack if run.id in run_ids) for stack in self.stacks)
        return Load(self.way, tuple(filter(None, kept)))

    def without(self, run_ids: Collection[str]) -> "Load":
        return self.only({run.id for run in self.runs}.difference(run_ids))

    def halves(self) -> list[Runs]:
        return [half for stack in self.stacks for half in _split(stack, 2)]


@dataclass(frozen=True)
class Division:
    loads: list[Load]  # in the order in which they start
    devices: int = sys.maxsize  # the trials with a whole device that run at once
    spare: int = 0  # the trials that run on the cores beside them
    seconds: float | None = None  # until all are done, if that was estimated
    way_alone: Callable[[Run], Way] = lambda _: "cpu"  # for a run that is drawn or handed back

    def runs(self, way: Way) -> list[Run]:
        return [run for load in self.loads if load.way == way for run in load.runs]

    def trials(self) -> list[str]:
        """Describe each trial of stacks in a line."""

        def described(stack: Runs) -> str:
            config, corpus = stack[0].config, f" on {stack[0].dataset}" * has_corpora
            return f"{len(stack)} × {config.model}-k{config.beam_size}-seed{config.seed}{corpus}"

        trials = [load for load in self.loads if load.way == "stack"]
        has_corpora = len({run.data_fingerprint for run in self.runs("stack")}) > 1
        return [
            f"Trial {number}: {', '.join(map(described, trial.stacks))}"
            for number, trial in enumerate(trials, start=1)
        ]

    def __str__(self) -> str:
        trials = [load for load in self.loads if load.way == "stack"]
        sizes = [len(stack) for trial in trials for stack in trial.stacks]
        parts = []
        if trials:
            stacks = f"{count(len(sizes), 'stack')} of up to {max(sizes)}"
            at_once = f"{count(len(trials), 'trial')}, {min(self.devices, len(trials))} at once"
            parts.append(f"{count(sum(sizes), 'run')} in {stacks} ({at_once})")
        for way in "graphs", "plain", "cpu":
            if runs := [load for load in self.loads if load.way == way]:
                word = "with" if way == "graphs" else "on"
                at_once = f" ({self.spare} at once)" if way == "cpu" and self.spare else ""
                parts.append(f"{count(len(runs), 'run')} {word} {NAMES[way]}{at_once}")
        return f"The plan: {'; '.join(parts)}."


def form_stacks(runs: Sequence[Run], most: Callable[[Run], int], at_least: int = 1) -> list[Runs]:
    """Stack the runs, which must all have a `stack_key`. `most` limits the size of a run's stack.

    If that gives fewer than `at_least` stacks, the largest are split further.
    """
    groups: defaultdict[object, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda r: (-r.config.epochs, r.config.loss, r.config.strategy)):
        groups[run.data_fingerprint, stack_key(run.config)].append(run)
    counts = {tuple(group): math.ceil(len(group) / most(group[0])) for group in groups.values()}
    while sum(counts.values()) < min(at_least, len(runs)):
        counts[max(counts, key=lambda group: len(group) / counts[group])] += 1
    return [stack for group, count in counts.items() for stack in _split(group, count)]


def deal(
    stacks: Sequence[Runs], devices: int, streams: int, memory: float, need: Measure, work: Measure
) -> list[Load]:
    """Deal the stacks to trials, one round for all devices at a time, and the longest first.

    A trial has up to `streams` stacks, whose `need` fits in `memory`. They have one precision,
    since torch has one setting for TF32 in a process.
    """

    def has_room(trial: Load, stack: Runs) -> bool:
        return not trial.stacks or (
            len(trial.stacks) < streams
            and trial.total(need) + sum(map(need, stack)) <= memory
            and trial.runs[0].config.precision == stack[0].config.precision
        )

    dealt: list[Load] = []
    left = sorted(stacks, key=lambda stack: sum(map(work, stack)), reverse=True)
    while left:
        trials, later = [Load("stack", ())] * devices, []
        for stack in left:
            if open_trials := [i for i in range(devices) if has_room(trials[i], stack)]:
                i = min(open_trials, key=lambda i: trials[i].total(work))
                trials[i] = Load("stack", (*trials[i].stacks, stack))
            else:
                later.append(stack)
        dealt, left = dealt + [trial for trial in trials if trial.stacks], later
    return dealt


class Cost(NamedTuple):
    """A run's seconds in a trial on the CPU, and its part of the seconds of a GPU's trial."""

    on_cpu: float  # infinite if it cannot be trained there
    on_gpu: float | None  # None if the GPU is no faster
    together: int = 1  # the runs of that trial, none of which ends sooner if others are left out


def for_cores(costs: Mapping[Run, Cost], gpus: int, spare: int, trials: int) -> list[Run]:
    """Return the runs that the `spare` trials on the CPU finish before the GPUs would have.

    They take the runs that gain least from a GPU first, and of those the shortest, seed by seed.
    They get all runs if the `trials` that fit without the GPUs' would finish as soon.
    """
    taken = [run for run, cost in costs.items() if cost.on_gpu is None]
    free_at = _ends([costs[run].on_cpu for run in taken], max(spare, 1))
    on_gpus = {run: cost.on_gpu for run, cost in costs.items() if cost.on_gpu is not None}

    def order(run: Run) -> tuple[float, float, int]:
        return round(costs[run].on_cpu / on_gpus[run], 6), on_gpus[run], run.config.seed

    left, longest = sum(on_gpus.values()), 0.0
    for run in sorted(on_gpus, key=order):
        end, least = free_at[0] + costs[run].on_cpu, on_gpus[run] * costs[run].together
        if spare and end < max(left / gpus, least):
            heapq.heapreplace(free_at, end)
            left -= on_gpus[run]
            taken.append(run)
        else:
            longest = max(longest, least)
    without_gpus = span([cost.on_cpu for cost in costs.values()], trials)
    return list(costs) if without_gpus <= max(left / gpus, longest, *free_at) else taken


def span(seconds: Sequence[float], trials: int) -> float:
    return max(_ends(seconds, trials))


def _ends(seconds: Sequence[float], trials: int) -> list[float]:
    """Return when each trial is free, as a heap, if each load goes to the first that is."""
    free_at = [0.0] * trials
    for duration in seconds:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return free_at


def _split(runs: Runs, parts: int) -> list[Runs]:
    """Cut into parts of nearly equal size, and leave out the empty ones."""
    cuts = [math.ceil(len(runs) * i / parts) for i in range(parts + 1)]
    return [runs[start:end] for start, end in pairwise(cuts) if start < end]
