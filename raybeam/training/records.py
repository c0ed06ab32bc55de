"""What a run leaves in the results folder."""

import platform
from datetime import UTC, datetime
from typing import Any

from raybeam import __version__
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED, Row, Status
from raybeam.training.run import ALGORITHM_VERSION, Run


def record_end(folder: ResultsFolder, run: Run, status: Status, **columns: Any) -> Row:
    """Write the run's row in `runs/`. It comes last, so it vouches for the run's other files."""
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
