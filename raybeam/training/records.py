"""A run's row in `runs/`, which says that the run has ended and how."""

import json
import platform
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from raybeam import __version__
from raybeam.config.ids import ALGORITHM_VERSION
from raybeam.config.run import Run
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED, Row, Status

CHECK_FILE = "check.json"  # what the run's plug-ins computed when it began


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
