"""A weight matrix, its three products, and the gradient that it has gathered."""

from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor

MKL_GRADIENT_ROWS, ONEDNN_GRADIENT_ROWS = 96, 480
"""Rows wait until there are this many: enough for a quick product, few enough for a cache."""

MIN_ONEDNN_ROWS = 16
"""With fewer, a float32 product gains less from oneDNN than the call costs."""


class Entries(NamedTuple):
    """The entries of a matrix that are not zero."""

    row: Tensor  # [entries]
    column: Tensor  # [entries]
    value: Tensor  # [entries, 1]


class Matrix:
    """Dense products are taken in `dtype`. Their results are always float32."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self._exact = weight.detach()  # [outputs, inputs]
        self._weight = self._exact.to(dtype).contiguous()  # oneDNN crawls through a slice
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
        onednn = self._takes_onednn(self._waiting_rows, MKL_GRADIENT_ROWS)
        if self._waiting_rows >= (ONEDNN_GRADIENT_ROWS if onednn else MKL_GRADIENT_ROWS):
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

    def _takes_onednn(self, rows: int, min_rows: int) -> bool:
        """Always in bfloat16; in float32, where it is quicker and the product is large enough."""
        return self._rounded or (rows >= min_rows and onednn_for_float32())

    def _work_off(self) -> None:
        xs, dys = zip(*self._waiting, strict=True)
        if self._takes_onednn(self._waiting_rows, MKL_GRADIENT_ROWS):
            x, dy = _padded(xs, self._waiting_rows), _padded(dys, self._waiting_rows)
            self._gradient.add_(quickest_mm(dy.T, x))
        else:
            self._gradient.addmm_(joined(dys).T, joined(xs))
        self._waiting, self._waiting_rows = [], 0

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        rows = left.shape[0]
        if not self._takes_onednn(rows, MIN_ONEDNN_ROWS):
            return left.mm(right)
        product = quickest_mm(_padded((left.to(self._dtype),), rows), right)
        return (product if product.shape[0] == rows else product[:rows]).float()


@cache
def onednn_for_float32() -> bool:
    """torch gives float32 products to MKL, which runs at half speed on AMD's AVX-512 processors.

    This is not decided by timing, so that one processor always gives the same numbers.
    """
    cpu = torch.cpu.get_capabilities()
    amd_avx512 = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)
    return amd_avx512 and torch.backends.mkldnn.is_available()


def quickest_mm(left: Tensor, right: Tensor) -> Tensor:
    """For bfloat16, torch chooses oneDNN by itself."""
    if left.dtype == torch.float32 and onednn_for_float32():
        return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
    return left.mm(right)


def _padded(blocks: tuple[Tensor, ...], rows: int) -> Tensor:
    """The blocks' rows, and zeros up to one of four sizes an octave.

    oneDNN compiles a kernel for every shape that it meets, and keeps up to a gigabyte.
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
