"""A run's curves and hyperparameters, for TensorBoard."""

import re
import shutil
import time
from collections.abc import Mapping
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from raybeam.results.folder import ResultsFolder
from raybeam.results.schema import Row

TAGS = {
    "dev_accuracy": "accuracy/dev",
    "train_accuracy": "accuracy/train",
    "train_loss": "training/loss",
    "cost_increase_rate": "training/cost_increase_rate",
    "lr": "training/lr",
    "tokens_per_second": "training/tokens_per_second",
}


class Curves:
    """One TensorBoard run, whose steps are epochs. It replaces an earlier attempt's."""

    def __init__(self, folder: ResultsFolder, name: str, columns: Row) -> None:
        root, suffix = folder.path / "tensorboard", columns["run_id"][:8]
        for earlier in root.glob(f"*-{suffix}"):
            shutil.rmtree(earlier)
        dataset = re.sub(r"[^\w.-]", "_", columns["dataset"])
        name = f"{name[:140]}-{dataset[:24]}-{suffix}"  # within a file name's 255 bytes
        self._writer = EventFileWriter(str(root / name))
        hyperparameters = {key: "" if value is None else value for key, value in columns.items()}
        self._add(hparams_pb(hyperparameters, trial_id=name), step=0)

    def add_epoch(self, row: Row) -> None:
        self._add_scalars({tag: row[column] for column, tag in TAGS.items()}, row["epoch"])

    def add_result(self, best_epoch: int, accuracies: Mapping[str, float]) -> None:
        self._add_scalars({f"best/{name}": value for name, value in accuracies.items()}, best_epoch)

    def _add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._add(Summary(value=values), step)

    def _add(self, summary: Summary, step: int) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()
