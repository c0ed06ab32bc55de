"""Training the runs of a plan that its results folder lacks.

torch and Ray are imported only when there is something to train, and Ray only after `connect`.
"""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from raybeam.assets.plugins.parcels import Parcel
from raybeam.config.run import Run
from raybeam.store.readings import adopt_reading
from raybeam.store.schema import Row
from raybeam.sweeps.options import ComputeOptions, Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.progress import Progress
from raybeam.training.reuse import check_reuse


def run_locally(plan: Plan, compute: ComputeOptions, progress: Progress) -> list[Row]:
    """Train the missing runs one by one in this process, and return `plan.results()`.

    The caller is after the models, so a run whose model is gone counts as missing.
    """
    plan = replace(plan, needs_models=True)
    _claim_plugins(plan)
    results = plan.repair(progress.on_notice)
    check_reuse(plan.runs, plan.datasets, plan.folder)
    progress.on_plan(plan, missing := plan.missing(results))
    _adopt_readings(plan, missing)
    if missing:
        from raybeam.sweeps.local import train_locally
        from raybeam.sweeps.ray.fitting import check_local_memory

        compute.check_cores()
        check_local_memory(missing, plan.datasets)
        with (
            plan.recording_why_it_stops(missing),
            plan.lease(missing, progress.activity) as (folder, runs, _),
        ):
            train_locally(runs, plan.datasets, folder, compute, progress)
    else:
        plan.record()
    plan.clean_up()
    return plan.results()


def run_sweep(
    plan: Plan, placement: Placement, compute: ComputeOptions, progress: Progress
) -> list[Row]:
    """Train the missing runs as Ray Tune trials, and return `plan.results()`."""
    plan.check_placement(placement)
    _claim_plugins(plan)
    results = plan.repair(progress.on_notice)
    _check_reuse(plan.runs, plan, placement, progress)
    progress.on_plan(plan, missing := plan.missing(results))
    _adopt_readings(plan, missing)
    if foreseen := missing + plan.undrawn():
        from raybeam.sweeps.ray.connection import connect
        from raybeam.sweeps.ray.fitting import check_local_memory

        parcel = Parcel.of(plan.user_files())
        if placement.is_private:  # before Ray takes its time to start
            compute.check_cores()
            check_local_memory(foreseen, plan.datasets, placement.gpus_per_trial != 0)
        with plan.recording_why_it_stops(missing), connect(placement):
            _train_on_ray(plan, missing, parcel, placement, compute, progress)
        plan.folder.cache_tables()
        results = plan.results()
    else:
        plan.record()
    plan.clean_up()
    return results


def _adopt_readings(plan: Plan, missing: list[Run]) -> None:
    to_train = {run.id for run in missing}
    for key, data in plan.datasets.items():
        reused = {run.id for run in plan.runs if run.data_fingerprint == key} - to_train
        adopt_reading(plan.folder, reused, data.name, data.reading, data.of_files)


def _train_on_ray(
    plan: Plan,
    runs: list[Run],
    parcel: Parcel,
    placement: Placement,
    compute: ComputeOptions,
    progress: Progress,
) -> None:
    from raybeam.sweeps.dispatch import Dispatcher
    from raybeam.sweeps.ray.cluster import Cluster
    from raybeam.sweeps.ray.fitting import check_workers_memory, fit_in_memory
    from raybeam.sweeps.ray.preflight import check_machines
    from raybeam.sweeps.ray.pruning import Pruner
    from raybeam.sweeps.ray.stack_planner import Planner
    from raybeam.sweeps.ray.tuner import train_with_tune
    from raybeam.sweeps.trackers import tracking

    notify = progress.on_notice
    cluster = Cluster.wait_for_machines(notify, compute.threads)
    min_share = cluster.min_gpu_share(placement.gpus_per_trial)
    with plan.lease(runs, progress.activity) as (folder, missing, draws):
        if not (runs := missing + (undrawn := plan.undrawn())):
            return
        workers = cluster.watch(min_share, placement.max_wait, notify)
        cluster = cluster.wait_for_worker(min_share, workers)
        if min_share or not placement.is_private:
            check_machines(cluster.workers(min_share), folder.storage, min_share > 0, notify)
        allocation = cluster.allocate(placement, runs, plan.datasets)
        if placement.is_private:
            allocation = fit_in_memory(allocation, runs, plan.datasets, notify)
        else:
            check_workers_memory(runs, plan.datasets, cluster.workers(min_share), min_share)
        if compute.cuda_graphs and not allocation.gpu_share:
            notify("No GPU is used, so --cuda-graphs does nothing.")
        watch = shlex.join(["tensorboard", "--logdir", folder.storage.location("tensorboard")])
        stacking = None
        if placement.stack:
            planner = Planner(plan, placement, compute, cluster, allocation, notify)
            stacking = planner.stack(missing)
        notify(f"{stacking if stacking and stacking.trials() else allocation} To watch:\n{watch}")

        concurrency, pruner = allocation.concurrency, None
        if undrawn:  # a sample is chosen when it can start, and so from as many results as possible
            concurrency = min(concurrency, allocation.capacity)
        if plan.sampler and plan.prunes:
            to_train = {run.id for run in missing}
            pruner = Pruner(plan.sampler)
            pruner.recall(folder, [run for run in plan.runs if run.id not in to_train])
        draws = _counted(draws, plan, placement, progress)
        with (
            tracking(placement.track, plan.space.name, folder, notify) as trackers,
            progress.display(),
        ):
            progress.expect_undrawn(undrawn)
            dispatcher = Dispatcher(
                missing, folder, progress, concurrency, draws, pruner, trackers, stacking
            )
            train_with_tune(dispatcher, plan.datasets, parcel, folder, allocation, compute, workers)


def _claim_plugins(plan: Plan) -> None:
    for plugin in {plugin for run in plan.runs for plugin in run.plugin_files()}:
        plugin.claim()


def _check_reuse(runs: Iterable[Run], plan: Plan, placement: Placement, progress: Progress) -> None:
    on_cluster = None if placement.is_private else progress.on_notice
    check_reuse(runs, plan.datasets, plan.folder, on_cluster)


def _counted(
    draws: Iterator[list[Run]], plan: Plan, placement: Placement, progress: Progress
) -> Iterator[list[Run]]:
    known = set(plan.runs)
    for runs in draws:
        _check_reuse(drawn := set(plan.runs) - known, plan, placement, progress)
        known |= drawn
        progress.expect_undrawn(plan.undrawn())
        yield runs
