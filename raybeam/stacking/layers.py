"""Layers that apply each run's own weights to its part of a batch, in one launch for all runs.

The runs lie along the batch: the first `batch / runs` rows are the first run's, and so on. After
Wang et al., "Horizontally Fused Training Array" (MLSys 2021).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

ALIGNMENT = 64
"""Each weight starts at a multiple of this many numbers, as cuBLAS's quickest kernels require."""


@dataclass(frozen=True)
class Layout:
    """Where each of a model's trained weights lies in one flat row of numbers."""

    places: dict[str, tuple[int, torch.Size]]  # the start and the shape, by the weight's name
    size: int

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        places, size = {}, 0
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                places[name] = size, parameter.shape
                size += -(-parameter.numel() // ALIGNMENT) * ALIGNMENT
        return cls(places, size)

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """[..., size] to each weight by name, [..., *its shape]."""
        return {
            name: rows[..., start : start + prod(shape)].view(*rows.shape[:-1], *shape)
            for name, (start, shape) in self.places.items()
        }

    def pack(self, tensors: Mapping[str, Tensor], row: Tensor) -> None:
        for name, view in self.views(row).items():
            view.copy_(tensors[name].detach())

    def unpack(self, row: Tensor) -> dict[str, Tensor]:
        """Copy to the CPU. Each tensor gets its own storage, since that is what torch saves."""
        return {name: view.clone() for name, view in self.views(row.cpu()).items()}


@dataclass(frozen=True)
class StackedWeights:
    """The weights of several runs of one model. Autograd follows none of them."""

    layout: Layout
    rows: Tensor  # [runs, layout.size]
    fixed: dict[str, Tensor]  # the weights that are not trained, and so the same in every run

    @classmethod
    def repeat(cls, model: nn.Module, runs: int) -> Self:
        layout, weights = Layout.of(model), dict(model.named_parameters())
        row = next(model.parameters()).new_zeros(layout.size)
        layout.pack(weights, row)
        fixed = {name: w.detach() for name, w in weights.items() if not w.requires_grad}
        return cls(layout, row.repeat(runs, 1), fixed)

    def select(self, runs: list[int]) -> Self:
        return replace(self, rows=self.rows[runs])


class _Use(NamedTuple):
    inputs: Tensor  # [runs, rows, ...]
    outputs: GradientEdge  # of [runs, rows, features]


class Layer:
    """Notes its uses during one search, and takes its weights' gradient from them all at once.

    Autograd would make a gradient of the whole weight at every step, and add them up. For a few
    sentences, that moves several times more memory than all else.
    """

    def __init__(self, name: str, weight: Tensor) -> None:
        self.name, self.weight = name, weight
        self.uses: list[_Use] = []

    def add_gradient(self, gradients: dict[str, Tensor], inputs: Tensor, d_outputs: Tensor) -> None:
        raise NotImplementedError

    def _note(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            self.uses.append(_Use(inputs, get_gradient_edge(outputs.requires_grad_())))
        return outputs


class Embedding(Layer):
    def __call__(self, ids: Tensor) -> Tensor:
        """[batch, n] to [batch, n, features]"""
        rows = ids.reshape(len(self.weight), -1)
        vectors = self._note(rows, self.weight.gather(1, self._for_each_feature(rows)))
        return vectors.view(*ids.shape, -1)

    def add_gradient(self, gradients: dict[str, Tensor], inputs: Tensor, d_outputs: Tensor) -> None:
        gradients[self.name].scatter_add_(1, self._for_each_feature(inputs), d_outputs)

    def _for_each_feature(self, rows: Tensor) -> Tensor:
        return rows.unsqueeze(2).expand(-1, -1, self.weight.shape[2])


class Linear(Layer):
    def __init__(self, name: str, weight: Tensor, bias: Tensor | None = None) -> None:
        """`weight` is [runs, outputs, inputs], and `bias` [runs, outputs]."""
        super().__init__(name, weight.mT)
        self.bias = None if bias is None else bias.unsqueeze(1)

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, ..., inputs] to [batch, ..., outputs]"""
        rows = x.reshape(len(self.weight), -1, x.shape[-1])
        y = rows.bmm(self.weight) if self.bias is None else self.bias.baddbmm(rows, self.weight)
        return self._note(rows, y).view(*x.shape[:-1], -1)

    def add_gradient(self, gradients: dict[str, Tensor], inputs: Tensor, d_outputs: Tensor) -> None:
        gradients[self.name].baddbmm_(d_outputs.mT, inputs)
        if self.bias is not None:
            gradients[self.name.replace("weight", "bias")].add_(d_outputs.sum(1))


class LSTM:
    def __init__(self, from_input: Linear, from_h: Linear, fixed_bias: Tensor) -> None:
        self.from_input, self.from_h, self.hidden_dim = from_input, from_h, len(fixed_bias) // 4
        self._biases = fixed_bias, torch.zeros_like(fixed_bias)  # the kernel takes two

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, steps, features] to [batch, steps, hidden_dim]"""
        h = c = x.new_zeros(len(x), self.hidden_dim)
        outputs = []
        for gates in self.from_input(x).unbind(1):
            h, c = self.step(gates, h, c)
            outputs.append(h)
        return torch.stack(outputs, dim=1)

    def step(self, gates: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next h and c, [rows, hidden_dim]. `gates` is `from_input` of the inputs.

        A GPU takes the one kernel of torch's own LSTMCell, which does not exist for a CPU.
        """
        if not c.is_cpu:
            return torch.ops.aten._thnn_fused_lstm_cell(gates, self.from_h(h), c, *self._biases)[:2]
        enter, forget, cell, leave = (gates + self.from_h(h) + self._biases[0]).chunk(4, dim=1)
        c = forget.sigmoid() * c + enter.sigmoid() * cell.tanh()
        return leave.sigmoid() * c.tanh(), c


@torch.no_grad()
def add_gradients(loss: Tensor, layers: list[Layer], gradients: dict[str, Tensor]) -> None:
    """Add the gradient of `loss` to a tensor, [runs, ...], for each of the layers' weights."""
    edges = [use.outputs for layer in layers for use in layer.uses]
    by_use = iter(torch.autograd.grad(loss, edges))
    for layer in layers:
        if layer.uses:  # one-word sentences do not use the label LSTM
            inputs = torch.cat([use.inputs for use in layer.uses], dim=1)
            d_outputs = torch.cat([next(by_use) for _ in layer.uses], dim=1)
            layer.add_gradient(gradients, inputs, d_outputs)
