"""Comparing a few steps of a stack or of CUDA graphs with the plain path, on the same device."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from raybeam.assets.plugins.files import describe
from raybeam.config.keys import Config
from raybeam.data.encoding import Dataset
from raybeam.runtime.backend import Backend
from raybeam.runtime.graphs import without_capture
from raybeam.runtime.self_check import GPU_TOLERANCE
from raybeam.training.trainer import Trainer

STACK_TOLERANCE = 1e-6
WORDS = 6  # the length of sentence that is preferred

_trusted: set[Hashable] = set()


class Mismatch(RuntimeError):
    pass


def check_stack(configs: Sequence[Config], dataset: Dataset, backend: Backend) -> None:
    """Raise unless each run's weights move in the stack, and its graphs, as they do alone.

    The check is made in float64. In float32, rounding would often change some run's beam.
    """
    unseeded = (config.model_copy(update={"seed": 0}) for config in configs)
    if (key := (backend, dataset.fingerprint, *unseeded)) in _trusted:
        return
    exact, rates = replace(backend, dtype=torch.float64), np.linspace(0.01, 0.02, len(configs))
    plain = replace(exact, stacked=False, cuda_graphs=False)
    stacked = _movements(Trainer(configs, dataset, exact), rates.tolist())
    for config, rate, found in zip(configs, rates.tolist(), stacked, strict=True):
        (expected,) = _movements(Trainer(config, dataset, plain), [rate])
        _compare(found, expected, STACK_TOLERANCE)
    _trusted.add(key)


def with_checked_graphs(config: Config, dataset: Dataset, backend: Backend) -> Backend:
    """Return the backend, but with a notice instead of its CUDA graphs if they fail.

    The plain path gets the same padded batches here, so that it draws the same random numbers.
    """
    if not backend.cuda_graphs:
        return backend
    try:
        plain = Trainer(config, dataset, backend)
        plain.replay_with(without_capture)
        (expected,) = _movements(plain, [config.lr])
        del plain
        (found,) = _movements(Trainer(config, dataset, backend), [config.lr])
        _compare(found, expected, GPU_TOLERANCE)
    except Exception as error:
        notice = f"CUDA graphs failed their check, so the plain path is taken: {cause_of(error)}"
        return replace(backend, cuda_graphs=False, notice=notice)
    return backend


def cause_of(error: BaseException) -> str:
    """CUDA's errors go on with lines of general advice."""
    return describe(error).splitlines()[0]


def _movements(trainer: Trainer, rates: list[float]) -> list[Tensor]:
    """Return how each run's weights move in four updates. The last has the shape of the first."""

    def weights(run: int) -> Tensor:
        trained = (p.detach() for p in trainer.model_of(run).parameters() if p.requires_grad)
        return parameters_to_vector(trained).cpu()

    lengths, size = trainer.splits["train"].lengths, min(trainer.config.batch_size, 2)
    batches = np.resize(np.abs(lengths - WORDS).argsort(kind="stable")[: 3 * size], (3, size))
    first = weights(0)
    for step, sentences in enumerate([*batches, batches[0]]):
        torch.manual_seed(step)
        trainer.update(sentences, rates)
    return [weights(run) - first for run in range(len(rates))]


def _compare(found: Tensor, expected: Tensor, tolerance: float) -> None:
    if not (error := (found - expected).norm()) <= tolerance * expected.norm():
        share = float(error / expected.norm())
        raise Mismatch(f"four updates differ from the plain path's by {100 * share:.2g}%.")
