"""A results folder on disk.

Each table is a directory of Parquet files, one a run, so writers never share a file. A file is
written aside and then renamed into place: a reader sees all of it or none, and writing it twice
leaves one copy.
"""

import json
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raybeam.errors import InputError
from raybeam.results.schema import FORMAT_VERSION, TABLES, Row
from raybeam.text import user_path

MARKER = "raybeam.json"
STAGING = ".staging"
SCHEMA_FILE = "0-schema"
"""Holds no rows and sorts first, so that pandas finds the columns even of an empty table."""


@dataclass(frozen=True)
class ResultsFolder:
    path: Path  # absolute, because trials change their directory

    @classmethod
    def open(cls, location: str) -> Self:
        """Check that a folder is ours, empty or yet to be made. Write nothing."""
        if "://" in location:
            raise InputError(f"{location}: the results folder must be a path, not a URL.")
        path = user_path(location).resolve()
        try:
            nearest = next(p for p in (path, *path.parents) if p.exists())
            if not nearest.is_dir():
                raise InputError(f"{location} cannot be a folder: {nearest} is a file.")
            if (path / MARKER).exists():
                _check_format(path / MARKER)
            elif path.exists() and any(not p.name.startswith(".") for p in path.iterdir()):
                raise InputError(
                    f"{location} holds other files and is not a raybeam results folder. "
                    "Choose a new or empty folder with --out."
                )
        except OSError as error:
            raise InputError(f"{location}: {error.strerror}") from None
        return cls(path)

    @classmethod
    def open_existing(cls, location: str) -> Self:
        if not (user_path(location) / MARKER).exists():
            raise InputError(f"{location} is not a raybeam results folder.")
        return cls.open(location)

    def create(self) -> None:
        """Make whatever part of an empty results folder is missing."""
        try:
            if not (self.path / MARKER).exists():
                self._put(Path(MARKER), json.dumps({"format": FORMAT_VERSION}).encode() + b"\n")
            for table in TABLES:
                if not self.has(table, SCHEMA_FILE):
                    self.write(table, SCHEMA_FILE, [])
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}") from None

    def has(self, table: str, name: str) -> bool:
        return (self.path / _file(table, name)).exists()

    def write(self, table: str, name: str, rows: Sequence[Row]) -> None:
        """Replace the rows stored under `name`. A column that a row lacks is null."""
        schema = TABLES[table]
        if unknown := {column for row in rows for column in row} - set(schema.names):
            raise ValueError(f"{table} has no column {', '.join(sorted(unknown))}")
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, schema), sink)
        self._put(_file(table, name), sink.getvalue().to_pybytes())

    def write_model(self, run_id: str, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self._put(self.model_path(run_id) / name, content)

    def model_path(self, run_id: str) -> Path:
        return self.path / "models" / run_id

    def write_report(self, files: Mapping[str, bytes], stale: re.Pattern[str]) -> Path:
        """Also remove the `stale` files of an earlier report. Return where the files are."""
        report = self.path / "report"
        try:
            for name, content in files.items():
                self._put(report / name, content)
            for path in report.iterdir():
                if path.name not in files and stale.fullmatch(path.name):
                    path.unlink()
        except OSError as error:
            raise InputError(f"Cannot write to {report}: {error.strerror}") from None
        return report

    def read(self, table: str) -> pd.DataFrame:
        try:
            return pq.read_table(self.path / table, schema=TABLES[table]).to_pandas()
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{self.path / table} cannot be read: {error}") from None

    def read_run(self, run_id: str) -> Row | None:
        """A run's row, or None if it has not ended."""
        if not self.has("runs", run_id):
            return None
        file = self.path / _file("runs", run_id)
        try:
            return pq.ParquetFile(file).read().to_pylist()[0]
        except (pa.ArrowInvalid, OSError) as error:
            message = f"{file} cannot be read ({error}). Delete it to train that run again."
            raise InputError(message) from None

    def _put(self, destination: Path, content: bytes) -> None:
        destination = self.path / destination
        staged = self.path / STAGING / uuid.uuid4().hex
        staged.parent.mkdir(parents=True, exist_ok=True)
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            with staged.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            staged.replace(destination)
        finally:
            staged.unlink(missing_ok=True)


def _file(table: str, name: str) -> Path:
    return Path(table, f"{name}.parquet")


def _check_format(marker: Path) -> None:
    try:
        version = int(json.loads(marker.read_bytes())["format"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{marker} is damaged: it should state the folder's format.") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{marker.parent} is in format {version}, and this raybeam knows formats up to "
            f"{FORMAT_VERSION}. Upgrade raybeam, or choose another folder."
        )
