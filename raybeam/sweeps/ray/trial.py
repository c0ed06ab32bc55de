"""The Tune trainable of a sweep: it trains a load on a worker, and reports the events."""

import platform
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

import ray
import torch
from ray import tune

from raybeam.assets.plugins.parcels import Parcel
from raybeam.data.encoding import Dataset
from raybeam.errors import InputError, MachineError, StorageError
from raybeam.runtime.options import ComputeOptions
from raybeam.runtime.self_check import check_gpus
from raybeam.stacking.loads import Load
from raybeam.stacking.stack import stack_backend
from raybeam.stacking.training import HandedBack, train_stacks
from raybeam.store.folder import ResultsFolder
from raybeam.sweeps.dispatch import Halted
from raybeam.training.events import Due, Ended, Event, Updated
from raybeam.training.run import train_run


def run_trial(
    parameters: Mapping[str, Load],
    datasets: Mapping[str, "ray.ObjectRef[Dataset]"],
    folder: ResultsFolder,
    parcel: Parcel,
    compute: ComputeOptions,
    prunes: bool,
) -> None:
    """Each report waits for Tune's answer, so a stack's events go together at its next update."""

    def events(load: Load) -> Generator[Event, None, None]:
        corpora = {key: ray.get(datasets[key]) for key in {r.data_fingerprint for r in load.runs}}
        torch.cuda.empty_cache()  # frees the memory of this actor's previous trial
        try:
            with ExitStack() as stack:
                try:  # a reused actor opens the parcel anew, so no run sees another's state
                    stack.enter_context(parcel.using(parcel.open()))
                    on_gpu = has_gpu()
                except InputError as error:  # on a machine that joined after the sweep's own check
                    raise MachineError(str(error)) from None
                yield from _train(load, corpora, folder, compute, on_gpu)
        except StorageError as error:
            yield Halted(error)

    load, outbox, is_sound = parameters["load"], list[Event](), True
    with closing(events(load)) as training:
        for event in training:
            if not isinstance(event, Updated if prunes else Updated | Due):
                outbox.append(event)
            if outbox and (load.way != "stack" or isinstance(event, Updated)):
                tune.report({"events": outbox})
                outbox = []
            match event:
                case Ended(row={"status": "failed"}) | HandedBack(error=str()):
                    is_sound = False
    if outbox:
        tune.report({"events": outbox})
    if not is_sound:  # makes Tune replace the actor, as CUDA errors are sticky
        raise RuntimeError("The trial has reported an error.")


def _train(
    load: Load,
    datasets: Mapping[str, Dataset],
    folder: ResultsFolder,
    compute: ComputeOptions,
    on_gpu: bool,
) -> Iterator[Event]:
    run = load.runs[0]
    if load.way == "stack":
        backend = stack_backend(run.config, on_gpu, compute.threads or 1)
        return train_stacks(load.stacks, datasets, folder, backend, place())
    backend = replace(compute, cuda_graphs=load.way == "graphs").backend(run.config, on_gpu)
    return train_run(run, datasets[run.data_fingerprint], folder, backend, place())


def has_gpu() -> bool:
    """Ray hides the other GPUs from a trial that has one, but none from a trial without."""
    return bool(ray.get_gpu_ids()) and check_gpus()


def place() -> str:
    """Name the host of this trial, and its GPU if it has one."""
    return " ".join([platform.node(), *(f"GPU {gpu}" for gpu in ray.get_gpu_ids())])
