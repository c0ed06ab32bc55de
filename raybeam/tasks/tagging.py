"""Sequence labelling under Hamming cost."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tagging:
    """A node is a labelled prefix, and its cost is the number of wrong labels in it.

    Neither cost nor legality depends on the labels so far, so this task has no state.
    """

    gold: Tensor  # [batch, steps]
    lengths: Tensor  # [batch]
    labels: int

    @property
    def steps(self) -> int:
        return self.gold.shape[1]

    def start(self) -> None:
        return None

    def legal(self, state: None, step: int) -> None:
        return None

    def costs(self, state: None, step: int) -> Tensor:  # [batch, 1, labels]
        return self._all_wrong.scatter(2, self._gold_by_step[step], 0.0)

    def advance(self, state: None, parent: Tensor, move: Tensor) -> None:
        return None

    @cached_property
    def _all_wrong(self) -> Tensor:  # [batch, 1, labels]
        return torch.ones(len(self.gold), 1, self.labels, device=self.gold.device)

    @cached_property
    def _gold_by_step(self) -> tuple[Tensor, ...]:  # steps × [batch, 1, 1]
        return self.gold[:, :, None, None].unbind(1)
