"""Why a launch stopped before its runs were done. `raybeam status` shows these notes."""

from collections.abc import Collection
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from raybeam.store.storage import Storage

STOPS = ".stops"


class Stop(BaseModel):
    run_ids: list[str]  # those that the launch was to train
    host: str
    pid: int
    reason: str  # completes "Process 7 on gpu-box ..."

    def write(self, storage: Storage, launch: str) -> None:
        storage.write(f"{STOPS}/{launch}.json", self.model_dump_json().encode())


def read_stops(storage: Storage) -> dict[str, Stop]:
    """Return the notes by file name. A malformed one is ignored."""
    stops = {}
    for name in (f"{STOPS}/{n}" for n, entry in storage.list(STOPS).items() if entry.is_file):
        with suppress(ValidationError):
            stops[name] = Stop.model_validate_json(storage.read(name) or b"")
    return stops


def delete_stops(storage: Storage, run_ids: Collection[str] | None = None) -> None:
    """Delete the notes that a later launch of these runs makes obsolete, or else all."""
    for name, stop in read_stops(storage).items():
        if run_ids is None or set(stop.run_ids) <= set(run_ids):
            storage.delete(name)
