"""What a word's input vector can hold besides the embeddings of the word and its POS tag."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from raybeam.data.batching import Batch
from raybeam.models.base import Sizes


class WordFeatures(nn.Module):
    """Numbers for each word, computed from `batch.text`. It is built as `Kind(sizes)`."""

    replaces_words: ClassVar[bool] = False  # whether the word embeddings then have width 0

    @classmethod
    def width(cls, sizes: Sizes) -> int:
        raise NotImplementedError

    @classmethod
    def activation_count(cls, sizes: Sizes) -> int:
        """Estimate how many numbers one word keeps for the backward pass."""
        return cls.width(sizes)

    def initialize(self, generator: torch.Generator) -> None:
        """Set the first weights. By default they stay as the constructor made or loaded them."""

    def forward(self, batch: Batch) -> Tensor:
        """Return [steps, batch, width], with any finite numbers past a sentence's end."""
        raise NotImplementedError


def distinct_words(batch: Batch) -> tuple[list[str], Tensor]:
    """Return the batch's distinct words, and which of them is at each place: [steps, batch]."""
    assert batch.text is not None
    places: dict[str, int] = {}
    steps = batch.words.shape[1]
    rows = [
        [places.setdefault(word, len(places)) for word in words] + [0] * (steps - len(words))
        for words in batch.text
    ]
    return list(places), torch.tensor(rows, device=batch.words.device).T
