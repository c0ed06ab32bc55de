"""From the label LSTM's output to each label's score."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raybeam.models.taggers import Factors
from raybeam.models.taped.matrix import Entries, Matrix, joined, take

BLOCK_ROWS = 96
"""Steps with fewer rows than this are worked off together."""

SPARSE_BELOW = 0.02
"""The share of labels with a gradient under which it is quicker to visit just those."""


class Block(NamedTuple):
    """Some rows whose scores have a gradient."""

    row: Tensor  # [rows]
    token: Tensor  # [rows]; step * batch + sentence
    h: Tensor  # [rows, hidden]
    inner: Tensor  # [rows, features]; relu(y), or just h again where there is no output layer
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
        self._tape: list[tuple[Tensor, Tensor]] = []  # each step's h and inner
        self._waiting: list[Block] = []
        self._waiting_rows = 0
        self._done: list[tuple[Tensor, Tensor]] = []  # rows and the gradient of their h
        self._d_context: Tensor | None = None  # [steps * batch, features]
        self._d_bias: Tensor | float = 0.0

    def __call__(self, h: Tensor, step: int) -> Tensor:
        """[batch * width, hidden] -> [batch, width, labels]"""
        y = self._from_history(h).view(self._batch, -1, self._features).add_(self._context[step])
        if not self._output:
            self._note(h, h)
            return y
        output, bias = self._output
        inner = y.relu_().view(-1, self._features)
        self._note(h, inner)
        return output(inner).add_(bias).view(self._batch, -1, bias.shape[0])

    def _note(self, h: Tensor, inner: Tensor) -> None:
        if self._recording:
            self._tape.append((h, inner))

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
        block = Block(*map(joined, zip(*waiting, strict=True)))
        d_scores = _sparse_if_quicker(block.d_scores)
        if self._output:
            self._d_bias += block.d_scores.sum(0)
            relu_slope = block.inner.sign()
            dy = self._output[0].backward(block.inner, d_scores).mul_(relu_slope)
            dh = self._from_history.backward(block.h, dy)
        else:
            dy, dh = block.d_scores, self._from_history.backward(block.h, d_scores)
        if self._d_context is None:
            self._d_context = torch.zeros(self._steps * self._batch, self._features)
        self._d_context.index_add_(0, block.token, dy)
        self._done.append((block.row, dh))


def _sparse_if_quicker(dy: Tensor) -> Tensor | Entries:
    """Most losses touch a few labels of a row. The first rows tell whether this one does."""
    sample = dy[:4].numpy() != 0
    if sample.sum() >= SPARSE_BELOW * sample.size:
        return dy
    row, column = map(torch.from_numpy, divmod((dy.numpy() != 0).ravel().nonzero()[0], dy.shape[1]))
    return Entries(row, column, dy[row, column].unsqueeze(1))
