"""What a task's moves come to, word by word."""

from typing import Any, NamedTuple

from torch import Tensor

from raybeam.search import Task


class Prediction(NamedTuple):
    """A word counts as correct if its label is, and its head where there are heads."""

    labels: Tensor  # [batch, n, words]
    heads: Tensor | None = None  # [batch, n, words]; counting from 1, and 0 for the root


def prediction_of(task: Task[Any], moves: Tensor) -> Prediction:
    """Unless the task has a method `prediction`, its moves, [batch, n, steps], are the labels."""
    return getattr(task, "prediction", Prediction)(moves)
