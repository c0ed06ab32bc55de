"""From the label LSTM's output to each label's score."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raybeam.models.taggers import Factors
from raybeam.models.taped.matrix import Entries, Matrix, take

BLOCK_ROWS = 96
"""Gradients wait until there are this many: enough for a quick product, few enough for a cache."""

SPARSE_BELOW = 0.02
"""The share of labels with a gradient under which it is quicker to visit just those."""


class Block(NamedTuple):
    """Some rows whose scores have a gradient."""

    row: Tensor  # [rows]
    token: Tensor  # [rows]; step * batch + sentence
    h: Tensor  # [rows, hidden]
    y: Tensor  # [rows, features]; the output layer's input, or h if there is no such layer
    d_scores: Tensor  # [rows, labels]


class Readout:
    def __init__(self, factors: Factors, dtype: torch.dtype) -> None:
        context, from_history, output = factors
        self.parameters = context, from_history, *(output.parameters() if output else ())
        self._steps, self._batch, self._features = context.shape
        self._context = context.detach().unsqueeze(2).unbind(0)  # steps × [batch, 1, features]
        self._from_history = Matrix(from_history, dtype)
        self._output = (Matrix(output.weight, dtype), output.bias.detach()) if output else None
        self._recording = torch.is_grad_enabled()
        self._tape: list[tuple[Tensor, Tensor]] = []  # each step's h and y
        self._waiting: list[Block] = []
        self._waiting_rows = 0
        self._done: list[tuple[Tensor, Tensor]] = []  # rows and the gradient of their h
        self._d_context: Tensor | None = None  # [steps * batch, features]
        self._d_bias: Tensor | float = 0.0

    def __call__(self, h: Tensor, step: int) -> Tensor:
        """[batch * width, hidden] -> [batch, width, labels]"""
        y = self._from_history(h)
        scores = y.view(self._batch, -1, self._features).add_(self._context[step])
        if self._output:
            output, bias = self._output
            scores = output(y.relu_()).add_(bias).view(self._batch, -1, bias.shape[0])
        if self._recording:
            self._tape.append((h, y if self._output else h))
        return scores

    def receive(self, step: int, first_row: int, d_scores: Tensor) -> None:
        """Take in the gradient of one step's scores, [batch, width, labels]."""
        width, d_scores = d_scores.shape[1], d_scores.flatten(0, 1)
        slot = torch.linalg.vector_norm(d_scores, dim=1).numpy().nonzero()[0]
        row, token = first_row + slot, step * self._batch + slot // width
        rows = (take(tensor, torch.from_numpy(slot)) for tensor in (*self._tape[step], d_scores))
        self._waiting.append(Block(torch.from_numpy(row), torch.from_numpy(token), *rows))
        self._waiting_rows += len(slot)
        if self._waiting_rows >= BLOCK_ROWS:
            self._work_off()

    def finish(self) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
        """The rows that have a gradient, that of their h, and those of `self.parameters`."""
        if self._waiting:
            self._work_off()
        assert self._d_context is not None
        rows, dh = map(torch.cat, zip(*self._done, strict=True))
        gradients = [
            self._d_context.view(self._steps, self._batch, -1),
            self._from_history.take_gradient(),
        ]
        if self._output:
            gradients += self._output[0].take_gradient(), torch.as_tensor(self._d_bias)
        self._done, self._d_context, self._d_bias = [], None, 0.0
        return rows, dh, gradients

    def _work_off(self) -> None:
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        one = len(waiting) == 1
        row, token, h, y, dy = waiting[0] if one else map(torch.cat, zip(*waiting, strict=True))
        packed = _sparse_if_quicker(dy)
        if self._output:
            self._d_bias += dy.sum(0)
            dy = packed = self._output[0].backward(y, packed).mul_(y.sign())  # y is a relu's
        if self._d_context is None:
            self._d_context = torch.zeros(self._steps * self._batch, self._features)
        self._d_context.index_add_(0, token, dy)
        self._done.append((row, self._from_history.backward(h, packed)))


def _sparse_if_quicker(dy: Tensor) -> Tensor | Entries:
    """Most losses touch a few labels of a row. The first rows tell whether this one does."""
    sample = dy[:4].numpy() != 0
    if sample.sum() >= SPARSE_BELOW * sample.size:
        return dy
    row, column = map(torch.from_numpy, divmod((dy.numpy() != 0).ravel().nonzero()[0], dy.shape[1]))
    return Entries(row, column, dy[row, column].unsqueeze(1))
