"""Runs from start to end: what `raybeam train` does, and what each trial of a sweep does."""

import json
import platform
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import torch

from raybeam import __version__
from raybeam.assets.plugins.files import describe
from raybeam.config.ids import ALGORITHM_VERSION
from raybeam.config.run import Run
from raybeam.data.baselines import overlap
from raybeam.data.encoding import Dataset
from raybeam.errors import StorageError
from raybeam.runtime.backend import Backend
from raybeam.stacking.streams import Turn
from raybeam.store.encoders import find_encoder
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED, Row, Status
from raybeam.training.epochs import train_epochs
from raybeam.training.graph_check import check_stack, with_checked_graphs
from raybeam.training.history import History, Listener
from raybeam.training.plugin_check import CHECK_FILE, compute

__all__ = [
    "Listener",
    "check_of_checkpoints",
    "record_end",
    "record_pruned",
    "train_and_record",
    "train_stack",
]


def train_and_record(
    run: Run,
    dataset: Dataset,
    folder: ResultsFolder,
    backend: Backend,
    listener: Listener | None = None,
) -> Row:
    """Train from the last checkpoint on, and return the run's row.

    A run that raises is recorded as failed, and so is one whose plug-in calls `sys.exit`. A
    StorageError is not the run's fault, and propagates.
    """
    history = History(run, dataset, folder, backend.precision, listener or Listener())
    backend = replace(backend, precision=history.state.precision)
    history.state.continue_on(_processor(backend.device))
    try:
        if run.config.encoder:  # a worker may know it only from the folder's copy
            find_encoder(folder.storage, run.config.encoder)
        if run.config.plugins and not history.epochs_done:
            numbers, _ = compute(run, dataset)  # training will meet any error again, and name it
            folder.storage.write(f"checkpoints/{run.id}/{CHECK_FILE}", json.dumps(numbers).encode())
        with backend.arithmetic():
            backend = with_checked_graphs(run.config, dataset, backend)
            if backend.notice:
                history.listener.on_notice(backend.notice)
            ((_, outcome),) = train_epochs([history], backend, Turn())
    except StorageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and (not run.config.plugins or _came_from_listener(error)):
            raise
        message = describe(error)
        outcome = {"status": "failed", "error": message, "traceback": traceback.format_exc()}
    return _record(history, backend, outcome)


def train_stack(
    listeners: Mapping[Run, Listener],
    dataset: Dataset,
    folder: ResultsFolder,
    backend: Backend,
    turn: Turn,
) -> Iterator[tuple[Run, Row]]:
    """Train runs with one `stack_key` from their last checkpoints on. Yield each as it ends.

    An error propagates, and fails no run. A run that began in another precision is left out.
    """
    histories = [History(r, dataset, folder, backend.precision, listeners[r]) for r in listeners]
    histories = [history for history in histories if history.state.precision == backend.precision]
    for history in histories:
        history.state.continue_on(_processor(backend.device))
    with backend.arithmetic():
        if histories:
            check_stack([history.run.config for history in histories], dataset, backend)
        for history, outcome in train_epochs(histories, backend, turn):
            yield history.run, _record(history, backend, outcome)


def _record(history: History, backend: Backend, outcome: Row) -> Row:
    return record_end(
        history.folder,
        history.run,
        **outcome,
        **{
            f"{s}_overlap": overlap(history.dataset, s)
            for s in history.dataset.splits
            if s != "train"
        },
        seconds=history.seconds(),
        device=str(backend.device),
        processor=history.state.processor,
        precision_used=backend.precision,
        host=platform.node(),
        torch_version=str(torch.__version__),
    )


def _processor(device: torch.device) -> str | None:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return torch.cpu.get_capabilities().get("cpu_name") or None


def _came_from_listener(error: BaseException) -> bool:
    """Tune stops a trial by calling `sys.exit` when the trial's listener reports to it."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(isinstance(frame.f_locals.get("self"), Listener) for frame, _ in frames)


def record_end(folder: ResultsFolder, run: Run, status: Status, **columns: Any) -> Row:
    """Write the run's row in `runs/`. It is written last, after all of the run's other files."""
    row = run.columns() | {
        "status": status,
        "ended_at": datetime.now(UTC),
        "algorithm_version": ALGORITHM_VERSION,
        "raybeam_version": __version__,
        "python_version": platform.python_version(),
        **columns,
    }
    if run.config.plugins and (check := check_of_checkpoints(folder, run.id)):
        row["plugin_check"] = check
        if row.get("best_epoch") and run.config.plugins.keys() & {"model", "task"}:
            folder.write_model(run.id, {CHECK_FILE: check.encode()})
    folder.table("runs").write(run.id, [row])
    if status in SETTLED or not folder.checkpoints(run.id):
        folder.delete_checkpoints(run.id)
    return row


def check_of_checkpoints(folder: ResultsFolder, run_id: str) -> str | None:
    """Return what the plug-ins computed when the run began, unless that is lost or damaged."""
    with suppress(ValueError):
        return json.dumps(
            json.loads(folder.storage.read(f"checkpoints/{run_id}/{CHECK_FILE}") or "")
        )
    return None


def record_pruned(folder: ResultsFolder, run: Run) -> Row:
    """End a run at its last stored epoch. It keeps the checkpoint from which it can go on."""
    epochs = folder.table("epochs").read([run.id]).to_pydict()
    seconds = sum(epochs["train_seconds"])
    row = record_end(folder, run, "pruned", last_epoch=len(epochs["epoch"]), seconds=seconds)
    for earlier in folder.checkpoints(run.id)[1:]:
        folder.storage.delete(earlier)
    return row
