"""Timing a few minibatches, from which the time of whole runs can be estimated."""

import time
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import torch

from raybeam.config.keys import Config
from raybeam.data.batching import minibatches, spread_over_lengths
from raybeam.data.encoding import Dataset
from raybeam.runtime.backend import Backend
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

    def updates(self, updater: Updater) -> Iterator[None]:
        for sentences in self.batches:
            updater.update(sentences, updater.learning_rate(epoch=1, share=0.5))
            yield

    def seconds_for(self, config: Config, backend: Backend) -> float:
        with backend.arithmetic():
            trainer = Trainer(from_scratch(config), self.dataset, backend)
            return seconds_of(lambda: self.updates(trainer), backend.device)


def from_scratch(config: Config) -> Config:
    """First weights do not change the time, and the machine that is timed may lack them."""
    return config.model_copy(update={"init": None})


def seconds_of(work: Callable[[], Iterator[None]], device: torch.device) -> float:
    """Do the work twice, and return how long it took once it was warm."""
    for _ in range(2):
        started = time.perf_counter()
        deque(work(), maxlen=0)
        torch.get_device_module(device).synchronize()
    return time.perf_counter() - started
