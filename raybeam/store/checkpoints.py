"""What a run saves after each epoch, so that it can resume as if it had never stopped.

A checkpoint holds only tensors and plain data. The learning rate and all random numbers follow
from the seed and the epoch's number, so neither the schedule nor a generator has any state to save.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, TypedDict

import torch
from torch import Tensor

from raybeam.config.keys import Precision
from raybeam.store.curves import Curves
from raybeam.store.folder import ResultsFolder
from raybeam.store.older import PICKLED_CLASSES
from raybeam.store.schema import Row


class BestEpoch(TypedDict):
    """The first epoch with the best dev score, by `select` and then by the task's tie break."""

    epoch: int
    weights: dict[str, Tensor]
    dev: Row  # its row for `evals/`


@dataclass
class Checkpoint:
    precision: Precision  # chosen when the run first started
    curves: Curves
    epochs: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    best: BestEpoch | None = None
    trainer: dict[str, Any] | None = None  # the weights and the optimizer's state
    processor: str | None = None  # the model of CPU or GPU, if all epochs had the same
    ranking: Row = field(default_factory=dict)  # `accuracy_name` and `tie_break`, for `runs/`

    def continue_on(self, processor: str | None) -> None:
        self.processor = processor if self.processor == processor or not self.epochs else None

    def save(self, folder: ResultsFolder, run_id: str) -> None:
        torch.save(vars(self) | {"curves": vars(self.curves)}, content := BytesIO())
        folder.write_checkpoint(run_id, len(self.epochs), content.getvalue())


def latest_checkpoint(
    folder: ResultsFolder, run_id: str, warn: Callable[[str], None]
) -> Checkpoint | None:
    """Return the latest checkpoint that can be read, and warn of each that cannot."""
    for name in folder.checkpoints(run_id):
        if content := folder.read_checkpoint(name):
            with suppress(Exception):  # whatever is wrong with it, the answer is the same
                return _load(content)
        warn(f"{folder.storage.location(name)} is damaged, so its epoch is trained again.")
    return None


def _load(content: BytesIO) -> Checkpoint:
    with torch.serialization.safe_globals(PICKLED_CLASSES):
        saved = torch.load(content, map_location="cpu", weights_only=True)
    return Checkpoint(**saved | {"curves": Curves(**saved["curves"]), "best": dict(saved["best"])})
