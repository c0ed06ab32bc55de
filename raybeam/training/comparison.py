"""Comparing a few updates of a faster path, such as CUDA graphs, with the plain path's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
from raybeam.training.updates import Updater

WORDS = 6  # the length of sentence that is preferred


class Mismatch(RuntimeError):
    pass


def check_graphs(config: Config, dataset: Dataset, backend: Backend) -> None:
    """The plain path gets the same padded batches here, and so draws the same random numbers."""
    plain = Trainer(config, dataset, backend)
    plain.replay_with(without_capture)
    expected = movement_of(plain, config.lr)
    del plain
    compare(movement_of(Trainer(config, dataset, backend), config.lr), expected, GPU_TOLERANCE)


def with_checked_graphs(config: Config, dataset: Dataset, backend: Backend) -> Backend:
    """Return the backend, but with a notice instead of its CUDA graphs if they fail."""
    try:
        if backend.cuda_graphs:
            check_graphs(config, dataset, backend)
    except Exception as error:
        notice = f"CUDA graphs failed their check, so the plain path is taken: {cause_of(error)}"
        return replace(backend, cuda_graphs=False, notice=notice)
    return backend


def cause_of(error: BaseException) -> str:
    """CUDA's errors go on with lines of general advice."""
    return describe(error).splitlines()[0]


def movement_of(trainer: Trainer, lr: float) -> Tensor:
    return movement(trainer, lr, lambda: parameters_to_vector(trainer.parameters).detach())


def movement(updater: Updater, lr: Any, weights: Callable[[], Tensor]) -> Tensor:
    """Return how the weights move in four updates. The last has the shape of the first."""
    lengths, size = updater.splits["train"].lengths, min(updater.config.batch_size, 2)
    batches = np.resize(np.abs(lengths - WORDS).argsort(kind="stable")[: 3 * size], (3, size))
    first = weights().cpu()
    for step, sentences in enumerate([*batches, batches[0]]):
        torch.manual_seed(step)
        updater.update(sentences, lr)
    return weights().cpu() - first


def compare(found: Tensor, expected: Tensor, tolerance: float) -> None:
    if not (error := (found - expected).norm()) <= tolerance * expected.norm():
        share = float(error / expected.norm())
        raise Mismatch(f"four updates differ from the plain path's by {100 * share:.2g}%.")
