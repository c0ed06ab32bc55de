"""What a run keeps after each epoch, so that it can go on from there as if never stopped.

The learning rate and all random numbers follow from the seed and the epoch's number, so that
number is the whole state of the schedule and of the generators.
"""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

import torch
from torch import Tensor

from raybeam.store.curves import Curves
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row
from raybeam.training.precision import Precision


@dataclass
class Best:
    """The first epoch with the highest dev accuracy."""

    epoch: int
    weights: dict[str, Tensor]
    dev: Row  # its row for `evals/`


@dataclass
class Checkpoint:
    precision: Precision  # what `auto` came to at the start
    curves: Curves
    epochs: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    best: Best | None = None
    trainer: dict[str, Any] | None = None  # weights and optimizer

    def save(self, folder: ResultsFolder, run_id: str) -> None:
        content = BytesIO()
        torch.save(self, content)
        folder.write_checkpoint(run_id, len(self.epochs), content.getvalue())


def latest_checkpoint(
    folder: ResultsFolder, run_id: str, tell: Callable[[str], None]
) -> Checkpoint | None:
    """The latest that is whole. `tell` hears of each that is not."""
    for name in folder.checkpoints(run_id):
        content = folder.storage.read(name) or b""
        try:
            return _load(content)
        except Exception:  # damage takes many forms, and the answer to all is the same
            tell(f"{folder.storage.location(name)} is damaged, so its epoch is trained again.")
    return None


def _load(content: bytes) -> Checkpoint:
    if zipfile.ZipFile(BytesIO(content)).testzip():  # torch writes checksums, but reads none
        raise zipfile.BadZipFile
    with torch.serialization.safe_globals([Checkpoint, Best, Curves]):
        return torch.load(BytesIO(content), map_location="cpu", weights_only=True)
