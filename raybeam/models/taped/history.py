"""The label LSTM over a tree of hypotheses."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raybeam.models.taggers import Tagger
from raybeam.models.taped.matrix import Matrix, sum_by


class Rows(NamedTuple):
    """What the backward pass needs to know of some hypotheses."""

    parent: Tensor  # [rows]
    label: Tensor  # [rows]
    gates: Tensor  # [rows, 4 * hidden]; input, forget, cell and output, after their activations
    c: Tensor  # [rows, hidden]
    h: Tensor  # [rows, hidden]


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

        # An empty prefix is its own parent, and its closed gates let no gradient through.
        root, zero = torch.arange(batch), torch.zeros(batch, cell.hidden_size)
        self.latest = Rows(root, torch.zeros_like(root), zero.repeat(1, 4), zero, zero)
        self._tape = [self.latest]
        self.starts = [0, batch]  # step t's hypotheses are rows starts[t] to starts[t + 1]

    def advance(self, parent: Tensor, label: Tensor) -> None:
        """Add a step. Both are [rows], and `parent` counts from the start of the latest step."""
        h, c = self.latest.h, self.latest.c
        gates = self._embed(label)
        if len(self.starts) > 2:  # before that, h is zero
            if len(h) == self.starts[1]:  # one hypothesis a sentence
                gates += self._recurrent(h).index_select(0, parent)
            else:  # siblings share their parent's product, and the childless need none
                distinct, which = parent.unique(return_inverse=True)
                gates += self._recurrent(h.index_select(0, distinct)).index_select(0, which)

        # tanh(x) = 2·sigmoid(2x) − 1, and torch's sigmoid is three times as fast as its tanh.
        i, f, g, o = gates.chunk(4, dim=1)
        g.add_(g)
        gates.sigmoid_()
        g.add_(g).sub_(_ONE)
        c = c.index_select(0, parent).mul_(f).addcmul_(i, g)
        self.latest = Rows(parent + self.starts[-2], label, gates, c, _tanh(c).mul_(o))
        self.starts.append(self.starts[-1] + len(parent))
        if self._recording:
            self._tape.append(self.latest)

    def _embed(self, label: Tensor) -> Tensor:
        if len(label) * self._steps < len(self._embedding):  # too few rows to pay for a table
            return self._input(self._embedding.index_select(0, label)).add_(self._bias)
        if self._table is None:
            self._table = self._input(self._embedding).add_(self._bias)
        return self._table.index_select(0, label)

    def tape(self) -> Rows:
        return Rows(*map(torch.cat, zip(*self._tape, strict=True)))

    def backward(self, tape: Rows, scored: Tensor, d_scored: Tensor) -> Sequence[Tensor]:
        """From the gradient of some rows' h, [rows, hidden], to those of `self.parameters`."""
        needed = self._with_ancestors(scored, tape.parent)
        renumbered = needed.cumsum(0) - 1
        kept = needed.nonzero().squeeze(1)
        parent, label, gates, c, h = (column.index_select(0, kept) for column in tape)
        parent = renumbered[parent]
        starts = torch.searchsorted(kept, torch.tensor(self.starts))
        distinct, which = parent.unique(return_inverse=True)
        distinct_starts = torch.searchsorted(distinct, starts).tolist()

        # All local derivatives at once. The loop then has only to scale them, in place.
        i, f, g, o = gates.chunk(4, dim=1)
        tanh_c = _tanh(c)
        dh_to_dc = torch.addcmul(o, h, tanh_c, value=-1)  # o·(1 − tanh²c)
        d_gates = torch.addcmul(gates, gates, gates, value=-1)  # the sigmoid's
        d_i, d_f, d_g, d_o = d_gates.chunk(4, dim=1)
        d_i.mul_(g)
        d_f.mul_(c.index_select(0, parent))
        torch.addcmul(i, i * g, g, value=-1, out=d_g)
        d_o.mul_(tanh_c)
        d_cell_gates = d_gates.unflatten(1, (4, -1))[:, :3]  # the three that act through c

        dh, dc = sum_by(renumbered[scored], d_scored, len(kept)), torch.zeros_like(c)
        d_recurrent = gates.new_zeros(len(distinct), gates.shape[1])
        steps = zip(pairwise(starts.tolist()[1:]), pairwise(distinct_starts), strict=False)
        for (start, end), (first, last) in reversed(list(steps)):
            rows = slice(start, end)
            dh_here = dh[rows]
            dc_here = torch.addcmul(dc[rows], dh_here, dh_to_dc[rows])
            d_cell_gates[rows].mul_(dc_here.unsqueeze(1))
            d_o[rows].mul_(dh_here)
            dc.index_add_(0, parent[rows], dc_here.mul_(f[rows]))
            d_recurrent.index_add_(0, which[rows], d_gates[rows])
            dh_parents = self._recurrent.input_gradient(d_recurrent[first:last])
            dh.index_add_(0, distinct[first:last], dh_parents)

        labels, which = label.unique(return_inverse=True)
        d_table = sum_by(which, d_gates, len(labels))
        return (
            sum_by(labels, self._input.input_gradient(d_table), len(self._embedding)),
            self._input.weight_gradient(d_table, self._embedding[labels]),
            self._recurrent.weight_gradient(d_recurrent, h.index_select(0, distinct)),
            d_table.sum(0),
        )

    def _with_ancestors(self, rows: Tensor, parent: Tensor) -> Tensor:
        """A mask over all rows. numpy is several times quicker than torch at so little."""
        mask, parents = np.zeros(len(parent), bool), parent.numpy()
        mask[rows.numpy()] = True
        for start, end in reversed(list(pairwise(self.starts))):
            mask[parents[start:end][mask[start:end]]] = True
        return torch.from_numpy(mask)


_ONE = torch.ones(())  # a Python number would be turned into a tensor at every use


def _tanh(x: Tensor) -> Tensor:
    y = (x + x).sigmoid_()
    return y.add_(y).sub_(_ONE)
