"""Measuring in fresh processes, so that each case has its own peak memory."""

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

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
