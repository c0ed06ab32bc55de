"""A weight matrix and its three products."""

import torch
from torch import Tensor


class Matrix:
    """Multiplies in `dtype`, and always returns float32."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self._exact = weight.detach()  # [outputs, inputs]
        self._weight = self._exact.to(dtype)
        self._transposed = self._weight.T

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, inputs] -> [rows, outputs]"""
        return (x.type_as(self._weight) @ self._transposed).float()

    def input_gradient(self, dy: Tensor) -> Tensor:
        """[rows, outputs], perhaps sparse -> [rows, inputs]"""
        if dy.is_sparse:
            return dy @ self._exact
        return (dy.type_as(self._weight) @ self._weight).float()

    def weight_gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        """[rows, outputs], perhaps sparse, and [rows, inputs] -> [outputs, inputs]"""
        if dy.is_sparse:
            return dy.T @ x
        return (dy.type_as(self._weight).T @ x.type_as(self._weight)).float()


def sum_by(group: Tensor, values: Tensor, groups: int) -> Tensor:
    """Add up the rows of each group: [rows] and [rows, features] -> [groups, features]."""
    return values.new_zeros(groups, values.shape[1]).index_add_(0, group, values)
