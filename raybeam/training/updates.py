"""An epoch of updates: its minibatches, their gradients, and the optimizer's steps."""

import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from raybeam.data.batching import Batch, DeviceSplit, minibatches
from raybeam.data.encoding import Dataset, Ints
from raybeam.runtime.backend import Backend
from raybeam.runtime.graphs import CudaRecorder, GraphCache, Recorder
from raybeam.runtime.paths import PlainPath
from raybeam.search.rollout import Rollout
from raybeam.training.events import Updated
from raybeam.training.optimization import beam_size, learning_rate

TRAIN_SAMPLE_SIZE = 500
"""Training accuracy is measured on this many sentences, the same ones in every run."""


@dataclass(frozen=True)
class EpochStatistics:
    lr: float
    train_loss: float
    cost_increase_rate: float
    train_seconds: float
    tokens_per_second: float


class Optimizer(Protocol):
    def zero_grad(self, in_place: bool) -> None: ...

    def step(self, lr: Any, graphs: GraphCache | None) -> None: ...


class Updater:
    """Trains the weights behind a path. All randomness follows from the seed and the epoch."""

    optimizer: Optimizer

    def __init__(self, path: PlainPath, dataset: Dataset, backend: Backend) -> None:
        self.path, self.backend = path, backend
        self.pipeline, self.config = path.pipeline, path.config
        splits = self.pipeline.prepare(dataset)
        splits = splits | {"train_sample": splits["train"].sample(TRAIN_SAMPLE_SIZE)}
        self.splits = {name: DeviceSplit(split, backend.device) for name, split in splits.items()}
        train, encoder = splits["train"], self.pipeline.encoder
        self._lengths = encoder.padded_lengths(train) if encoder else train.lengths
        # The epoch's loss, steps and cost increases.
        self.totals = torch.zeros(3, dtype=torch.float64, device=backend.device)
        self._arguments = self._rollout_arguments(epoch=1)
        self._graphs: GraphCache | None = None
        if backend.cuda_graphs:
            self.replay_with(CudaRecorder())

    def replay_with(self, record: Recorder) -> None:
        """From now on, record the rollout once for each shape of batch, and replay it."""
        self._graphs = GraphCache(self.splits["train"], self.backend.device, record)

    def learning_rate(self, epoch: int, share: float) -> Any:
        return learning_rate(self.config, epoch, share)

    def minibatches(self, rng: np.random.Generator) -> list[Ints]:
        return minibatches(self._lengths, self.config.batch_size, rng)

    def train_epoch(self, epoch: int) -> Generator[Updated, None, EpochStatistics]:
        """Train epoch number `epoch`, which counts from 1."""
        started = time.perf_counter()
        rng = np.random.default_rng([self.config.seed, epoch])
        batches = self.minibatches(rng)
        torch.manual_seed(int(rng.integers(2**63)))
        self._arguments = self._rollout_arguments(epoch)
        if self._graphs and self._changes_by_epoch():
            self._graphs.clear()
        self.totals.zero_()
        for i, sentences in enumerate(batches):
            self.update(sentences, self.learning_rate(epoch, (i + 0.5) / len(batches)))
            yield Updated((i + 1) / len(batches))

        loss, steps, cost_increases = self.totals.cpu().numpy()  # the epoch's only wait for a GPU
        seconds, tokens = time.perf_counter() - started, int(self.splits["train"].lengths.sum())
        lr = self.learning_rate(epoch, 0.5)
        return EpochStatistics(lr, loss / tokens, cost_increases / steps, seconds, tokens / seconds)

    def update(self, sentences: Ints, lr: Any) -> None:
        """Take one optimizer step. A large minibatch goes in chunks, whose gradients add up."""
        self.optimizer.zero_grad(in_place=self._graphs is not None)
        self.pipeline.model.train()
        for chunk in self._chunks(sentences):
            if self._graphs:
                self._graphs.run(self._backward, chunk)
            else:
                self._backward(self.splits["train"].batch(chunk))
        self.optimizer.step(lr, self._graphs)

    def _chunks(self, sentences: Ints) -> Iterator[Ints]:
        train, k = self.splits["train"], self._arguments["beam_size"]
        return train.chunks(sentences, self.path.max_tokens(k, int(train.lengths[sentences].max())))

    def _rollout_arguments(self, epoch: int) -> dict[str, Any]:
        """Plug-ins are checked, except in CUDA graphs, where no tensor's value may be read."""
        config = self.config
        return {
            "beam_size": beam_size(config, epoch),
            "strategy": config.bind("strategy", epoch),
            "loss": config.bind("loss", epoch),
            "accumulate_scores": config.accumulate_scores,
            "update_rule": config.update_rule,
            "check": bool(config.plugins) and not self.backend.cuda_graphs,
        }

    def _changes_by_epoch(self) -> bool:
        asked = (self.config.component(kind).epoch_parameters() for kind in ("strategy", "loss"))
        return self.config.beam_warmup > 0 or any("epoch" in names for names in asked)

    def _backward(self, batch: Batch) -> None:
        self._count(self.path.backward(batch, self._arguments))

    def _count(self, result: Rollout) -> None:
        sums = torch.stack([result.loss.detach(), result.steps, result.cost_increases])
        self.totals += sums.view(*self.totals.shape, -1).sum(-1)
