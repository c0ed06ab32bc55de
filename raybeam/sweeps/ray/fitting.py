"""Checking that runs fit in the memory of the machines that would train them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate

from raybeam.config.run import Run
from raybeam.runtime.host import capacity, usable_memory
from raybeam.runtime.limits import check_training
from raybeam.runtime.memory import host_bytes
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray.cluster import Allocation, Cluster
from raybeam.sweeps.ray.machine import MIN_GPU_SHARE, Machine
from raybeam.tasks.corpora import Datasets

DRIVER_BYTES = 3 * 2**29  # the command itself, and a private Ray


def allocate(
    cluster: Cluster,
    placement: Placement,
    runs: Sequence[Run],
    datasets: Datasets,
    notify: Callable[[str], None],
) -> Allocation:
    allocation = cluster.allocate(placement, runs, datasets)
    if placement.is_private:
        return fit_in_memory(allocation, runs, datasets, notify)
    share = cluster.min_gpu_share(placement.gpus_per_trial)
    check_workers_memory(runs, datasets, cluster.workers(share), share)
    return allocation


def fit_in_memory(
    allocation: Allocation, runs: Sequence[Run], datasets: Datasets, notify: Callable[[str], None]
) -> Allocation:
    """Run no more trials at once than this machine can hold, if the largest runs meet."""
    on_gpu, memory = allocation.gpu_share > 0, usable_memory()
    needs = [host_bytes(run.config, datasets[run.data_fingerprint], on_gpu) for run in runs]
    needs.sort(reverse=True)
    fitting = max(1, sum(DRIVER_BYTES + total <= memory for total in accumulate(needs)))
    if fitting >= allocation.at_once:
        return allocation
    notify(
        f"A run may need {needs[0] / 2**30:.1f} GiB of the {memory / 2**30:.1f} GiB of memory, "
        f"so trials run {fitting} at a time."
    )
    return allocation._replace(concurrency=fitting)


def check_workers_memory(
    runs: Sequence[Run], datasets: Datasets, workers: Sequence[Machine], gpu_share: float
) -> None:
    """Judge by the smallest worker, since any trial may be placed on it."""
    import ray

    on_gpus, found = gpu_share > 0, []
    for call in [w.submit(partial(capacity, on_gpus), MIN_GPU_SHARE * on_gpus) for w in workers]:
        with suppress(ray.exceptions.RayError):  # the machine is gone, as spot instances may be
            found.append(ray.get(call))
    if found:
        check_training(runs, datasets, min(found))
