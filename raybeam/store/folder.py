"""The layout of a results folder, and the checks that a folder is one."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from raybeam.errors import InputError, StorageError
from raybeam.store.schema import FORMAT_VERSION, TABLES, Row
from raybeam.store.storage import Storage
from raybeam.store.tables import StoredTable

MARKER = "raybeam.json"


@dataclass(frozen=True)
class ResultsFolder:
    storage: Storage

    @classmethod
    def open(cls, location: str) -> Self:
        """Open a results folder, an empty folder or one that does not exist. Write nothing."""
        storage = Storage.at(location)
        if not storage.on_s3:
            _check_can_be_folder(Path(storage.root))
        try:
            names = storage.list()
            if MARKER in names:
                _check_format(storage)
            elif any(not name.startswith(".") and name != "lost+found" for name in names):
                raise InputError(
                    f"{location} holds other files and is not a raybeam results folder. "
                    "Choose a new or empty folder with --out."
                )
        except StorageError as error:
            raise InputError(str(error)) from None
        return cls(storage)

    @classmethod
    def open_existing(cls, location: str) -> Self:
        storage = Storage.at(location)
        if not storage.is_folder() or MARKER not in storage.list():
            raise InputError(f"{location} is not a raybeam results folder.")
        _check_format(storage)
        return cls(storage)

    def create(self) -> None:
        """Create the folder, its format marker and its tables, where they are missing."""
        try:
            self.storage.create()
            if MARKER not in self.storage.list():
                self.storage.write(MARKER, json.dumps({"format": FORMAT_VERSION}).encode() + b"\n")
            for name in TABLES:
                self.table(name).create()
        except StorageError as error:
            raise InputError(str(error)) from None

    def table(self, name: str) -> StoredTable:
        return StoredTable(self.storage, name)

    def read(self, table: str) -> pd.DataFrame:
        return self.table(table).read().to_pandas()

    def read_runs(self, run_ids: Collection[str]) -> dict[str, Row]:
        """Return the rows of `runs/` by run id. Runs that have not ended have none."""
        return {row["run_id"]: row for row in self.table("runs").read(set(run_ids)).to_pylist()}

    def cache_tables(self) -> None:
        for name in TABLES:
            self.table(name).read(cache=True)

    def write_model(self, run_id: str, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.storage.write(f"models/{run_id}/{name}", content)

    def model_location(self, run_id: str) -> str:
        return self.storage.location(f"models/{run_id}")

    def checkpoints(self, run_id: str) -> list[str]:
        """Return the names of a run's checkpoints, the latest first."""
        names = sorted(self.storage.list(f"checkpoints/{run_id}"), reverse=True)
        return [f"checkpoints/{run_id}/{name}" for name in names if name.startswith("epoch-")]

    def write_checkpoint(self, run_id: str, epoch: int, content: bytes) -> None:
        """Write a checkpoint. The previous epoch's is kept, in case this one gets damaged."""
        latest, before = (f"checkpoints/{run_id}/epoch-{n:06}.pt" for n in (epoch, epoch - 1))
        self.storage.write(latest, content)
        for name in set(self.checkpoints(run_id)) - {latest, before}:
            self.storage.delete(name)

    def runs_with_checkpoints(self) -> set[str]:
        return set(self.storage.list("checkpoints"))

    def delete_checkpoints(self, run_id: str) -> None:
        self.storage.delete(f"checkpoints/{run_id}", directory=True)

    def write_report(self, files: Mapping[str, bytes], stale: re.Pattern[str]) -> None:
        """Write the report's files, and delete those of an earlier report that match `stale`."""
        self.storage.create()
        for name, content in files.items():
            self.storage.write(f"report/{name}", content)
        for name in self.storage.list("report"):
            if name not in files and stale.fullmatch(name):
                self.storage.delete(f"report/{name}")


def _check_can_be_folder(path: Path) -> None:
    try:
        nearest = next(p for p in (path, *path.parents) if p.exists())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not nearest.is_dir():
        raise InputError(f"{path} cannot be a folder: {nearest} is a file.")


def _check_format(storage: Storage) -> None:
    try:
        version = int(json.loads(storage.read(MARKER) or b"")["format"])
    except (ValueError, KeyError, TypeError):
        problem = f"{storage.location(MARKER)} is damaged: it should state the folder's format."
        raise InputError(problem) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{storage.location()} is in format {version}, and this raybeam reads formats up to "
            f"{FORMAT_VERSION}. Upgrade raybeam, or choose another folder."
        )
