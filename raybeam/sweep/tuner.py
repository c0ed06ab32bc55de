"""Training runs with Ray Tune, one trial a run."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.experiment import Trial

from raybeam.data.encoding import Dataset
from raybeam.results.folder import ResultsFolder
from raybeam.results.schema import SETTLED, Row
from raybeam.sweep.progress import Progress
from raybeam.training.backend import Backend
from raybeam.training.config import Config
from raybeam.training.job import train_and_record
from raybeam.training.records import record_end
from raybeam.training.run import Run

RECORDED = "The run failed, and has recorded its error."


def train_runs(
    runs: Sequence[Run],
    dataset: Dataset,
    folder: ResultsFolder,
    gpu_share: float,
    cuda_graphs: bool,
    progress: Progress,
) -> None:
    """Give the runs to a fresh Tuner. Only the results folder says what is done.

    Tune's own state is thrown away: restoring it would ignore a grid that has grown.
    """
    points = [{"id": run.id, "config": run.config.model_dump()} for run in runs]
    trial = tune.with_parameters(_trial, dataset=dataset, folder=folder, cuda_graphs=cuda_graphs)
    with tempfile.TemporaryDirectory(prefix="raybeam-", ignore_cleanup_errors=True) as scratch:
        tune.Tuner(
            tune.with_resources(trial, {"cpu": 1, "gpu": gpu_share}),
            param_space={"run": tune.grid_search(points)},
            tune_config=tune.TuneConfig(
                reuse_actors=True,  # a new one spends seconds importing torch
                trial_dirname_creator=lambda trial: trial.config["run"]["id"],
            ),
            run_config=tune.RunConfig(
                name="raybeam",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Watcher(runs, folder, progress)],
            ),
        ).fit()


def _trial(
    point: dict[str, Any], dataset: Dataset, folder: ResultsFolder, cuda_graphs: bool
) -> None:
    def report(row: Row) -> None:
        tune.report({"epoch": row["epoch"], "dev_accuracy": row["dev_accuracy"]})

    # A trial with no share of a GPU can still see all of them, so ask what it was given.
    device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
    run = Run(Config(**point["run"]["config"]), dataset.name, dataset.fingerprint)
    backend = Backend.choose(run.config, device, cuda_graphs)
    torch.cuda.empty_cache()  # what this actor's last run held
    row = train_and_record(run, dataset, folder, backend, on_epoch=report)
    if row["status"] == "failed":  # so that Tune drops the actor: a CUDA fault outlives its run
        raise RuntimeError(RECORDED)


class _Watcher(tune.Callback):
    """Passes Tune's events on to the progress, and records the trials that could not do so."""

    def __init__(self, runs: Sequence[Run], folder: ResultsFolder, progress: Progress) -> None:
        self.runs = {run.id: run for run in runs}
        self.folder, self.progress = folder, progress

    def _run_of(self, trial: Trial) -> Run:
        return self.runs[trial.config["run"]["id"]]

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self.progress.start(self._run_of(trial))

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Row, **_: Any
    ) -> None:
        self.progress.advance(self._run_of(trial), result["epoch"], result["dev_accuracy"])

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        run = self._run_of(trial)
        row = self.folder.read_run(run.id) or record_end(
            self.folder, run, "failed", error="The trial's node does not share the results folder."
        )
        self.progress.end(run, row)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        run = self._run_of(trial)
        row = self.folder.read_run(run.id)
        details = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        if row is None or not (row["status"] in SETTLED or RECORDED in details):
            error = "The trial's process died. It may have been killed, or run out of memory."
            row = record_end(self.folder, run, "failed", error=error, traceback=details)
        self.progress.end(run, row)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for a restore that never comes, and a terminal cannot be."""
        return {}
