"""Measuring in fresh processes, each with its own peak memory, or in turns against noise."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from raybeam.data.encoding import Ints

Result = TypeVar("Result")
Update = Callable[[Ints], object]

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["raybeam.training.run", "torch._dynamo"])  # slow imports, once


def in_processes(count: int, function: Callable[..., Result], *arguments: Any) -> list[Result]:
    """Call the function in `count` new processes at once."""
    with ProcessPoolExecutor(count, CONTEXT, max_tasks_per_child=1) as pool:
        calls = [pool.submit(function, *arguments) for _ in range(count)]
        return [call.result() for call in calls]


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def seconds_in_turns(updates: Mapping[str, Update], batches: Sequence[Ints]) -> dict[str, float]:
    """Return each update's processor time on the batches, after one of them as a warm-up."""
    for update in updates.values():
        update(batches[0])
    seconds = dict.fromkeys(updates, 0.0)
    for sentences in batches:
        for name, update in updates.items():
            started = time.process_time()
            update(sentences)
            seconds[name] += time.process_time() - started
    return seconds
