"""Dividing runs into what each trial trains: one run alone, or stacks that share a device."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from raybeam.config.run import Run
from raybeam.stacking.shapes import stack_key
from raybeam.text import count

Runs = tuple[Run, ...]  # those of one stack
Measure = Callable[[Run], float]

Way = Literal["alone", "stacked", "spare"]
"""`spare` is alone too, but on a core that the GPUs' trials leave free."""


@dataclass(frozen=True)
class Load:
    """What one trial trains. A run that goes alone is listed as a stack of one."""

    way: Way
    stacks: tuple[Runs, ...]

    @classmethod
    def of(cls, run: Run, way: Way = "alone") -> "Load":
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

    def halved(self) -> list["Load"]:
        """Give each half of each stack a trial of its own. A single run goes alone."""
        return [
            Load("stacked" if len(half) > 1 else "alone", (half,))
            for stack in self.stacks
            for half in _split(stack, 2)
        ]


@dataclass(frozen=True)
class Stacking:
    loads: list[Load]  # in the order in which they start
    devices: int = 0  # the trials of stacks that run at once
    spare: int = 0  # the trials on spare cores that run at once
    seconds: float | None = None  # until all but the `alone` loads are done, if that was timed

    @classmethod
    def alone(cls, runs: Sequence[Run]) -> "Stacking":
        return cls([Load.of(run) for run in runs])

    def runs(self, way: Way) -> list[Run]:
        return [run for load in self.loads if load.way == way for run in load.runs]

    def trials(self) -> list[str]:
        """Describe each trial of stacks in a line."""

        def described(stack: Runs) -> str:
            config, corpus = stack[0].config, f" on {stack[0].dataset}" * has_corpora
            return f"{len(stack)} × {config.model}-k{config.beam_size}-seed{config.seed}{corpus}"

        trials = [load for load in self.loads if load.way == "stacked"]
        has_corpora = len({run.data_fingerprint for run in self.runs("stacked")}) > 1
        return [
            f"Trial {number}: {', '.join(map(described, trial.stacks))}"
            for number, trial in enumerate(trials, start=1)
        ]

    def __str__(self) -> str:
        trials = [load for load in self.loads if load.way == "stacked"]
        sizes = [len(stack) for trial in trials for stack in trial.stacks]
        spare, alone, parts = len(self.runs("spare")), len(self.runs("alone")), []
        if trials:
            stacks = f"{count(len(sizes), 'stack')} of up to {max(sizes)}"
            at_once = f"{count(len(trials), 'trial')}, {min(self.devices, len(trials))} at once"
            parts.append(f"{count(sum(sizes), 'run')} in {stacks} ({at_once})")
        if spare:
            parts.append(f"{count(spare, 'run')} on spare cores ({self.spare} at once)")
        if alone:
            parts.append(f"{count(alone, 'run')} alone")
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
        trials, later = [Load("stacked", ())] * devices, []
        for stack in left:
            if open_trials := [i for i in range(devices) if has_room(trials[i], stack)]:
                i = min(open_trials, key=lambda i: trials[i].total(work))
                trials[i] = Load("stacked", (*trials[i].stacks, stack))
            else:
                later.append(stack)
        dealt, left = dealt + [trial for trial in trials if trial.stacks], later
    return dealt


def for_spare_cores(
    lone: Sequence[Run],
    stackable: Sequence[Run],
    work: Measure,
    cores: int,
    core_pace: float,
    gpus_pace: float,
) -> tuple[list[Run], float]:
    """Return the runs for the cores, and the seconds until those are done.

    The cores take the `lone` runs that they can start while stacks hold the GPUs. Then they take
    the shortest `stackable` ones, as many as they finish before the GPUs finish the others. A pace
    is the seconds for a unit of work: on one core, and on all GPUs together.
    """
    free_at, left, taken = [0.0] * cores, sum(map(work, stackable)), []
    for run in lone:
        if free_at[0] >= gpus_pace * left:
            break
        heapq.heapreplace(free_at, free_at[0] + core_pace * work(run))
        taken.append(run)
    for run in sorted(stackable, key=lambda run: (work(run), run.config.seed)):
        end, left = free_at[0] + core_pace * work(run), left - work(run)
        if end > gpus_pace * left:
            break
        heapq.heapreplace(free_at, end)
        taken.append(run)
    return taken, max(free_at)


def _split(runs: Runs, parts: int) -> list[Runs]:
    """Cut into parts of nearly equal size, and leave out the empty ones."""
    cuts = [math.ceil(len(runs) * i / parts) for i in range(parts + 1)]
    return [runs[start:end] for start, end in pairwise(cuts) if start < end]
