"""Training a model, epoch by epoch."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raybeam.data.batching import Batch, DeviceSplit, minibatches
from raybeam.data.encoding import Dataset, Ints
from raybeam.search.decoding import Scoring
from raybeam.search.entry import rollout
from raybeam.training.assembly import Assembly, bound
from raybeam.training.backend import Backend
from raybeam.training.config import Config
from raybeam.training.evaluation import Decoder, Evaluation
from raybeam.training.graphs import CudaRecorder, FixedShapes, Work
from raybeam.training.optimization import beam_size, learning_rate, make_optimizer

TRAIN_SAMPLE_SIZE = 500
"""Training accuracy is measured on this many sentences, the same ones in every run."""


@dataclass(frozen=True)
class TrainingPass:
    """What one epoch's training measured."""

    lr: float
    train_loss: float
    cost_increase_rate: float
    train_seconds: float
    tokens_per_second: float


class Trainer:
    """A model and its optimizer. All randomness follows from the seed and the epoch's number."""

    def __init__(self, config: Config, dataset: Dataset, backend: Backend) -> None:
        device = backend.device
        self.config, self.backend = config, backend
        self.assembly = Assembly.of(config, dataset.vocabulary)
        self.model = self.assembly.model.to(device)
        self.scorer = backend.scorer(self.model)
        self.decoder = Decoder(self.assembly, backend)
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = make_optimizer(config, self.parameters)
        sample = dataset.splits["train"].sample(TRAIN_SAMPLE_SIZE)
        splits = dataset.splits | {"train_sample": sample}
        self.splits = {name: DeviceSplit(split, device) for name, split in splits.items()}
        self._totals = torch.zeros(3, dtype=torch.float64, device=device)  # loss, steps, increases
        self._graphs: FixedShapes | None = None
        self._search = self._search_in(epoch=1)
        if backend.cuda_graphs:
            self.replay_with(CudaRecorder())

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def replay_with(self, record: Callable[[Work], Work]) -> None:
        """From now on, record the rollout once for each shape of batch, and replay it."""
        for parameter in self.parameters:  # a recording adds to the tensors that it first saw
            parameter.grad = torch.zeros_like(parameter)
        self._graphs = FixedShapes(self.splits["train"], self.backend.device, record)

    def train_epoch(
        self, epoch: int, on_progress: Callable[[float], None] | None = None
    ) -> TrainingPass:
        """Make pass number `epoch` (from 1). `on_progress` is told the share of it that is done."""
        started = time.perf_counter()
        lengths = self.splits["train"].lengths
        rng = np.random.default_rng([self.config.seed, epoch])
        batches = minibatches(lengths, self.config.batch_size, rng)
        torch.manual_seed(int(rng.integers(2**63)))
        self._search = self._search_in(epoch)
        if self._graphs and self._changes_by_epoch():
            self._graphs.forget()
        self._totals.zero_()
        for i, sentences in enumerate(batches):
            self.update(sentences, learning_rate(self.config, epoch, (i + 0.5) / len(batches)))
            if on_progress:
                on_progress((i + 1) / len(batches))

        loss, steps, cost_increases = self._totals.tolist()  # the pass's only wait for the device
        seconds = time.perf_counter() - started
        tokens = int(lengths.sum())
        return TrainingPass(
            lr=learning_rate(self.config, epoch, 0.5),
            train_loss=loss / tokens,
            cost_increase_rate=cost_increases / steps,
            train_seconds=seconds,
            tokens_per_second=tokens / seconds,
        )

    def update(self, sentences: Ints, lr: float) -> None:
        """Take one optimizer step. A large minibatch goes in chunks, whose gradients add up."""
        train = self.splits["train"]
        self.optimizer.zero_grad(set_to_none=self._graphs is None)
        self.model.train()
        longest = int(train.lengths[sentences].max())
        max_tokens = self.backend.max_tokens(self.assembly, self._search["beam_size"], longest)
        for chunk in train.chunks(sentences, max_tokens):
            if self._graphs:
                self._graphs.run(self._roll, chunk)
            else:
                self._roll(train.batch(chunk))
        for parameter in self.parameters:
            if parameter.grad is None:  # one-word sentences; momentum and decay must still apply
                parameter.grad = torch.zeros_like(parameter)
        torch.nn.utils.clip_grad_norm_(self.parameters, self.config.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()

    def _search_in(self, epoch: int) -> dict[str, Any]:
        """The rollout's arguments. Checking a user's pieces reads values, as no graph may."""
        config = self.config
        return {
            "beam_size": beam_size(config, epoch),
            "strategy": bound(config, "strategy", epoch),
            "loss": bound(config, "loss", epoch),
            "accumulate_scores": config.accumulate_scores,
            "update_rule": config.update_rule,
            "check": bool(config.own_pieces) and not self.backend.cuda_graphs,
        }

    def _changes_by_epoch(self) -> bool:
        bound_keys = (getattr(self._search[kind], "keywords", {}) for kind in ("strategy", "loss"))
        return self.config.beam_warmup > 0 or any("epoch" in keys for keys in bound_keys)

    def _roll(self, batch: Batch) -> None:
        """Add a batch's part to the gradients and to the epoch's totals."""
        config = self.config
        result = rollout(self.scorer, batch, self.assembly.task(batch), **self._search)
        (result.loss.sum() / config.batch_size).backward()
        sums = torch.stack([result.loss.detach(), result.steps, result.cost_increases])
        self._totals += sums.sum(1)

    def diverged(self, last: TrainingPass) -> bool:
        """Whether the loss is no longer finite, or the last update has made sure of that."""
        finite_weights = all(p.isfinite().all() for p in self.parameters)
        return not (math.isfinite(last.train_loss) and finite_weights)

    def evaluate(self, split: str) -> Evaluation:
        """Decode with the beam size and the scores that training uses."""
        return self.evaluate_with(split, self.config.beam_size, self.config.scoring)

    def evaluate_with(self, split: str, beam_size: int, scoring: Scoring) -> Evaluation:
        return self.decoder.evaluate(self.splits[split], beam_size, scoring)
