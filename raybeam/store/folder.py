"""A results folder: the check that it is one, and where its tables, models and checkpoints are."""

import json
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Self
from zipfile import ZipFile

import pandas as pd

from raybeam.errors import InputError, StorageError
from raybeam.store.inventory import Inventory
from raybeam.store.models.card import CONFIG, VOCABULARY, WEIGHTS, read_model_files
from raybeam.store.schema import FOLDER_FORMAT, PACKED_FORMAT, TABLES, Row
from raybeam.store.storage import Storage
from raybeam.store.tables.table import StoredTable

MARKER = "raybeam.json"
CACHE_SECONDS = 300.0  # between updates of the tables' cache during a sweep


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
            in_use = any(not name.startswith(".") and name != "lost+found" for name in names)
            if not _is_results_folder(storage, names) and in_use:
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
        if not (storage.is_folder() and _is_results_folder(storage, storage.list())):
            raise InputError(f"{location} is not a raybeam results folder.")
        return cls(storage)

    def exists(self) -> bool:
        return MARKER in self.storage.list()

    def is_packed(self) -> bool:
        return _format(self.storage) == PACKED_FORMAT

    def mark_as_packed(self) -> None:
        if not self.is_packed():
            self.storage.write(MARKER, _marker(PACKED_FORMAT).encode() + b"\n")

    def create(self) -> None:
        """Create the folder, its format marker and its tables, where they are missing."""
        try:
            self.storage.create()
            if not self.exists():
                self.storage.write(MARKER, _marker(FOLDER_FORMAT).encode() + b"\n")
            for name in TABLES:
                self.table(name).declare()
        except StorageError as error:
            raise InputError(str(error)) from None

    def table(self, name: str) -> StoredTable:
        return StoredTable(self.storage, name)

    def read(self, table: str) -> pd.DataFrame:
        """Return a table's rows, each once, also those of runs that are not whole."""
        return self.table(table).read().to_pandas()

    def read_runs(self, run_ids: Collection[str]) -> dict[str, Row]:
        """Return the rows of `runs/` by run id. A run has none unless it has ended and is whole."""
        rows = Inventory.of(self.storage, run_ids).rows("runs").to_pylist() if run_ids else []
        return {row["run_id"]: row for row in rows}

    def cache_tables(self) -> None:
        with suppress(StorageError):  # a folder that cannot be written is only slower to read
            for name in TABLES:
                self.table(name).refresh_cache()

    @contextmanager
    def keeping_tables_cached(self) -> Iterator[None]:
        """Update the cache now and then, so that `status` stays quick during a sweep."""
        ended = threading.Event()

        def keep_caching() -> None:
            while not ended.wait(CACHE_SECONDS):
                self.cache_tables()

        (thread := threading.Thread(target=keep_caching, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def write_model(self, run_id: str, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.storage.write(f"models/{run_id}/{name}", content)

    def model_location(self, run_id: str) -> str:
        return self.storage.location(f"models/{run_id}")

    def model(self, run_id: str) -> Storage:
        return replace(self.storage, root=self.storage.path(f"models/{run_id}"), required_file=None)

    def has_whole_model(self, run_id: str) -> bool:
        with suppress(InputError):
            return bool(read_model_files(self.model(run_id)))
        return False

    def runs_with_models(self) -> set[str]:
        """Return the runs that have a card, a vocabulary and weights. None of them is read."""
        files = set(self.storage.walk("models"))
        return {
            run_id
            for run_id in {name.split("/")[1] for name in files}
            if all(f"models/{run_id}/{name}" in files for name in (CONFIG, VOCABULARY, WEIGHTS))
        }

    def checkpoints(self, run_id: str) -> list[str]:
        """Return the names of a run's checkpoints, the latest first."""
        names = sorted(self.storage.list(f"checkpoints/{run_id}"), reverse=True)
        return [f"checkpoints/{run_id}/{name}" for name in names if name.startswith("epoch-")]

    def read_checkpoint(self, name: str) -> BytesIO | None:
        """Return None for a damaged one. It is a zip file, whose checksums torch never reads."""
        content = self.storage.read(name) or b""
        with suppress(Exception):  # damage takes many forms
            if ZipFile(BytesIO(content)).testzip() is None:
                return BytesIO(content)
        return None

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


def read_search(folder: ResultsFolder, sweep_id: str) -> list[Row]:
    return folder.table("sweeps").read([sweep_id]).to_pylist()


def write_search(folder: ResultsFolder, rows: Sequence[Row], stored: Sequence[Row]) -> None:
    """Replace the `stored` rows of a search, which has drawn more. It keeps its time of launch."""
    table, first = folder.table("sweeps"), (stored or rows)[0]
    table.write(first["sweep_id"], [row | {"launched_at": first["launched_at"]} for row in rows])
    table.withdraw_from_pack([first["sweep_id"]])


def _check_can_be_folder(path: Path) -> None:
    try:
        nearest = next(p for p in (path, *path.parents) if p.exists())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not nearest.is_dir():
        raise InputError(f"{path} cannot be a folder: {nearest} is a file.")


def _marker(version: int) -> str:
    return json.dumps({"format": version})


def _is_results_folder(storage: Storage, names: Collection[str]) -> bool:
    """Raise InputError if it is one that this release cannot use."""
    if MARKER not in names and TABLES.keys() <= set(names):
        advice = f"Write {_marker(FOLDER_FORMAT)} into it."
        raise InputError(f"{storage.location(MARKER)} is missing. {advice}")
    return MARKER in names and _format(storage) <= PACKED_FORMAT


def _format(storage: Storage) -> int:
    """Return the folder's format, or raise InputError if this release cannot read it."""
    try:
        version = int(json.loads(storage.read(MARKER) or b"")["format"])
    except (ValueError, KeyError, TypeError):
        advice = f"It should state the folder's format, as in {_marker(FOLDER_FORMAT)}."
        raise InputError(f"{storage.location(MARKER)} is damaged. {advice}") from None
    if version > PACKED_FORMAT:
        raise InputError(
            f"{storage.location()} is in format {version}, and this raybeam reads formats up to "
            f"{PACKED_FORMAT}. Upgrade raybeam, or choose another folder."
        )
    return version
