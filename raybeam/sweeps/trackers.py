"""Sending a sweep's runs to MLflow or Weights & Biases.

Tune's own callbacks would log trials, which are attempts. Its W&B callback also starts two
processes for each, and ends every one as finished.
"""

import os
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from unittest.mock import patch

from raybeam.config.run import Run
from raybeam.errors import InputError, printable
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row, metrics_of
from raybeam.training.events import Ended, EpochStored, Event, Started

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


class Service(Protocol):
    """Knows each run by its name."""

    def start(self, name: str, keys: Row) -> None: ...

    def log(self, name: str, metrics: Row, step: int) -> None: ...

    def end(self, name: str, failed: bool) -> None: ...

    def close(self) -> None: ...


class Tracker:
    """Follows runs as `Progress` does. If the service fails, the sweep goes on without it."""

    def __init__(
        self, service: Service, folder: ResultsFolder, notify: Callable[[str], None]
    ) -> None:
        self._service: Service | None = service
        self._folder, self._notify = folder, notify
        self._logged: dict[Run, int] = {}  # the epochs of each open run

    def on(self, event: Event) -> None:
        match event:
            case Started(run, _, epochs_done):
                if run not in self._logged:
                    self._logged[run] = 0
                    self._call("start", _name(run), _keys(run))
                earlier = self._folder.table("epochs").read([run.id] if epochs_done else [])
                for row in earlier.to_pylist()[:epochs_done]:
                    self.on(EpochStored(run, row))
            case EpochStored(run, row) if row["epoch"] > self._logged[run]:
                self._logged[run] = row["epoch"]
                self._log(run, {name: row[name] for name in row.keys() - {"run_id", "epoch"}})
            case Ended(run, row) if run in self._logged:
                if row["status"] == "finished":
                    scores = [f"{split}_{x}" for split in ("dev", "test") for x in metrics_of(row)]
                    best = {f"best/{score}": row.get(score) for score in scores}
                    self._log(run, best | {"best/epoch": row["best_epoch"]})
                del self._logged[run]
                self._call("end", _name(run), row["status"] in ("failed", "diverged"))

    def close(self) -> None:
        """End the runs that were interrupted, and wait until all is sent."""
        for run in self._logged:
            self._call("end", _name(run), True)
        self._call("close")

    def _log(self, run: Run, metrics: Row) -> None:
        known, step = {k: v for k, v in metrics.items() if v is not None}, self._logged[run]
        self._call("log", _name(run), known | {"training_iteration": step}, step)

    def _call(self, method: str, *arguments: Any) -> None:
        try:
            if self._service:
                getattr(self._service, method)(*arguments)
        except Exception as error:
            self._service = None
            self._notify(f"The tracker failed, and the sweep goes on without it: {error}")


def _name(run: Run) -> str:
    return printable(f"{run.label}-{run.id[:8]}")


def _keys(run: Run) -> Row:
    keys = (run.columns() | run.config.options | {"own_keys": None}).items()
    return {k: printable(v) if isinstance(v, str) else v for k, v in keys if v is not None}


@contextmanager
def tracking(
    name: str | None, sweep: str, folder: ResultsFolder, notify: Callable[[str], None]
) -> Iterator[list[Tracker]]:
    """Yield the tracker of that name, if there is a name."""
    if name is None:
        yield []
        return
    with patch.dict(os.environ, NO_TELEMETRY | dict(os.environ)):
        try:
            service: Service = (_Mlflow if name == "mlflow" else _Wandb)(printable(sweep))
        except Exception as error:  # each server and store has errors of its own
            raise InputError(f"--track {name} cannot start: {error}") from None
        with closing(Tracker(service, folder, notify)) as tracker:
            yield [tracker]


class _Mlflow:
    def __init__(self, sweep: str) -> None:
        import mlflow

        self._client, self._ids = mlflow.MlflowClient(), dict[str, str]()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", sweep)
        found = self._client.get_experiment_by_name(name)
        self._experiment = found.experiment_id if found else self._client.create_experiment(name)

    def start(self, name: str, keys: Row) -> None:
        from mlflow.entities import Param

        self._ids[name] = self._client.create_run(self._experiment, run_name=name).info.run_id
        self._client.log_batch(self._ids[name], params=[Param(k, str(v)) for k, v in keys.items()])

    def log(self, name: str, metrics: Row, step: int) -> None:
        for metric, value in metrics.items():
            self._client.log_metric(self._ids[name], metric, value, step=step)

    def end(self, name: str, failed: bool) -> None:
        self._client.set_terminated(self._ids.pop(name), "FAILED" if failed else "FINISHED")

    def close(self) -> None:
        """Every call has been sent already."""


class _Wandb:
    """All runs share W&B's one service. A thread waits for its answers, so the sweep does not."""

    def __init__(self, sweep: str) -> None:
        import wandb

        self._runs: dict[str, Any] = {}
        self._thread, self._calls = ThreadPoolExecutor(1), deque[Future[None]]()
        mode: Any = os.environ.get("WANDB_MODE") or wandb.setup().settings.mode
        if mode in ("online", "shared") and not (wandb.run or wandb.login()):
            raise InputError("run `wandb login`, or set WANDB_MODE=offline.")
        self._init = partial(
            wandb.init,
            project=os.environ.get("WANDB_PROJECT", "raybeam"),
            group=os.environ.get("WANDB_RUN_GROUP", sweep),
            dir=os.environ.get("WANDB_DIR") or Path.cwd(),
            mode=mode,
            reinit="create_new",
            settings=WANDB_SETTINGS,
        )

    def start(self, name: str, keys: Row) -> None:
        def start() -> None:
            self._runs[name] = self._init(id=uuid.uuid4().hex[:16], name=name, config=keys)

        self._later(start)

    def log(self, name: str, metrics: Row, step: int) -> None:
        self._later(lambda: self._runs[name].log(metrics, step=step))

    def end(self, name: str, failed: bool) -> None:
        self._later(lambda: self._runs.pop(name).finish(exit_code=int(failed)))

    def close(self) -> None:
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
                self.close()
            self._calls.popleft()
        self._calls.append(self._thread.submit(call))
