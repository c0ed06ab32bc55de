"""Scorers for arc-hybrid parsing.

After Kiperwasser and Goldberg, "Simple and Accurate Dependency Parsing Using Bidirectional LSTM
Feature Representations" (TACL 2016).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.models.base import Sizes
from raybeam.models.inputs import Embedder, input_dim
from raybeam.models.layers import BiLSTM
from raybeam.tasks.parsing import NONE, StackAndBuffer

FEATURES = 4  # s0, s1, s2 and b0


class ParserState(NamedTuple):
    vectors: Tensor  # [batch * (words + 2), features]; each sentence's NONE, words and root
    first: Tensor  # [batch, 1, 1]; where a sentence's word 0 is among them
    stack_and_buffer: StackAndBuffer


class SimplifiedParser(Embedder, fast_path=True):
    """A hidden layer over the stack's top three words and the buffer's first.

    It sees no others, except that each of them brings the `lookahead` words after it.
    """

    def __init__(self, sizes: Sizes, word_features: int | None = None) -> None:
        super().__init__(sizes)
        features = max(sizes.hidden_dim // 2, 1)
        self.shift = sizes.moves - 1
        self.narrow = nn.Linear(word_features or input_dim(sizes), features)
        self.none_and_root = nn.Embedding(2, features)
        self.hidden = nn.Linear(FEATURES * features, sizes.hidden_dim)
        self.output = nn.Linear(sizes.hidden_dim, sizes.moves)

    @classmethod
    def decoding_count(cls, config: Config, sizes: Sizes) -> int:
        """The compiled core keeps every hypothesis's links and the top of its stack."""
        return 16

    def read(self, batch: Batch) -> Tensor:
        """[words, batch, word_features]"""
        return self.embed(batch)

    def start(self, batch: Batch) -> ParserState:
        sentences, words = batch.words.shape
        vectors = nn.functional.pad(self.narrow(self.read(batch)).transpose(0, 1), (0, 0, 1, 1))
        place = torch.arange(NONE, words + 1, device=vectors.device).view(1, -1, 1)
        none, root = self.none_and_root.weight
        vectors = vectors.where(place < batch.lengths.view(-1, 1, 1), root)
        vectors = vectors.where(place != NONE, none)
        first = torch.arange(sentences, device=vectors.device).view(-1, 1, 1) * (words + 2) - NONE
        return ParserState(vectors.flatten(0, 1), first, StackAndBuffer.first(batch))

    def score(self, state: ParserState, step: int) -> Tensor:
        stack, b0 = state.stack_and_buffer.stack, state.stack_and_buffer.b0
        seen = state.first + torch.cat([stack[:, :, : FEATURES - 1], b0.unsqueeze(2)], dim=2)
        features = state.vectors.index_select(0, seen.flatten()).view(*b0.shape, -1)
        return self.output(self.hidden(features).relu())

    def advance(self, state: ParserState, parent: Tensor, move: Tensor) -> ParserState:
        return state._replace(
            stack_and_buffer=state.stack_and_buffer.advance(parent, move == self.shift)
        )


class MainParser(SimplifiedParser, fast_path=True):
    """The same hidden layer, over the outputs of a BiLSTM that has read the whole sentence."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, word_features=2 * sizes.hidden_dim)
        self.encoder = BiLSTM(input_dim(sizes), sizes.hidden_dim)

    def read(self, batch: Batch) -> Tensor:
        return self.encoder(super().read(batch), batch.lengths)
