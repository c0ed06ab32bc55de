"""A weight matrix, its three products, and the gradient that it has gathered."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

GRADIENT_ROWS = {torch.float32: 96, torch.bfloat16: 480}
"""Rows wait until there are this many: enough for a quick product, few enough for a cache."""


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
        self._dtype, self._rounded = dtype, dtype != weight.dtype
        self._waiting: list[tuple[Tensor, Tensor]] = []  # x and dy
        self._waiting_rows = 0

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, inputs] -> [rows, outputs]"""
        return self._product(x, self._transposed)

    def backward(self, x: Tensor, dy: Tensor | Entries) -> Tensor:
        """From the gradient of `self(x)` to that of `x`, and add to the matrix's own."""
        if isinstance(dy, Entries):
            self._gradient.index_add_(0, dy.column, x.index_select(0, dy.row).mul_(dy.value))
            return sum_by(dy.row, self._exact.index_select(0, dy.column).mul_(dy.value), len(x))
        if self._rounded:
            x, dy = x.to(self._dtype), dy.to(self._dtype)
        self._waiting.append((x, dy))
        self._waiting_rows += x.shape[0]
        if self._waiting_rows >= GRADIENT_ROWS[self._dtype]:
            self._work_off()
        return self._product(dy, self._weight)

    def take_gradient(self) -> Tensor:
        """Return the matrix's gradient, and start the next one from zero."""
        if self._waiting:
            self._work_off()
        gradient = self._gradient
        del self._gradient
        return gradient

    @cached_property
    def _gradient(self) -> Tensor:
        return torch.zeros(self._exact.shape)

    def _work_off(self) -> None:
        xs, dys = zip(*self._waiting, strict=True)
        if self._rounded:
            x, dy = _padded(xs, self._waiting_rows), _padded(dys, self._waiting_rows)
            self._gradient.add_(dy.T.mm(x))
        else:
            self._gradient.addmm_(joined(dys).T, joined(xs))
        self._waiting, self._waiting_rows = [], 0

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        if not self._rounded:
            return left.mm(right)
        rows = left.shape[0]
        product = _padded((left.to(self._dtype),), rows).mm(right)
        return (product if product.shape[0] == rows else product[:rows]).float()


def _padded(blocks: tuple[Tensor, ...], rows: int) -> Tensor:
    """The blocks' rows, and zeros up to one of four sizes an octave.

    oneDNN compiles a bfloat16 kernel for every shape that it meets, and keeps up to a gigabyte.
    """
    missing = -rows % (1 << max(rows.bit_length() - 3, 2))
    if missing:
        blocks += (blocks[0].new_zeros(missing, blocks[0].shape[1]),)
    return joined(blocks)


def joined(blocks: tuple[Tensor, ...]) -> Tensor:
    """The blocks' rows in one matrix. If there is only one block, nothing is copied."""
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)


def sum_by(group: Tensor, values: Tensor, groups: int) -> Tensor:
    """Add up the rows of each group: [rows] and [rows, features] -> [groups, features]."""
    return values.new_zeros(groups, values.shape[1]).index_add_(0, group, values)


def take(matrix: Tensor, rows: Tensor) -> Tensor:
    """Some distinct rows, given in order. If they are all of them, nothing is copied."""
    return matrix if rows.shape[0] == matrix.shape[0] else matrix.index_select(0, rows)
