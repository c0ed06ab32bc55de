"""Training the runs of a plan that its results folder lacks as Ray Tune trials, or foreseeing it.

torch and Ray are imported only when there is something to train, and Ray only after `connect`.
"""

import shlex
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from raybeam.assets.plugins.parcels import Parcel
from raybeam.config.run import Run
from raybeam.runtime.host import capacity
from raybeam.runtime.options import ComputeOptions
from raybeam.store.schema import Row
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.training import launch
from raybeam.training.progress import Progress
from raybeam.training.reuse import check_reuse

if TYPE_CHECKING:
    from raybeam.stacking.loads import Division
    from raybeam.sweeps.ray.cluster import Allocation


def run_sweep(
    plan: Plan, placement: Placement, compute: ComputeOptions, progress: Progress
) -> list[Row]:
    """Return `plan.results()`."""
    plan.check_placement(placement)
    missing = launch.prepare(plan, progress, on_cluster=not placement.is_private)
    if foreseen := missing + plan.undrawn():
        from raybeam.sweeps.ray.connection import connect

        parcel = Parcel.of({file for run in plan.possible_runs() for file in run.user_files()})
        _check_this_machine(plan, foreseen, placement, compute)  # before Ray takes its time
        with launch.recording_why_it_stops(plan, missing), connect(placement):
            _train(plan, missing, parcel, placement, compute, progress)
        plan.folder.cache_tables()
    else:
        plan.record()
    launch.clean_up(plan)
    return plan.results()


def foresee(
    plan: Plan, placement: Placement, compute: ComputeOptions, notify: Callable[[str], None]
) -> "tuple[Allocation, Division] | None":
    """Divide the missing runs and estimate their time. No Ray or machine is started."""
    from raybeam.sweeps.ray.cluster import Cluster
    from raybeam.sweeps.ray.connection import connect
    from raybeam.sweeps.ray.planner import Planner

    runs, threads = plan.missing(), compute.threads or 1
    _check_this_machine(plan, runs + plan.undrawn(), placement, compute)
    with nullcontext() if placement.is_private else connect(placement):
        if placement.is_private:
            cluster = Cluster.local(threads)
        else:
            cluster = Cluster.wait_for_machines(notify, threads)
        if not cluster.workers(cluster.min_gpu_share(placement.gpus_per_trial)):
            notify("The time cannot be estimated, because no worker is running.")
            return None
        return Planner(plan, runs, placement, compute, cluster, notify).divide(timed=True)


def _check_this_machine(
    plan: Plan, runs: list[Run], placement: Placement, compute: ComputeOptions
) -> None:
    from raybeam.runtime.limits import check_training

    if placement.is_private:
        compute.check_cores()
        check_training(runs, plan.datasets, capacity(placement.gpus_per_trial != 0))


def _train(
    plan: Plan,
    runs: list[Run],
    parcel: Parcel,
    placement: Placement,
    compute: ComputeOptions,
    progress: Progress,
) -> None:
    from raybeam.sweeps.dispatch import Dispatcher
    from raybeam.sweeps.ray.cluster import Cluster
    from raybeam.sweeps.ray.planner import Planner
    from raybeam.sweeps.ray.preflight import check_machines
    from raybeam.sweeps.ray.pruning import Pruner
    from raybeam.sweeps.ray.tuner import train_with_tune
    from raybeam.sweeps.trackers import tracking

    def draws(leased: launch.Leased) -> Iterator[list[Run]]:
        known, on_cluster = set(plan.runs), None if placement.is_private else notify
        for missing in plan.draws(leased):
            check_reuse(drawn := set(plan.runs) - known, plan.datasets, plan.folder, on_cluster)
            known |= drawn
            progress.expect_undrawn(plan.undrawn())
            yield missing

    notify = progress.notify
    cluster = Cluster.wait_for_machines(notify, compute.threads or 1)
    min_share = cluster.min_gpu_share(placement.gpus_per_trial)
    with launch.lease(plan, runs, progress.activity) as leased:
        folder, missing, undrawn = leased.folder, leased.runs, plan.undrawn()
        if not missing + undrawn:
            return
        watch = partial(cluster.watch, minutes=placement.max_wait, notify=notify)
        cluster = cluster.wait_for_worker(min_share, watch(min_share))
        if not placement.is_private:
            check_machines(cluster.workers(0), folder.storage, False, notify)
        allocation, division = Planner(plan, missing, placement, compute, cluster, notify).divide()
        compute = compute.with_threads(allocation.cores)
        if allocation.gpu_share:
            check_machines(cluster.workers(min_share), folder.storage, True, notify)
        workers = watch(allocation.gpu_share)
        board = shlex.join(["tensorboard", "--logdir", folder.storage.location("tensorboard")])
        shares = "" if allocation.mixed or division.trials() else f"{allocation} "
        notify(f"{shares}To watch:\n{board}")

        # A sample is chosen when it can start, and so from as many results as possible.
        concurrency, pruner = allocation.at_once if undrawn else allocation.concurrency, None
        if plan.sampler and plan.prunes:
            to_train, pruner = {run.id for run in missing}, Pruner(plan.sampler)
            pruner.recall(folder, [run for run in plan.runs if run.id not in to_train])
        with (
            tracking(placement.track, plan.space.name, folder, notify) as trackers,
            progress.display(),
        ):
            progress.expect_undrawn(undrawn)
            dispatcher = Dispatcher(
                division, folder, progress, concurrency, draws(leased), pruner, trackers
            )
            train_with_tune(dispatcher, plan.datasets, parcel, folder, allocation, compute, workers)
