"""One run as a Tune trial, on whichever node it lands. Each report is one event."""

import platform
from collections.abc import Collection
from typing import Any

import ray
import torch
from ray import tune

from raybeam import plugin_files
from raybeam.config import Config, Run
from raybeam.data.encoding import Dataset
from raybeam.errors import StorageError
from raybeam.runtime.backend import Backend
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import METRICS, Row
from raybeam.training.run import Listener, train_and_record


def run_trial(
    point: dict[str, Any],
    dataset: Dataset,
    folder: ResultsFolder,
    sources: Collection[plugin_files.PluginFile],
    cuda_graphs: bool,
) -> None:
    plugin_files.register(sources)
    # A trial with no share of a GPU can still see all of them, so ask what it was given. With a
    # share, Ray hides all but that one.
    device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
    run = Run(Config(**point["config"]), dataset.name, dataset.fingerprint)
    backend = Backend.choose(run.config, device, cuda_graphs)
    torch.cuda.empty_cache()  # what this actor's last run held
    try:
        row = train_and_record(run, dataset, folder, backend, _Reporter())
    except StorageError as error:
        tune.report({"event": "storage_error", "text": str(error)})
        return
    shown = "status", "error", "best_epoch", *(f"dev_{name}" for name in METRICS)
    outcome = {key: row.get(key) for key in shown}
    tune.report({"event": "end", "outcome": outcome})
    if row["status"] == "failed":  # so that Tune drops the actor: a CUDA fault outlives its run
        raise RuntimeError(row["error"])


class _Reporter(Listener):
    def on_notice(self, text: str) -> None:
        tune.report({"event": "notice", "text": text})

    def on_start(self, epochs_done: int) -> None:
        place = " ".join([platform.node(), *(f"GPU {gpu}" for gpu in ray.get_gpu_ids())])
        tune.report({"event": "start", "place": place, "epochs_done": epochs_done})

    def on_epoch(self, row: Row) -> None:
        tune.report({"event": "epoch", "epoch": row["epoch"], "accuracy": row["dev_accuracy"]})
