"""Writing a run's curves and hyperparameters for TensorBoard."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from raybeam.errors import printable
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row, metrics_of

TAGS = {
    "train_accuracy": "accuracy/train",
    "train_loss": "training/loss",
    "cost_increase_rate": "training/cost_increase_rate",
    "lr": "training/lr",
    "tokens_per_second": "training/tokens_per_second",
}


@dataclass
class Curves:
    """The events of one run. They are checkpointed, so a resumed run logs no epoch twice."""

    name: str
    events: bytes = b""

    @classmethod
    def start(cls, name: str, columns: Row) -> Self:
        """The start of the run's id keeps the name apart from those of other sweeps."""
        text = re.sub(r"[^\w.,=+-]", "_", name).encode()
        if len(text) > 140:  # file names are limited to 255 bytes
            text = text[:90] + b".." + text[-48:]
        curves = cls(f"{text.decode(errors='ignore')}-{columns['run_id'][:8]}")
        hyperparameters = {key: "" if value is None else value for key, value in columns.items()}
        curves._add(Event(file_version="brain.Event:2"))
        curves._add(Event(summary=hparams_pb(hyperparameters, trial_id=curves.name)))
        return curves

    def add_epoch(self, row: Row) -> None:
        tags = {f"dev_{metric}": f"{printable(metric)}/dev" for metric in metrics_of(row)} | TAGS
        self._add_scalars({tag: row.get(column) for column, tag in tags.items()}, row["epoch"])

    def add_result(self, best_epoch: int, scores: Mapping[str, float | None]) -> None:
        self._add_scalars({f"best/{name}": value for name, value in scores.items()}, best_epoch)

    def write(self, folder: ResultsFolder) -> None:
        folder.storage.extend(f"tensorboard/{self.name}/events.out.tfevents.0", self.events)

    def _add_scalars(self, scalars: Mapping[str, float | None], step: int) -> None:
        values = [Summary.Value(tag=t, simple_value=v) for t, v in scalars.items() if v is not None]
        self._add(Event(step=step, summary=Summary(value=values)))

    def _add(self, event: Event) -> None:
        event.wall_time, record = time.time(), BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self.events += record.getvalue()
