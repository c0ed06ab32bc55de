"""The features of `vectors=FILE`: each word's vector from that file, which training leaves alone.

So a word that training never saw has a vector of the same kind as the others.
"""

import numpy as np
import torch
from torch import Tensor

from raybeam.assets import registry
from raybeam.assets.vectors import WordVectors
from raybeam.data.batching import Batch
from raybeam.models.base import Sizes
from raybeam.models.features import WordFeatures, distinct_words

LENGTH = 4
"""Files differ tenfold in scale, so their common words' vectors are scaled to about this length."""

COMMON_WORDS = 10_000  # files list these first


class PretrainedVectors(WordFeatures):
    """The table is no part of the module's state, so that checkpoints stay small."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self._vectors = registry.find(str(sizes.config.vectors), WordVectors)
        common = self._vectors.table[:COMMON_WORDS].astype(np.float64)
        self._scale = LENGTH / (float(np.sqrt(np.square(common).sum(1).mean())) or 1)

    @classmethod
    def width(cls, sizes: Sizes) -> int:
        return registry.find(str(sizes.config.vectors), WordVectors).table.shape[1]

    def forward(self, batch: Batch) -> Tensor:
        words, places = distinct_words(batch)
        vectors = torch.from_numpy(self._scale * self._vectors.look_up(words))
        return vectors.to(places.device)[places]
