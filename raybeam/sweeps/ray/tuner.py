"""Training runs with Ray Tune. Each attempt at a run, or at a device's stacks, is one trial."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raybeam.assets.plugins.parcels import Parcel
from raybeam.runtime.options import ComputeOptions
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row
from raybeam.sweeps.dispatch import Dispatcher
from raybeam.sweeps.ray.cluster import Allocation
from raybeam.sweeps.ray.trial import run_trial
from raybeam.sweeps.ray.waiting import WorkerWatch
from raybeam.tasks.corpora import Datasets

MIN_PENDING, MAX_PENDING = 8, 200
"""Bounds on the trials that wait for resources, which make the autoscaler add machines."""


def train_with_tune(
    dispatcher: Dispatcher,
    datasets: Datasets,
    parcel: Parcel,
    folder: ResultsFolder,
    allocation: Allocation,
    compute: ComputeOptions,
    workers: WorkerWatch,
) -> None:
    """Give the runs to a fresh Tuner. A restored one would ignore a grid that has grown."""
    prunes = dispatcher.pruner is not None
    stored = {key: ray.put(dataset) for key, dataset in datasets.items()}  # a trial needs only one
    trial = tune.with_parameters(
        run_trial, datasets=stored, folder=folder, parcel=parcel, compute=compute, prunes=prunes
    )

    def resources(parameters: dict[str, Any]) -> Any:  # Tune's types omit that it takes a dict
        return allocation.resources(parameters["load"].way)

    pending = str(min(max(allocation.capacity, MIN_PENDING), MAX_PENDING))
    with (
        tempfile.TemporaryDirectory(prefix="raybeam-", ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, TUNE_MAX_PENDING_TRIALS_PG=pending),
    ):
        tune.Tuner(
            tune.with_resources(trial, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Suggester(dispatcher),
                scheduler=_Judge(dispatcher),
                num_samples=-1,
                reuse_actors=True,  # a new actor spends seconds importing torch
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="raybeam",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Relay(dispatcher, workers)],
            ),
        ).fit()


class _OfDispatcher:
    """A part of Tune that asks the dispatcher."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its parts, but we never restore them."""
        return {}


class _Suggester(_OfDispatcher, Searcher):
    def suggest(self, trial_id: str) -> Any:
        if load := self.dispatcher.assign(trial_id):
            return {"load": load}
        return Searcher.FINISHED if self.dispatcher.is_done() else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing. `_Relay` receives the same event, along with the error's text."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Judge(_OfDispatcher, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Row) -> str:
        return self.STOP if self.dispatcher.should_stop(result["events"][-1]) else self.CONTINUE


class _Relay(_OfDispatcher, tune.Callback):
    """Queues events until the end of Tune's step, where our exceptions propagate unwrapped."""

    def __init__(self, dispatcher: Dispatcher, workers: WorkerWatch) -> None:
        super().__init__(dispatcher)
        self.workers = workers
        self.calls: list[Callable[[], None]] = []

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Row, **_: Any
    ) -> None:
        for event in result["events"]:
            self.calls.append(partial(self.dispatcher.on, trial.trial_id, event, result["done"]))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        details = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        self.calls.append(partial(self.dispatcher.on_trial_error, trial.trial_id, details))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        while self.calls:
            self.calls.pop(0)()
        if not self.dispatcher.is_done():
            self.workers.poll()
