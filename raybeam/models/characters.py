"""The character encoder: a convolution over a word's spelling, and each filter's maximum.

After Ma and Hovy, "End-to-end Sequence Labeling via Bi-directional LSTM-CNNs-CRF" (ACL 2016).
"""

from math import inf

import numpy as np
import torch
from torch import Tensor, nn

from raybeam.data.batching import Batch
from raybeam.models.base import Sizes
from raybeam.models.features import WordFeatures, distinct_words
from raybeam.models.layers import initialize_as_dynet

PADDING, UNKNOWN, START, END, FIRST_CHARACTER = range(5)
EMBEDDING_DIM, WINDOW = 32, 3
MAX_CHARACTERS = 20  # of a longer word, half of these come from each end


class Characters(WordFeatures):
    initialize = initialize_as_dynet

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        characters = sizes.vocabulary.characters
        self._ids = {character: i for i, character in enumerate(characters, FIRST_CHARACTER)}
        self.embedding = nn.Embedding(FIRST_CHARACTER + len(characters), EMBEDDING_DIM, PADDING)
        self.filters = nn.Linear(WINDOW * EMBEDDING_DIM, self.width(sizes))

    @classmethod
    def width(cls, sizes: Sizes) -> int:
        return sizes.config.char_dim

    @classmethod
    def activation_count(cls, sizes: Sizes) -> int:
        return MAX_CHARACTERS * (WINDOW * EMBEDDING_DIM + 2 * cls.width(sizes))

    def forward(self, batch: Batch) -> Tensor:
        words, places = distinct_words(batch)
        spellings = list(map(self._spell, words))
        ids = np.full((len(words), max(map(len, spellings))), PADDING)
        for row, spelling in zip(ids, spellings, strict=True):
            row[: len(spelling)] = spelling
        windows = torch.from_numpy(ids).unfold(1, WINDOW, 1)
        inside = (windows[:, :, -1] != PADDING).nonzero(as_tuple=True)  # here, so no GPU is awaited
        responses = self.filters(self.embedding(windows[inside].to(places.device)).flatten(1))
        by_word = responses.new_full((*windows.shape[:2], responses.shape[1]), -inf)
        by_word[inside] = responses
        return nn.functional.embedding(places, by_word.max(1).values)

    def _spell(self, word: str) -> list[int]:
        if len(word) > MAX_CHARACTERS:
            word = word[: MAX_CHARACTERS // 2] + word[-MAX_CHARACTERS // 2 :]
        ids = [self._ids.get(character, UNKNOWN) for character in word]
        return [START, *(ids or [UNKNOWN]), END]
