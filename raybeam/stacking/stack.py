"""A stack: runs of one shape that are trained side by side, in the same launches."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from raybeam.config.keys import Config
from raybeam.data.encoding import Dataset
from raybeam.errors import NonFiniteScores
from raybeam.models.pipeline import Pipeline
from raybeam.runtime.backend import Backend
from raybeam.runtime.precision import choose_precision
from raybeam.stacking.optimizer import StackOptimizer
from raybeam.stacking.path import StackPath
from raybeam.tasks.base import Prediction
from raybeam.training.comparison import compare, movement, movement_of
from raybeam.training.evaluation import Decoder, Evaluation
from raybeam.training.optimization import learning_rate
from raybeam.training.trainer import Trainer
from raybeam.training.updates import Updater

TOLERANCE = 1e-6

_trusted: set[Hashable] = set()


class Stack(Updater):
    """Its learning rates and statistics are arrays, [runs]. `run` is a place among `configs`."""

    path: StackPath
    optimizer: StackOptimizer

    def __init__(self, configs: Sequence[Config], dataset: Dataset, backend: Backend) -> None:
        pipeline = Pipeline.for_training(configs[0], dataset)
        pipeline.model.to(backend.device, backend.dtype)
        super().__init__(StackPath(pipeline, configs, backend.budget), dataset, backend)
        self.configs, self.optimizer = configs, StackOptimizer(configs, self.path)
        self.totals = self.totals.new_zeros(3, len(configs))

    def learning_rate(self, epoch: int, share: float) -> Any:
        return np.array([learning_rate(config, epoch, share) for config in self.configs])

    def state_dict(self, run: int) -> dict[str, Any]:
        """Return what the run's own trainer would."""
        weights = self.path.weights
        model = weights.layout.unpack(weights.rows[run]) | weights.fixed
        return {"model": model, "optimizer": self.optimizer.state_dict(run)}

    def load_state_dict(self, state: dict[str, Any], run: int) -> None:
        self.path.weights.layout.pack(state["model"], self.path.weights.rows[run])
        self.optimizer.load_state_dict(state["optimizer"], run)

    def evaluate(self, split: str, runs: Sequence[int]) -> dict[int, Evaluation]:
        """Decode runs that score alike together. One whose scores are not finite is left out."""
        evaluations, data, k = {}, self.splits[split], self.config.beam_size
        for scoring in dict.fromkeys(self.configs[run].scoring for run in runs):
            alike = [run for run in runs if self.configs[run].scoring == scoring]
            decoder = Decoder(self.path.select(alike), self.backend)
            batches = [
                (rows, found.labels.cpu().chunk(len(alike)), scores.cpu().chunk(len(alike)))
                for rows, found, scores in list(decoder.search(data, k, scoring))
            ]
            for i, run in enumerate(alike):
                own = [(rows, Prediction(labels[i]), scores[i]) for rows, labels, scores in batches]
                with suppress(NonFiniteScores):
                    evaluations[run] = decoder.measure(data, own, k, scoring)
        return evaluations


def stack_backend(config: Config, on_gpu: bool, threads: int = 1) -> Backend:
    """On a GPU a stack always has CUDA graphs, or the host could not keep it busy."""
    device = torch.device("cuda" if on_gpu else "cpu")
    return Backend(device, choose_precision(config, device, core=None), on_gpu, threads=threads)


def check_stack(configs: Sequence[Config], dataset: Dataset, backend: Backend) -> None:
    """Raise unless each run's weights move in the stack, and its graphs, as they do alone.

    The check is made in float64. In float32, rounding would often change some run's beam.
    """
    unseeded = (config.model_copy(update={"seed": 0}) for config in configs)
    if (key := (backend, dataset.fingerprint, *unseeded)) in _trusted:
        return
    exact, rates = replace(backend, dtype=torch.float64), np.linspace(0.01, 0.02, len(configs))
    weights = (stack := Stack(configs, dataset, exact)).path.weights
    views = weights.layout.views(weights.rows).values()
    moved = movement(stack, rates, lambda: torch.cat([view.flatten(1) for view in views], dim=1))
    for config, rate, found in zip(configs, rates.tolist(), moved, strict=True):
        alone = Trainer(config, dataset, replace(exact, cuda_graphs=False))
        compare(found, movement_of(alone, rate), TOLERANCE)
    _trusted.add(key)
