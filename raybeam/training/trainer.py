"""Training a model, or a stack of them, for an epoch."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raybeam.config.keys import Config
from raybeam.data.batching import Batch, DeviceSplit, minibatches
from raybeam.data.encoding import Dataset, Ints
from raybeam.errors import NonFiniteScores
from raybeam.models.pipeline import Pipeline
from raybeam.models.state import check_storable
from raybeam.runtime.backend import Backend
from raybeam.runtime.graphs import CudaRecorder, GraphCache, Recorder
from raybeam.search import Rollout
from raybeam.search.decoding import Scoring
from raybeam.stacking.optimizer import StackOptimizer
from raybeam.stacking.path import StackPath
from raybeam.training.evaluation import Decoder, Evaluation
from raybeam.training.optimization import RunOptimizer, beam_size, learning_rate

TRAIN_SAMPLE_SIZE = 500
"""Training accuracy is measured on this many sentences, the same ones in every run."""


@dataclass(frozen=True)
class EpochStatistics:
    lr: float
    train_loss: float
    cost_increase_rate: float
    train_seconds: float
    tokens_per_second: float


class Trainer:
    """Trains one run, or a stack of them. All randomness follows from the seed and the epoch.

    `run` is a run's place among `configs`. `config`, `pipeline`, `model` and `parameters` are the
    first run's; in a stack, only `model_of` brings a model up to date.
    """

    def __init__(
        self, configs: Config | Sequence[Config], dataset: Dataset, backend: Backend
    ) -> None:
        self.configs = [configs] if isinstance(configs, Config) else list(configs)
        self.config, self.backend = self.configs[0], backend
        device = backend.device
        dataset = dataset.with_inputs(self.config.min_count, self.config.spelling)
        self._pipelines = [Pipeline.of(config, dataset.vocabulary) for config in self.configs]
        for pipeline in self._pipelines:
            check_storable(pipeline.model.to(device, backend.dtype))
        self.pipeline, self.model = self._pipelines[0], self._pipelines[0].model
        self.path = backend.path(*self._pipelines)
        groups = self.pipeline.parameter_groups()
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.optimizer = (
            StackOptimizer(self.configs, self.path)
            if isinstance(self.path, StackPath)
            else RunOptimizer(self.config, groups)
        )
        splits = self.pipeline.prepare(dataset.splits)
        splits = splits | {"train_sample": splits["train"].sample(TRAIN_SAMPLE_SIZE)}
        self.splits = {name: DeviceSplit(split, device) for name, split in splits.items()}
        # Each run's loss, steps and cost increases.
        self._totals = torch.zeros(len(self.configs), 3, dtype=torch.float64, device=device)
        self._graphs: GraphCache | None = None
        self._arguments = self._rollout_arguments(epoch=1)
        if backend.cuda_graphs:
            self.replay_with(CudaRecorder())

    def model_of(self, run: int) -> Any:
        return self.path.alone(run).pipeline.model

    def state_dict(self, run: int = 0) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict(run)
        return {"model": self.model_of(run).state_dict(), "optimizer": optimizer}

    def load_state_dict(self, state: dict[str, Any], run: int = 0) -> None:
        self.load_weights(state["model"], run)
        self.optimizer.load_state_dict(state["optimizer"], run)

    def load_weights(self, weights: dict[str, Any], run: int = 0) -> None:
        self._pipelines[run].model.load_state_dict(weights)
        self.path.adopt(run)

    def replay_with(self, record: Recorder) -> None:
        """From now on, record the rollout once for each shape of batch, and replay it."""
        self._graphs = GraphCache(self.splits["train"], self.backend.device, record)

    def minibatches(self, rng: np.random.Generator) -> list[Ints]:
        """Padding costs most in a fine-tuned encoder, so its pieces then count, and not words."""
        train = self.splits["train"].encoded
        lengths = train.lengths if train.pieces is None else train.pieces
        return minibatches(lengths, self.config.batch_size, rng)

    def train_epoch(
        self, epoch: int, on_progress: Callable[[float], None] | None = None
    ) -> list[EpochStatistics]:
        """Train epoch number `epoch` (from 1). `on_progress` is told the share that is done."""
        started = time.perf_counter()
        lengths = self.splits["train"].lengths
        rng = np.random.default_rng([self.config.seed, epoch])
        batches = self.minibatches(rng)
        torch.manual_seed(int(rng.integers(2**63)))
        self._arguments = self._rollout_arguments(epoch)
        if self._graphs and self._changes_by_epoch():
            self._graphs.clear()
        self._totals.zero_()
        for i, sentences in enumerate(batches):
            share = (i + 0.5) / len(batches)
            self.update(sentences, [learning_rate(c, epoch, share) for c in self.configs])
            if on_progress:
                on_progress((i + 1) / len(batches))

        totals = self._totals.tolist()  # the epoch's only wait for a GPU
        seconds = time.perf_counter() - started
        tokens = int(lengths.sum())
        return [
            EpochStatistics(
                lr=learning_rate(config, epoch, 0.5),
                train_loss=loss / tokens,
                cost_increase_rate=cost_increases / steps,
                train_seconds=seconds,
                tokens_per_second=tokens / seconds,
            )
            for config, (loss, steps, cost_increases) in zip(self.configs, totals, strict=True)
        ]

    def update(self, sentences: Ints, lr: float | Sequence[float]) -> None:
        """Take one optimizer step, at one rate or at each run's own.

        A large minibatch goes in chunks, whose gradients add up.
        """
        rates = lr if isinstance(lr, Sequence) else [lr] * len(self.configs)
        train = self.splits["train"]
        longest = int(train.lengths[sentences].max())
        chunks = list(
            train.chunks(sentences, self.path.max_tokens(self._arguments["beam_size"], longest))
        )
        if self.path.can_descend and len(chunks) == 1:
            self._count(self.path.descend(train.batch(*chunks), self._arguments, rates[0]))
            return

        self.optimizer.zero_grad(in_place=self._graphs is not None)
        self.model.train()
        for chunk in chunks:
            if self._graphs:
                self._graphs.run(self._backward, chunk)
            else:
                self._backward(train.batch(chunk))
        self.optimizer.step(rates, self._graphs)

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
        """Add a batch to the epoch's totals."""
        sums = torch.stack([result.loss.detach(), result.steps, result.cost_increases])
        self._totals += sums.view(3, len(self.configs), -1).sum(2).T

    def diverged(self, last: EpochStatistics, run: int = 0) -> bool:
        """Return whether the epoch's loss, or any weight after it, is not finite."""
        trained = (p for p in self.model_of(run).parameters() if p.requires_grad)
        return not (math.isfinite(last.train_loss) and all(p.isfinite().all() for p in trained))

    def evaluate(
        self, split: str, k: int = 0, scoring: Scoring | None = None, run: int = 0
    ) -> Evaluation:
        """Decode a split, by default with the beam size and the scoring that training uses."""
        k, scoring = k or self.config.beam_size, scoring or self.configs[run].scoring
        return Decoder(self.path.alone(run), self.backend).evaluate(self.splits[split], k, scoring)

    def evaluate_ways(
        self, split: str, ways: Sequence[tuple[int, Scoring]], run: int = 0
    ) -> list[Evaluation]:
        """Decode a split with several beam sizes and scorings. An encoder reads it only once."""
        data, decoder = self.splits[split], Decoder(self.path.alone(run), self.backend)
        if ways and (encoder := self.pipeline.encoder):
            data = DeviceSplit(encoder.for_decoding_often(data.encoded), self.backend.device)
        return [decoder.evaluate(data, k, scoring) for k, scoring in ways]

    def evaluate_each(self, split: str, runs: Sequence[int]) -> dict[int, Evaluation]:
        """Like `evaluate`, but a run whose scores are not finite is left out.

        The runs of a stack that score alike are decoded together.
        """
        evaluations: dict[int, Evaluation] = {}
        for scoring in dict.fromkeys(self.configs[run].scoring for run in runs):
            alike = [run for run in runs if self.configs[run].scoring == scoring]
            if isinstance(self.path, StackPath):
                decoder, k = Decoder(self.path.select(alike), self.backend), self.config.beam_size
                evaluations |= decoder.evaluate_stack(self.splits[split], k, scoring, alike)
            else:
                with suppress(NonFiniteScores):
                    evaluations[0] = self.evaluate(split)
        return evaluations
