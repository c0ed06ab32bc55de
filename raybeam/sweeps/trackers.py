"""Sending a sweep's runs to MLflow or Weights & Biases, through callbacks of Tune's kind.

The callbacks are not given to the Tuner, whose trials are attempts and whose results are our own
events. They are called here for each run, with its keys and its epochs.
"""

import os
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from raybeam.config.run import Run
from raybeam.errors import InputError, printable
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import METRICS, Row

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
"""Both libraries otherwise report to their makers, MLflow as soon as it is imported."""

WANDB_SETTINGS: dict[str, Any] = {
    "silent": True,
    "finish_timeout": 300,  # seconds; without a server, W&B would wait for ever
    "finish_timeout_raises": True,
    "stop_fn": lambda: None,  # stopping one run on W&B's page would interrupt the whole sweep
    # This process trains nothing, so its output and its machine say nothing of a run.
    "console": "off",
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
}


@dataclass(eq=False)
class _Trial:
    """A run, with what the callbacks read of a Tune trial."""

    name: str
    config: Row
    trial_id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    epochs_logged: int = 0

    def __str__(self) -> str:
        return self.name


class Tracker:
    """Follows runs as `Progress` does. If the tracker fails, the sweep goes on without it."""

    def __init__(self, callback: Any, folder: ResultsFolder, notify: Callable[[str], None]) -> None:
        self._callback, self._folder, self._notify = callback, folder, notify
        self._trials: dict[str, _Trial] = {}  # by run id

    def on_start(self, run: Run, place: str, epochs_done: int) -> None:
        """A run that resumes brings the epochs of its earlier attempts."""
        if run.id not in self._trials:
            keys = run.columns() | run.config.options | {"own_keys": None}
            given = {
                key: printable(value) if isinstance(value, str) else value
                for key, value in keys.items()
                if value is not None
            }
            self._trials[run.id] = _Trial(printable(f"{run.label}-{run.id[:8]}"), given)
            self._call("log_trial_start", self._trials[run.id])
        if epochs_done:
            for row in self._folder.table("epochs").read([run.id]).to_pylist()[:epochs_done]:
                self.on_epoch(run, row)

    def on_epoch(self, run: Run, row: Row) -> None:
        if row["epoch"] > (trial := self._trials[run.id]).epochs_logged:
            trial.epochs_logged = row["epoch"]
            self._log(trial, {name: row[name] for name in row.keys() - {"run_id", "epoch"}})

    def on_end(self, run: Run, row: Row) -> None:
        if trial := self._trials.pop(run.id, None):
            if row["status"] == "finished":
                scores = [f"{split}_{name}" for split in ("dev", "test") for name in METRICS]
                best = {f"best/{score}": row.get(score) for score in scores}
                self._log(trial, best | {"best/epoch": row["best_epoch"]})
            self._call("log_trial_end", trial, row["status"] in ("failed", "diverged"))

    def close(self) -> None:
        """End the runs that were interrupted, and wait until all is sent."""
        for trial in self._trials.values():
            self._call("log_trial_end", trial, True)
        self._call("on_experiment_end", [])

    def _log(self, trial: _Trial, metrics: Row) -> None:
        result = {name: value for name, value in metrics.items() if value is not None}
        step = trial.epochs_logged
        self._call("log_trial_result", step, trial, result | {"training_iteration": step})

    def _call(self, method: str, *arguments: Any) -> None:
        try:
            if self._callback:
                getattr(self._callback, method)(*arguments)
        except Exception as error:
            self._callback = None
            self._notify(f"The tracker failed, and the sweep goes on without it: {error}")


@contextmanager
def tracking(
    name: str | None, sweep: str, folder: ResultsFolder, notify: Callable[[str], None]
) -> Iterator[list[Tracker]]:
    """Yield the tracker of that name, if there is a name."""
    if name is None:
        yield []
        return
    with patch.dict(os.environ, NO_TELEMETRY | dict(os.environ)):
        callback = (_mlflow if name == "mlflow" else _Wandb)(printable(sweep))
        try:
            callback.setup()
        except Exception as error:  # each server and store has errors of its own
            raise InputError(f"--track {name} cannot start: {error}") from None
        tracker = Tracker(callback, folder, notify)
        try:
            yield [tracker]
        finally:
            tracker.close()


def _mlflow(sweep: str) -> Any:
    import mlflow
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME", sweep)
    return MLflowLoggerCallback(mlflow.get_tracking_uri(), experiment_name=experiment)


class _Wandb:
    """Has the methods of Tune's callbacks.

    Tune's own for W&B starts two processes for each run, and ends every run as finished. Here all
    runs share W&B's one service. A thread waits for its answers, so that the sweep does not.
    """

    def __init__(self, sweep: str) -> None:
        self._sweep = sweep
        self._runs: dict[_Trial, Any] = {}
        self._thread = ThreadPoolExecutor(1)
        self._calls: deque[Future[None]] = deque()

    def setup(self) -> None:
        import wandb

        mode: Any = os.environ.get("WANDB_MODE") or wandb.setup().settings.mode
        if mode in ("online", "shared") and not (wandb.run or wandb.login()):
            raise InputError("run `wandb login`, or set WANDB_MODE=offline.")
        self._init = partial(
            wandb.init,
            project=os.environ.get("WANDB_PROJECT", "raybeam"),
            group=os.environ.get("WANDB_RUN_GROUP", self._sweep),
            dir=os.environ.get("WANDB_DIR") or Path.cwd(),
            mode=mode,
            reinit="create_new",
            settings=WANDB_SETTINGS,
        )

    def log_trial_start(self, trial: _Trial) -> None:
        def start() -> None:
            self._runs[trial] = self._init(id=trial.trial_id, name=trial.name, config=trial.config)

        self._later(start)

    def log_trial_result(self, step: int, trial: _Trial, result: Row) -> None:
        self._later(lambda: self._runs[trial].log(result, step=step))

    def log_trial_end(self, trial: _Trial, failed: bool) -> None:
        self._later(lambda: self._runs.pop(trial).finish(exit_code=int(failed)))

    def on_experiment_end(self, trials: list[_Trial]) -> None:
        try:
            for call in self._calls:
                call.result()
        finally:
            self._thread.shutdown(wait=False, cancel_futures=True)
            rest = ThreadPoolExecutor()  # at exit, W&B would end the runs left open as finished
            for run in list(self._runs.values()):
                rest.submit(run.finish, exit_code=1)
            rest.shutdown(wait=False)

    def _later(self, call: Callable[[], None]) -> None:
        """Queue a call, and raise the error of an earlier one that has failed."""
        while self._calls and self._calls[0].done():
            if self._calls[0].exception():
                self.on_experiment_end([])
            self._calls.popleft()
        self._calls.append(self._thread.submit(call))
