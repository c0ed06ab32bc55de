"""A weight matrix, its three products, and the gradient that it has gathered."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


class Entries(NamedTuple):
    """The entries of a matrix that are not zero."""

    row: Tensor  # [entries]
    column: Tensor  # [entries]
    value: Tensor  # [entries, 1]


class Matrix:
    """Dense products are taken in `dtype`. Their results are always float32."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self._exact = weight.detach()  # [outputs, inputs]
        self._weight = self._exact.to(dtype)
        self._transposed = self._weight.T
        self._rounded = dtype != weight.dtype

    @cached_property
    def gradient(self) -> Tensor:
        return torch.zeros(self._exact.shape)

    def take_gradient(self) -> Tensor:
        """Return the gradient, and start the next one from zero."""
        gradient = self.gradient
        del self.gradient
        return gradient

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, inputs] -> [rows, outputs]"""
        return self._product(x, self._transposed)

    def input_gradient(self, dy: Tensor) -> Tensor:
        """[rows, outputs] -> [rows, inputs]"""
        return self._product(dy, self._weight)

    def add_gradient(self, x: Tensor, dy: Tensor) -> None:
        """For the products of `x`, [rows, inputs], whose gradient is `dy`, [rows, outputs]."""
        if self._rounded:
            self.gradient.add_(self._product(dy.T, x.type_as(self._weight)))
        else:
            self.gradient.addmm_(dy.T, x)

    def backward(self, x: Tensor, dy: Tensor | Entries) -> Tensor:
        """Both of the above."""
        if isinstance(dy, Entries):
            self.gradient.index_add_(0, dy.column, x.index_select(0, dy.row).mul_(dy.value))
            return sum_by(dy.row, self._exact.index_select(0, dy.column).mul_(dy.value), len(x))
        self.add_gradient(x, dy)
        return self.input_gradient(dy)

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        return left.type_as(right).mm(right).float() if self._rounded else left.mm(right)


def sum_by(group: Tensor, values: Tensor, groups: int) -> Tensor:
    """Add up the rows of each group: [rows] and [rows, features] -> [groups, features]."""
    return values.new_zeros(groups, values.shape[1]).index_add_(0, group, values)


def take(matrix: Tensor, rows: Tensor) -> Tensor:
    """Some distinct rows, given in order. If they are all of them, nothing is copied."""
    return matrix if rows.shape[0] == matrix.shape[0] else matrix.index_select(0, rows)
