"""A run's final row. A sweep writes it for a lost trial too, so this needs no torch."""

import platform
from datetime import UTC, datetime
from typing import Any

from raybeam import __version__
from raybeam.config import ALGORITHM_VERSION, Run
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED, Row, Status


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
    folder.table("runs").write(run.id, [row])
    if status in SETTLED:
        folder.delete_checkpoints(run.id)
    return row
