"""The label LSTM over a tree of hypotheses."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raybeam.data.encoding import Ints
from raybeam.models.taggers import Tagger
from raybeam.models.taped.matrix import Matrix, sum_by, take

sigmoid_backward = torch.ops.aten.sigmoid_backward.default  # (dy, y) -> dx
tanh_backward = torch.ops.aten.tanh_backward.default


class Step(NamedTuple):
    """What the backward pass needs to know of one step's hypotheses."""

    parent: Tensor  # [rows]; counted from the start of the step before
    label: Tensor  # [rows]
    gates: Tensor  # [rows, 4 * hidden]; input, forget, cell and output, after their activations
    parent_c: Tensor  # [rows, hidden]
    tanh_c: Tensor  # [rows, hidden]
    h_before: Tensor  # [rows of the step before, hidden]


class History:
    def __init__(self, model: Tagger, batch: int, steps: int, dtype: torch.dtype) -> None:
        cell = model.history
        self.parameters = model.label.weight, cell.weight_ih, cell.weight_hh, cell.bias_ih
        self._embedding = model.label.weight.detach()
        self._input, self._recurrent = Matrix(cell.weight_ih, dtype), Matrix(cell.weight_hh, dtype)
        self._bias = (cell.bias_ih + cell.bias_hh).detach()
        self._table: Tensor | None = None  # [labels, 4 * hidden]; what each label adds to the gates
        self._steps = steps
        self._recording = torch.is_grad_enabled()
        self._tape: list[Step] = []
        self._sentence = torch.arange(batch).unsqueeze(1)
        self.h = self._c = torch.zeros(batch, cell.hidden_size)  # the latest step's
        self.starts = [0, batch]  # step t's hypotheses are rows starts[t] to starts[t + 1]

    def advance(self, parent: Tensor, label: Tensor) -> None:
        """Add a step. Both are [batch, k], as the search gives them."""
        batch, k = parent.shape
        h, c, width = self.h, self._c, self.h.shape[0] // batch
        parent, label = self._sentence.mul(width).add(parent).flatten(), label.flatten()
        gates = self._embed(label)
        if k == width == 1:
            gates += self._recurrent(h)
        else:  # siblings share their parent's product, and the childless need none
            distinct, which = parent.unique(return_inverse=True)
            gates += self._recurrent(take(h, distinct)).index_select(0, which)
            c = c.index_select(0, parent)

        # tanh(x) = 2·sigmoid(2x) − 1, and torch's sigmoid is three times as fast as its tanh.
        i, f, g, o = gates.chunk(4, dim=1)
        g.add_(g)
        gates.sigmoid_()
        g.add_(g).sub_(_ONE)
        self._c = (f * c).addcmul_(i, g)
        tanh_c = (self._c + self._c).sigmoid_()
        self.h = o * tanh_c.add_(tanh_c).sub_(_ONE)
        self.starts.append(self.starts[-1] + batch * k)
        if self._recording:
            self._tape.append(Step(parent, label, gates, c, tanh_c, h))

    def _embed(self, label: Tensor) -> Tensor:
        if label.shape[0] * self._steps < self._embedding.shape[0]:  # too few to pay for a table
            return self._input(self._embedding.index_select(0, label)).add_(self._bias)
        if self._table is None:
            self._table = self._input(self._embedding).add_(self._bias)
        return self._table.index_select(0, label)

    def backward(self, scored: Tensor, d_scored: Tensor) -> Sequence[Tensor | None]:
        """From the gradient of some rows' h, [rows, hidden], to those of `self.parameters`."""
        if not self._tape:
            return [None] * len(self.parameters)
        tape, starts, batch = self._tape, self.starts, self.starts[1]

        # Which rows take part, worked out in numpy, which is quicker than torch at so little.
        # The first step's rows have no parent or label; zeros keep their places.
        roots = np.zeros(batch, np.int64)
        parent = np.concatenate(
            [roots, *(s.parent.numpy() + starts[t] for t, s in enumerate(tape))]
        )
        label = np.concatenate([roots, *(s.label.numpy() for s in tape)])
        rows = _with_ancestors(scored.numpy(), parent, starts)
        parents, parent_slot = np.unique(parent[rows], return_inverse=True)
        labels, label_slot = np.unique(label[rows], return_inverse=True)
        bounds, parent_bounds = rows.searchsorted(starts[1:]), parents.searchsorted(starts)

        dh = sum_by(scored, d_scored, starts[-1])  # [all rows, hidden]
        dc = torch.zeros_like(dh)
        d_recurrent = dh.new_zeros(len(parents), len(self._bias))
        d_table = dh.new_zeros(len(labels), len(self._bias))
        parent_h = []
        for t, step in reversed(list(enumerate(tape))):
            here, above = slice(*bounds[t : t + 2]), slice(*parent_bounds[t : t + 2])
            row, slot = _tensor(rows[here]), _tensor(rows[here] - starts[t + 1])
            d_gates, d_parent_c = _cell_backward(
                step, slot, dh.index_select(0, row), dc.index_select(0, row)
            )
            dc.index_add_(0, _tensor(parent[rows[here]]), d_parent_c)
            d_table.index_add_(0, _tensor(label_slot[here]), d_gates)
            d_recurrent.index_add_(0, _tensor(parent_slot[here]), d_gates)
            d_parent_h = self._recurrent.input_gradient(d_recurrent[above])
            dh.index_add_(0, _tensor(parents[above]), d_parent_h)
            parent_h.append(take(step.h_before, _tensor(parents[above] - starts[t])))

        self._recurrent.add_gradient(torch.cat(parent_h[::-1]), d_recurrent)
        d_embedding = self._input.backward(self._embedding[labels], d_table)
        return (
            sum_by(_tensor(labels), d_embedding, len(self._embedding)),
            self._input.take_gradient(),
            self._recurrent.take_gradient(),
            d_table.sum(0),
        )


def _cell_backward(step: Step, slot: Tensor, dh: Tensor, dc: Tensor) -> tuple[Tensor, Tensor]:
    """For some of a step's rows, the gradients of the gates' inputs and of the parent's cell."""
    i, f, g, o = take(step.gates, slot).chunk(4, dim=1)
    tanh_c = take(step.tanh_c, slot)
    dc += tanh_backward(dh * o, tanh_c)
    d_gates = [
        sigmoid_backward(dc * g, i),
        sigmoid_backward(dc * take(step.parent_c, slot), f),
        tanh_backward(dc * i, g),
        sigmoid_backward(dh * tanh_c, o),
    ]
    return torch.cat(d_gates, dim=1), dc.mul_(f)


def _with_ancestors(rows: Ints, parent: Ints, starts: Sequence[int]) -> Ints:
    """The rows and their ancestors, in order, without the first step's."""
    needed = np.zeros(len(parent), bool)
    needed[rows] = True
    for start, end in reversed(list(pairwise(starts[1:]))):
        needed[parent[start:end][needed[start:end]]] = True
    needed[: starts[1]] = False
    return np.flatnonzero(needed)


_tensor = torch.from_numpy
_ONE = torch.ones(())  # a Python number would be turned into a tensor at every use
