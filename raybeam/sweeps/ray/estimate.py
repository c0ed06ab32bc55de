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
from raybeam.runtime.self_check import check_gpus
from raybeam.stacking.loads import Stacking
from raybeam.sweeps.options import ComputeOptions, Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.cluster import Allocation, Cluster
from raybeam.sweeps.ray.connection import connect
from raybeam.sweeps.ray.fitting import check_local_memory, check_workers_memory, fit_in_memory
from raybeam.sweeps.ray.stack_planner import Planner
from raybeam.tasks.corpora import Datasets
from raybeam.training.timing import Sample, seconds_for

TIMED_RUNS = 6


class Estimate(NamedTuple):
    hours: float
    concurrency: int  # of the runs that go alone
    allocation: Allocation
    stacking: Stacking | None = None


def estimate_sweep(
    plan: Plan, placement: Placement, compute: ComputeOptions, notify: Callable[[str], None]
) -> Estimate | None:
    """Estimate the time for the missing runs, or say why not. No Ray or machine is started."""
    with nullcontext() if placement.is_private else connect(placement):
        if placement.is_private:
            compute.check_cores()
            cluster = Cluster.local(compute.threads)
        else:
            cluster = Cluster.wait_for_machines(notify, compute.threads)
        if not cluster.workers(share := cluster.min_gpu_share(placement.gpus_per_trial)):
            notify("The time cannot be estimated, because no worker is running.")
            return None
        runs = plan.missing() + plan.undrawn()
        allocation = cluster.allocate(placement, runs, plan.datasets)
        if placement.is_private:
            check_local_memory(runs, plan.datasets, share > 0)
            allocation = fit_in_memory(allocation, runs, plan.datasets, notify)
        else:
            check_workers_memory(runs, plan.datasets, cluster.workers(share), share)
        stacking, hours = None, 0.0
        if placement.stack:
            planner = Planner(plan, placement, compute, cluster, allocation, notify)
            stacking = planner.stack(runs, timed=True)
            if stacking.runs("stacked") and stacking.seconds is None:
                notify(f"{stacking} Its time cannot be estimated.")
                return None
            runs, hours = stacking.runs("alone"), (stacking.seconds or 0) / 3600
        if not runs:
            return Estimate(hours, 0, allocation, stacking)
        try:
            alone = estimate(runs, plan.datasets, plan.work, cluster, allocation, compute)
        except RuntimeError as error:  # such as a model that is too large for memory
            notify(f"The time cannot be estimated, because a short test failed: {error}")
            return None
        return alone._replace(hours=hours + alone.hours, stacking=stacking)


def estimate(
    runs: Sequence[Run],
    datasets: Datasets,
    work: Callable[[Run], float],
    cluster: Cluster,
    allocation: Allocation,
    compute: ComputeOptions,
) -> Estimate:
    """Assume that all machines are as fast as the largest, and that no trial slows another."""
    share, concurrency = allocation.gpu_share, min(allocation.capacity, allocation.concurrency)
    call = max(cluster.machines, key=lambda machine: machine.capacity(share, cluster.threads)).call

    # Sample runs in proportion to their work, so that the long ones count for more.
    works = np.array([work(run) for run in runs])
    marks = (np.arange(TIMED_RUNS) + 0.5) / TIMED_RUNS * works.sum()
    timed = [runs[i] for i in works.cumsum().searchsorted(marks)]
    seconds = {}
    for run in dict.fromkeys(timed):
        files, dataset = Parcel.of(run.user_files()), datasets[run.data_fingerprint]
        seconds[run] = call(partial(run_seconds, run, files, dataset, share > 0, compute), share)
    pace = mean(seconds[run] / work(run) for run in timed)
    hours = pace * max(works.sum() / concurrency, works.max()) / 3600
    return Estimate(hours, concurrency, allocation)


def run_seconds(
    run: Run, files: Parcel, dataset: Dataset, on_gpu: bool, compute: ComputeOptions
) -> float:
    """Time a few minibatches, from short to long, and scale up to the whole run."""
    with files.using(files.open()), _naming_plugin_errors():
        sample = Sample([run.config], dataset)
        backend = compute.backend(run.config, on_gpu and check_gpus())
        return seconds_for([sample], backend) / sample.share_of(run.config)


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
