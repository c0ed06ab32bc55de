"""A plug-in task: tagging in which one label may be used at most once in a sentence.

raybeam train task=examples/quota_task.py:AtMostOnce task.label=VERB model=simplified epochs=4
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

import raybeam


class AtMostOnce:
    """The state is whether each hypothesis has used the label: [batch, width]."""

    def __init__(self, batch: raybeam.Batch, labels: Sequence[str], *, label: str = "VERB") -> None:
        self.lengths, self.steps = batch.lengths, batch.words.shape[1]
        self.label = labels.index(label)
        self.is_label = torch.arange(len(labels), device=batch.words.device) == self.label
        self.wrong = 1.0 - one_hot(batch.labels.clamp(min=0), len(labels))  # [batch, steps, moves]
        inside = torch.arange(self.steps, device=batch.words.device) < batch.lengths.unsqueeze(1)
        self.is_due = (batch.labels == self.label) & inside  # [batch, steps]

    def start(self) -> Tensor:
        return torch.zeros_like(self.is_due[:, :1])

    def legal(self, used: Tensor, step: int) -> Tensor:
        return ~(used.unsqueeze(2) & self.is_label)

    def costs(self, used: Tensor, step: int) -> Tensor:
        """A move is wrong here, and using the label also forfeits a later word that needs it."""
        forfeit = self.is_due[:, step + 1 :].any(1).view(-1, 1, 1) & self.is_label
        costs = (self.wrong[:, step, None] + forfeit).expand(-1, used.shape[1], -1)
        return costs - costs.where(self.legal(used, step), torch.inf).amin(2, keepdim=True)

    def advance(self, used: Tensor, parent: Tensor, move: Tensor) -> Tensor:
        return raybeam.take_parents(used, parent) | (move == self.label)
