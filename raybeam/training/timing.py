"""Timing a few minibatches, from which the time of whole runs can be estimated."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from raybeam.config.keys import Config
from raybeam.data.batching import minibatches, spread_over_lengths
from raybeam.data.encoding import Dataset
from raybeam.runtime.backend import Backend
from raybeam.stacking.streams import Turn, overlap
from raybeam.training.trainer import TRAIN_SAMPLE_SIZE, Trainer

TIMED_SENTENCES = 32  # the minimum for each run
DECODING_COST = 0.4  # the time to decode a token, relative to training on it


class Sample:
    """Some minibatches of an epoch, from short to long, for one run or for a stack."""

    def __init__(
        self, configs: Sequence[Config], dataset: Dataset, sentences: int = TIMED_SENTENCES
    ) -> None:
        self.configs, self.dataset, size = configs, dataset, configs[0].batch_size
        lengths = dataset.splits["train"].lengths
        epoch = minibatches(lengths, size, np.random.default_rng(0))
        self.batches = spread_over_lengths(epoch, lengths, max(4, sentences // size))
        self.tokens = int(lengths[np.concatenate(self.batches)].sum())

    def share_of(self, config: Config) -> float:
        """Return the share of that run's whole time, with its decoding, that this sample takes."""
        train, dev = self.dataset.splits["train"], self.dataset.splits["dev"]
        decoded = dev.lengths.sum() + train.sample(TRAIN_SAMPLE_SIZE).lengths.sum()
        return float(self.tokens / config.epochs / (train.lengths.sum() + DECODING_COST * decoded))


def seconds_for(samples: Sequence[Sample], backend: Backend, passes: int = 1) -> float:
    """Return how long it takes to train on the samples, overlapped, after a pass to warm up."""
    trainers: dict[Sample, Trainer] = {}

    def train(sample: Sample, passes: int, turn: Turn) -> None:
        with backend.arithmetic():
            if sample not in trainers:
                trainers[sample] = Trainer(sample.configs, sample.dataset, backend)
            for sentences in sample.batches * passes:
                trainers[sample].update(sentences, [config.lr for config in sample.configs])
                turn.on_queued()

    with backend.arithmetic():
        for count in 1, passes:
            started = time.perf_counter()
            overlap([partial(train, sample, count) for sample in samples], backend.device)
            torch.get_device_module(backend.device).synchronize()
        return (time.perf_counter() - started) / passes
