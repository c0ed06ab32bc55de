"""Training runs with Ray Tune, one trial for each attempt at a run."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from raybeam.config import Run
from raybeam.data.encoding import Dataset
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row
from raybeam.sweeps.dispatch import Dispatcher
from raybeam.sweeps.progress import Progress
from raybeam.sweeps.trial import run_trial

MIN_PENDING, MAX_PENDING = 8, 200
"""Trials that wait for resources. They are what makes an autoscaler add nodes."""


def train_runs(
    runs: Sequence[Run],
    dataset: Dataset,
    folder: ResultsFolder,
    progress: Progress,
    *,
    gpu_share: float,
    capacity: int,
    at_once: int,
    cuda_graphs: bool,
) -> None:
    """Give the runs to a fresh Tuner, on a cluster that can grow to `capacity` trials at once.

    Tune's own state is thrown away: restoring it would ignore a grid that has grown.
    """
    dispatcher = Dispatcher(runs, folder, progress, at_once)
    sources = {source for run in runs for source in run.plugin_files()}
    trial = tune.with_parameters(
        run_trial, dataset=dataset, folder=folder, sources=sources, cuda_graphs=cuda_graphs
    )
    pending = str(min(max(capacity, MIN_PENDING), MAX_PENDING))
    with (
        tempfile.TemporaryDirectory(prefix="raybeam-", ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, TUNE_MAX_PENDING_TRIALS_PG=pending),
    ):
        tune.Tuner(
            tune.with_resources(trial, {"cpu": 1, "gpu": gpu_share}),
            tune_config=tune.TuneConfig(
                search_alg=_Suggester(dispatcher),
                num_samples=-1,
                reuse_actors=True,  # a new one spends seconds importing torch
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="raybeam", storage_path=scratch, verbose=0, callbacks=[_Relay(dispatcher)]
            ),
        ).fit()


class _Suggester(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        if run := self.dispatcher.hand_out(trial_id):
            return {"config": run.config.model_dump()}
        return Searcher.FINISHED if self.dispatcher.is_done() else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Relay` hears of this too, and with the error's text."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles this for a restore that never comes, and a terminal cannot be pickled."""
        return {}


class _Relay(tune.Callback):
    """Passes Tune's events on between its steps, where Tune lets an exception through as it is."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.calls: list[Callable[[], None]] = []

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Row, **_: Any
    ) -> None:
        self.calls.append(partial(self.dispatcher.hear, trial.trial_id, result))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        details = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        self.calls.append(partial(self.dispatcher.lose, trial.trial_id, details))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        while self.calls:
            self.calls.pop(0)()

    def __getstate__(self) -> dict[str, Any]:
        return {}
