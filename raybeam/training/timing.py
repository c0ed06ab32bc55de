"""Timing a few minibatches, from which the time of whole runs can be estimated."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import mean
from typing import Self

import numpy as np
import torch

from raybeam.assets.plugins.parcels import Parcel
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.batching import minibatches, spread_over_lengths
from raybeam.data.encoding import Dataset
from raybeam.errors import InputError
from raybeam.runtime.backend import Backend
from raybeam.runtime.host import capacity
from raybeam.runtime.limits import check_training
from raybeam.runtime.options import ComputeOptions
from raybeam.runtime.self_check import check_gpus
from raybeam.store.encoders import find_encoder
from raybeam.store.storage import Storage
from raybeam.training.comparison import cause_of, check_graphs
from raybeam.training.request import Request
from raybeam.training.trainer import Trainer
from raybeam.training.updates import TRAIN_SAMPLE_SIZE, Updater

TIMED_SENTENCES = 32  # the minimum for each run
DECODING_COST = 0.4  # the time to decode a token, relative to training on it


class TimedBatches:
    """Some minibatches of an epoch, from short to long."""

    def __init__(self, dataset: Dataset, batch_size: int, sentences: int = TIMED_SENTENCES) -> None:
        self.dataset, lengths = dataset, dataset.splits["train"].lengths
        epoch = minibatches(lengths, batch_size, np.random.default_rng(0))
        self.batches = spread_over_lengths(epoch, lengths, max(4, sentences // batch_size))
        self.tokens = int(lengths[np.concatenate(self.batches)].sum())

    def share_of(self, epochs: int) -> float:
        """Return the share of a whole run's time, with its decoding, that this sample takes."""
        train, dev = self.dataset.splits["train"], self.dataset.splits["dev"]
        decoded = dev.lengths.sum() + train.sample(TRAIN_SAMPLE_SIZE).lengths.sum()
        return float(self.tokens / epochs / (train.lengths.sum() + DECODING_COST * decoded))

    def work_of(self, run: Run) -> float:
        """Return how much of the run's work this sample is, in the unit of `Request.work`."""
        words = int(self.dataset.splits["train"].lengths.sum())
        return run.work * words * self.share_of(run.config.epochs)

    def updates(self, updater: Updater) -> Iterator[None]:
        for sentences in self.batches:
            updater.update(sentences, updater.learning_rate(epoch=1, share=0.5))
            yield

    def seconds_for(self, config: Config, backend: Backend) -> float:
        with backend.arithmetic():
            trainer = Trainer(config, self.dataset, backend)
            return seconds_of(lambda: self.updates(trainer), backend.device)


def from_scratch(config: Config) -> Config:
    """First weights do not change the time, and the machine that is timed may lack them."""
    return config.model_copy(update={"init": None})


@dataclass(frozen=True)
class Probe:
    """Checks and times one way of training, in whichever process it is called."""

    groups: Sequence[Sequence[Run]]  # here, each is one run
    datasets: Mapping[str, Dataset]
    files: Parcel
    storage: Storage
    compute: ComputeOptions
    on_gpu: bool

    @classmethod
    def of(
        cls,
        request: Request,
        groups: Sequence[Sequence[Run]],
        compute: ComputeOptions,
        way: str,
        on_gpu: bool,
    ) -> Self:
        runs = [run for group in groups for run in group]
        datasets = {run.data_fingerprint: request.datasets[run.data_fingerprint] for run in runs}
        files = Parcel.of({file for run in runs for file in run.user_files()})
        compute = replace(compute, cuda_graphs=way == "graphs")
        return cls(groups, datasets, files, request.folder.storage, compute, on_gpu)

    def __call__(self) -> float | str:
        """Return the seconds for a unit of work, or why this way fails."""
        with self.files.using(self.files.open()):
            try:
                return self.pace(self.on_gpu and check_gpus())
            except InputError as error:  # whose second line may have the cure
                return " ".join(str(error).splitlines()[:2])
            except (Exception, SystemExit) as error:
                return cause_of(error)

    def pace(self, on_gpu: bool) -> float:
        @cache
        def pace_of(run: Run) -> float:
            if run.config.encoder:  # a worker may know it only from the folder's copy
                find_encoder(self.storage, run.config.encoder)
            run = replace(run, config=from_scratch(run.config))
            check_training([run], self.datasets, capacity(on_gpu))
            sample, backend = self.sample(run), self.compute.backend(run.config, on_gpu)
            if backend.cuda_graphs:
                with backend.arithmetic():
                    check_graphs(run.config, sample.dataset, backend)
            return sample.seconds_for(run.config, backend) / sample.work_of(run)

        return mean(pace_of(run) for (run,) in self.groups)

    def sample(self, run: Run) -> TimedBatches:
        return TimedBatches(self.datasets[run.data_fingerprint], run.config.batch_size)


def seconds_of(work: Callable[[], Iterator[None]], device: torch.device) -> float:
    """Do the work twice, and return how long it took once it was warm."""
    for _ in range(2):
        started = time.perf_counter()
        deque(work(), maxlen=0)
        torch.get_device_module(device).synchronize()
    return time.perf_counter() - started
