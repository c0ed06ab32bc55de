"""Estimating how long a sweep would take, by timing a few of its minibatches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import mean
from typing import NamedTuple

import numpy as np

from raybeam.assets.plugins.files import describe, place_of
from raybeam.assets.plugins.parcels import Parcel
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import InputError, RunError
from raybeam.runtime.host import capacity
from raybeam.runtime.limits import check_training
from raybeam.runtime.options import ComputeOptions
from raybeam.runtime.self_check import check_gpus
from raybeam.stacking.loads import Stacking
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.cluster import Allocation, Cluster
from raybeam.sweeps.ray.connection import connect
from raybeam.sweeps.ray.fitting import allocate
from raybeam.sweeps.ray.stack_planner import Planner
from raybeam.training.timing import TimedBatches

TIMED_RUNS = 6


class Estimate(NamedTuple):
    hours: float
    allocation: Allocation
    stacking: Stacking


def estimate_sweep(
    plan: Plan, placement: Placement, compute: ComputeOptions, notify: Callable[[str], None]
) -> Estimate | None:
    """Estimate the time for the missing runs, or say why not. No Ray or machine is started."""
    with nullcontext() if placement.is_private else connect(placement):
        runs = plan.missing() + plan.undrawn()
        if placement.is_private:
            compute.check_cores()
            check_training(runs, plan.datasets, capacity(placement.gpus_per_trial != 0))
            cluster = Cluster.local(compute.threads)
        else:
            cluster = Cluster.wait_for_machines(notify, compute.threads)
        if not cluster.workers(cluster.min_gpu_share(placement.gpus_per_trial)):
            notify("The time cannot be estimated, because no worker is running.")
            return None
        allocation = allocate(cluster, placement, runs, plan.datasets, notify)
        stacking = Planner(plan, placement, compute, cluster, allocation, notify).stack(runs, True)
        if stacking.runs("stacked") and stacking.seconds is None:
            notify(f"{stacking} Its time cannot be estimated.")
            return None
        seconds = stacking.seconds or 0
        try:
            if alone := stacking.runs("alone"):
                seconds += seconds_alone(alone, plan, cluster, allocation, compute)
        except RuntimeError as error:  # such as a model that is too large for memory
            notify(f"The time cannot be estimated, because a short test failed: {error}")
            return None
        return Estimate(seconds / 3600, allocation, stacking)


def seconds_alone(
    runs: Sequence[Run],
    plan: Plan,
    cluster: Cluster,
    allocation: Allocation,
    compute: ComputeOptions,
) -> float:
    """Assume that all machines are as fast as the largest, and that no trial slows another."""
    share = allocation.gpu_share
    call = max(cluster.machines, key=lambda machine: machine.capacity(share, cluster.threads)).call

    # TimedBatches runs in proportion to their work, so that the long ones count for more.
    works = np.array([plan.work(run) for run in runs])
    marks = (np.arange(TIMED_RUNS) + 0.5) / TIMED_RUNS * works.sum()
    timed = [runs[i] for i in works.cumsum().searchsorted(marks)]
    seconds = {}
    for run in dict.fromkeys(timed):
        files, dataset = Parcel.of(run.user_files()), plan.datasets[run.data_fingerprint]
        seconds[run] = call(partial(run_seconds, run, files, dataset, share > 0, compute), share)
    pace = mean(seconds[run] / plan.work(run) for run in timed)
    return pace * max(works.sum() / allocation.at_once, works.max())


def run_seconds(
    run: Run, files: Parcel, dataset: Dataset, on_gpu: bool, compute: ComputeOptions
) -> float:
    """Time a few minibatches, from short to long, and scale up to the whole run."""
    with files.using(files.open()), _naming_plugin_errors():
        sample = TimedBatches(dataset, run.config.batch_size)
        backend = compute.backend(run.config, on_gpu and check_gpus())
        return sample.seconds_for(run.config, backend) / sample.share_of(run.config.epochs)


@contextmanager
def _naming_plugin_errors() -> Iterator[None]:
    """Say where a plug-in raised or called `sys.exit`. On a cluster, only the worker knows."""
    try:
        yield
    except (InputError, RuntimeError):
        raise
    except (Exception, SystemExit) as error:
        if not place_of(error):
            raise
        raise RunError(describe(error)) from error
