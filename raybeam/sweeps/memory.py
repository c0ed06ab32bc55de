"""Checking that runs fit in the memory of the machines that would train them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from raybeam.config import Run
from raybeam.data.encoding import Dataset
from raybeam.runtime.capacity import capacity
from raybeam.runtime.limits import check_training
from raybeam.sweeps.machine import MIN_GPU_SHARE, Machine


def check_local_memory(runs: Sequence[Run], dataset: Dataset, use_gpus: bool = True) -> None:
    check_training(runs, dataset, capacity(use_gpus))


def check_workers_memory(
    runs: Sequence[Run], dataset: Dataset, workers: Sequence[Machine], gpu_share: float
) -> None:
    """Judge by the smallest worker, since any trial may be placed on it."""
    import ray

    on_gpus, found = gpu_share > 0, []
    for call in [w.submit(partial(capacity, on_gpus), MIN_GPU_SHARE * on_gpus) for w in workers]:
        with suppress(ray.exceptions.RayError):  # the machine is gone, as spot instances may be
            found.append(ray.get(call))
    if found:
        check_training(runs, dataset, min(found))
