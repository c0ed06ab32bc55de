"""From the label LSTM's output to each label's score."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raybeam.models.taggers import Factors
from raybeam.models.taped.matrix import Matrix, sum_by

SPARSE_BELOW = 0.05
"""The share of labels with a gradient under which sparse products are quicker."""


class Readout:
    def __init__(self, factors: Factors, dtype: torch.dtype) -> None:
        context, from_history, output = factors
        self.parameters = context, from_history, *(output.parameters() if output else ())
        self._context = context.detach().unsqueeze(2)  # [steps, batch, 1, features]
        self._from_history = Matrix(from_history.contiguous(), dtype)
        self._output = output and (Matrix(output.weight, dtype), output.bias.detach())
        self._recording = torch.is_grad_enabled()
        self._tape: list[Tensor] = []  # the output layer's inputs, steps × [rows, features]

    def __call__(self, h: Tensor, step: int) -> Tensor:
        """[batch * width, hidden] -> [batch, width, labels]"""
        _, batch, _, features = self._context.shape
        y = self._from_history(h).view(batch, -1, features).add_(self._context[step])
        if not self._output:
            return y
        output, bias = self._output
        y = y.relu_().view(-1, features)
        if self._recording:
            self._tape.append(y)
        return output(y).add_(bias).view(batch, -1, len(bias))

    def backward(
        self,
        rows: Tensor,  # [rows]
        token: Tensor,  # [rows]; step * batch + sentence
        h: Tensor,  # [rows, hidden]
        dy: Tensor,  # [rows, labels]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the gradients of `h` and of `self.parameters`."""
        d_output: tuple[Tensor, ...] = ()
        packed = _sparse_if_quicker(dy)
        if self._output:
            output, y = self._output[0], torch.cat(self._tape).index_select(0, rows)
            d_output = output.weight_gradient(packed, y), dy.sum(0)
            dy = packed = output.input_gradient(packed).mul_(y.sign())  # y ≥ 0: relu's derivative
        steps, batch, _, _ = self._context.shape
        d_context = sum_by(token, dy, steps * batch).view(steps, batch, -1)
        d_from_history = self._from_history.weight_gradient(packed, h)
        return self._from_history.input_gradient(packed), (d_context, d_from_history, *d_output)


def _sparse_if_quicker(dy: Tensor) -> Tensor:
    """Most losses touch a few labels of a row. The first rows tell whether this one does."""
    sample = dy[:8]
    return dy.to_sparse() if sample.count_nonzero() < SPARSE_BELOW * sample.numel() else dy
