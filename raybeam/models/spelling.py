"""The input of `spelling=true`: a word's vector is the sum of its features' embeddings.

So a word that training never saw still has its affixes and its shape. Training drops a feature more
often the rarer it is, which teaches the model to read such words.
"""

from array import array
from collections.abc import Iterable
from itertools import repeat

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from raybeam.data.batching import Batch
from raybeam.data.spelling import features_of
from raybeam.kernels.noise import uniform
from raybeam.models.base import Sizes
from raybeam.models.features import WordFeatures

UNSEEN = 0  # the id of a feature that training did not see, which is always dropped
KEPT = 0.85  # a feature that training sees n times is kept with probability KEPT·n/(n + 1)
SPREAD = 0.1  # of the first weights
WORDS_REMEMBERED = 2**17


class _FeatureIds(dict[str, bytes]):
    """The ids of a word's features, as 32-bit integers, which are quick to join."""

    def __init__(self, features: Iterable[str]) -> None:
        self._ids = {feature: i for i, feature in enumerate(features, 1)}

    def __missing__(self, word: str) -> bytes:
        ids = array("i", map(self._ids.get, features_of(word), repeat(UNSEEN))).tobytes()
        if len(self) < WORDS_REMEMBERED:
            self[word] = ids
        return ids


class Spelling(WordFeatures):
    replaces_words = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        counts = sizes.vocabulary.features
        self._by_word = _FeatureIds(counts)
        self.kept = torch.tensor([KEPT * n / (n + 1) for n in (0, *counts.values())], device="cpu")
        self.embedding = nn.Embedding(len(counts) + 1, sizes.word_dim, sparse=True)

    @classmethod
    def width(cls, sizes: Sizes) -> int:
        return sizes.word_dim

    def initialize(self, generator: torch.Generator) -> None:
        nn.init.normal_(self.embedding.weight, std=SPREAD, generator=generator)

    def ids(self, batch: Batch) -> Tensor:
        """Return each word's features, on the CPU: [batch, steps, features]."""
        assert batch.text is not None
        sentences, steps = batch.words.shape
        size = steps * len(self._by_word[""])
        ids_of = self._by_word.__getitem__
        rows = (b"".join(map(ids_of, words)).ljust(size, b"\0") for words in batch.text)
        ids = torch.frombuffer(bytearray().join(rows), dtype=torch.int32)
        return ids.view(sentences, steps, -1)

    def forward(self, batch: Batch) -> Tensor:
        """Each row is looked up once, so that the gradient has no more rows than it must."""
        ids, device = self.ids(batch).transpose(0, 1), batch.words.device
        rows, bags = (torch.from_numpy(x).to(device) for x in np.unique(ids, return_inverse=True))
        is_kept = self.kept[ids].to(device) > (uniform(batch, ids.shape[2]) if self.training else 0)
        table = self.embedding(rows)  # [rows, word_dim]
        weights = is_kept.flatten(0, 1).to(table.dtype)  # [steps * batch, features]
        sums = embedding_bag(bags.view_as(weights), table, mode="sum", per_sample_weights=weights)
        return sums.unflatten(0, ids.shape[:2])
