"""The input of `spelling=true`: a word's vector is the sum of its features' embeddings.

So a word that training never saw still has its affixes and its shape. Training drops a feature more
often the rarer it is, which teaches the model to read such words.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from raybeam.data.batching import Batch
from raybeam.data.spelling import features_of
from raybeam.models.base import Sizes
from raybeam.models.features import WordFeatures, distinct_words

UNSEEN = 0  # the id of a feature that training did not see, which is always dropped
KEPT = 0.85  # a feature that training sees n times is kept with probability KEPT·n/(n + 1)
SPREAD = 0.1  # of the first weights
WORDS_REMEMBERED = 2**17


class Spelling(WordFeatures):
    replaces_words = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        counts = sizes.vocabulary.features
        self._ids = {feature: i for i, feature in enumerate(counts, 1)}
        self._ids_by_word: dict[str, list[int]] = {}
        self._kept = np.array([KEPT * n / (n + 1) for n in (0, *counts.values())], np.float32)
        self.embedding = nn.Embedding(len(counts) + 1, sizes.word_dim, sparse=True)

    @classmethod
    def width(cls, sizes: Sizes) -> int:
        return sizes.word_dim

    def initialize(self, generator: torch.Generator) -> None:
        nn.init.normal_(self.embedding.weight, std=SPREAD, generator=generator)

    def forward(self, batch: Batch) -> Tensor:
        """Each row is looked up once, so that the gradient has no more rows than it must."""
        words, places = distinct_words(batch)
        ids = np.array(list(map(self._ids_of, words)))  # [words, features]
        used, among_used = np.unique(ids, return_inverse=True)
        rows, bags, kept = (
            torch.from_numpy(array).to(places.device)
            for array in (used, among_used.reshape(ids.shape), self._kept[ids])
        )
        bags, kept = bags[places.flatten()], kept[places.flatten()]  # [steps * batch, features]
        is_kept = kept > (torch.rand_like(kept) if self.training else 0)
        table = self.embedding(rows)  # [used, word_dim]
        sums = embedding_bag(bags, table, mode="sum", per_sample_weights=is_kept.to(table.dtype))
        return sums.unflatten(0, places.shape)

    def _ids_of(self, word: str) -> list[int]:
        if not (ids := self._ids_by_word.get(word)):
            ids = [self._ids.get(feature, UNSEEN) for feature in features_of(word)]
            if len(self._ids_by_word) < WORDS_REMEMBERED:
                self._ids_by_word[word] = ids
        return ids
