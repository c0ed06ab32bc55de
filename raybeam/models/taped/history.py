"""The label LSTM over a tree of hypotheses."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raybeam.models.taggers import Tagger
from raybeam.models.taped.ancestry import trace
from raybeam.models.taped.matrix import Matrix, sum_by, take

sigmoid_backward = torch.ops.aten.sigmoid_backward.default  # (dy, y) -> dx
tanh_backward = torch.ops.aten.tanh_backward.default
_ONE = torch.ones(())  # a Python number would be turned into a tensor at every use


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
        tape, gates = self._tape, len(self._bias)
        ancestry = trace(scored, [s.parent for s in tape], [s.label for s in tape], self.starts)
        dh = sum_by(ancestry.scored_place, d_scored, ancestry.places)  # [places, hidden]
        dc = torch.zeros_like(dh)
        d_table = dh.new_zeros(len(ancestry.labels), gates)  # summed over equal labels

        for step, visit in zip(reversed(tape), reversed(ancestry.visits), strict=True):
            here = visit.places
            d_gates, d_parent_c = _cell_backward(step, visit.slot, dh[here], dc[here])
            d_table.index_add_(0, visit.label_index, d_gates)
            dc.index_add_(0, visit.parent_place, d_parent_c)
            parent_h = take(step.h_before, visit.family_slot)
            d_product = sum_by(visit.family, d_gates, parent_h.shape[0])
            dh.index_add_(0, visit.family_place, self._recurrent.backward(parent_h, d_product))

        d_embedding = self._input.backward(self._embedding[ancestry.labels], d_table)
        return (
            sum_by(ancestry.labels, d_embedding, len(self._embedding)),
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
    return torch.cat(d_gates, dim=1), dc * f
