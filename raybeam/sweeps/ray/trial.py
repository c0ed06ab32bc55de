"""The Tune trainable: it trains a load on a worker, and reports each event to `Dispatcher`."""

import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import ray
import torch
from ray import tune

from raybeam.assets.plugins.parcels import Parcel
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import InputError, StorageError
from raybeam.runtime.self_check import check_gpus
from raybeam.stacking.loads import Load
from raybeam.stacking.training import train_stacks
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row
from raybeam.sweeps.options import ComputeOptions
from raybeam.sweeps.reports import Reporter
from raybeam.training.run import train_and_record


def parameters_of(load: Load) -> dict[str, Any]:
    """Describe a load in plain data, which Tune writes down as JSON."""

    def plain(run: Run) -> list[Any]:
        return [run.config.model_dump(), run.dataset, run.data_fingerprint, run.label]

    return {"way": load.way, "stacks": [list(map(plain, stack)) for stack in load.stacks]}


def run_trial(
    parameters: dict[str, Any],
    datasets: Mapping[str, "ray.ObjectRef[Dataset]"],
    folder: ResultsFolder,
    parcel: Parcel,
    compute: ComputeOptions,
    prunes: bool,
) -> None:
    with ExitStack() as stack:
        try:
            # A reused actor opens the parcel anew, so no run sees the state that another has left.
            stack.enter_context(parcel.using(parcel.open()))
            # Ray hides the other GPUs from a trial that has one, but none from a trial without.
            on_gpu = bool(ray.get_gpu_ids()) and check_gpus()
        except InputError as error:  # on a machine that joined after the sweep's own check
            tune.report({"event": "machine_error", "text": str(error)})
            return
        _train(parameters, datasets, folder, compute, prunes, on_gpu)


def _train(
    parameters: dict[str, Any],
    datasets: Mapping[str, "ray.ObjectRef[Dataset]"],
    folder: ResultsFolder,
    compute: ComputeOptions,
    prunes: bool,
    on_gpu: bool,
) -> None:
    stacks = [
        tuple(Run(Config(**keys), *rest) for keys, *rest in stack) for stack in parameters["stacks"]
    ]
    corpora = {key: ray.get(datasets[key]) for key in {s[0].data_fingerprint for s in stacks}}
    run, is_stacked = stacks[0][0], parameters["way"] == "stacked"
    backend = compute.backend(run.config, on_gpu, is_stacked)
    torch.cuda.empty_cache()  # frees the memory of this actor's previous trial
    try:
        if is_stacked:
            is_sound = train_stacks(stacks, corpora, folder, backend, place(), tune.report)
        else:
            reporter = (_Judged if prunes else Reporter)(run, place(), tune.report)
            row = train_and_record(run, corpora[run.data_fingerprint], folder, backend, reporter)
            reporter.on_end(row)
            is_sound = row["status"] != "failed"
    except StorageError as error:
        tune.report({"event": "storage_error", "text": str(error)})
        return
    if not is_sound:  # makes Tune replace the actor, as CUDA errors are sticky
        raise RuntimeError("The trial has reported an error.")


def place() -> str:
    """Name the host of this trial, and its GPU if it has one."""
    return " ".join([platform.node(), *(f"GPU {gpu}" for gpu in ray.get_gpu_ids())])


class _Judged(Reporter):
    def on_continue(self, epochs: Sequence[Row]) -> None:
        """If the scheduler stops the trial, this report never returns."""
        self.report("continue", scores=[row[f"dev_{self.run.config.select}"] for row in epochs])
