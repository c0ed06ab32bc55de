"""The two taggers of Negrinho, Gormley and Gordon (Findings of EMNLP 2020)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.models.base import Sizes
from raybeam.models.inputs import Embedder, input_dim
from raybeam.models.layers import BiLSTM


@dataclass(frozen=True)
class TaggerState:
    context: tuple[Tensor, ...]  # steps × [batch, 1, features]; what the sentence contributes
    h: Tensor  # [batch, width, hidden_dim]; the label LSTM's output
    c: Tensor  # [batch, width, hidden_dim]; its cell


class Tagger(Embedder, ABC):
    """A scorer that runs an LSTM over each hypothesis's labels."""

    one_step_per_word = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.label = nn.Embedding(sizes.moves, sizes.label_dim)
        self.history = nn.LSTMCell(sizes.label_dim, sizes.hidden_dim)

    @classmethod
    def decoding_count(cls, config: Config, sizes: Sizes) -> int:
        """The compiled core keeps every hypothesis's h and c."""
        return 2 * sizes.hidden_dim

    @abstractmethod
    def read(self, batch: Batch) -> Tensor:
        """What all of a sentence's hypotheses share: [steps, batch, features]."""

    def start(self, batch: Batch) -> TaggerState:
        context = self.read(batch)
        zero = context.new_zeros(len(batch.lengths), 1, self.sizes.hidden_dim)  # no start symbol
        return TaggerState(context.unsqueeze(2).unbind(0), zero, zero)

    def advance(self, state: TaggerState, parent: Tensor, move: Tensor) -> TaggerState:
        slot = parent.unsqueeze(2).expand(-1, -1, self.sizes.hidden_dim)  # [batch, k, hidden_dim]
        parents = state.h.gather(1, slot).flatten(0, 1), state.c.gather(1, slot).flatten(0, 1)
        h, c = self.history(self.label(move.flatten()), parents)
        return TaggerState(state.context, h.view_as(slot), c.view_as(slot))


class Main(Tagger, fast_path=True):
    """Wo·relu(Wc·u + Wh·h) + b, where u = relu(Wf·forward + Wb·backward) sees the whole sentence.

    After Vaswani, Bisk, Sagae and Musa, "Supertagging with LSTMs" (NAACL 2016).
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        hidden = sizes.hidden_dim
        self.encoder = BiLSTM(input_dim(sizes), hidden)
        self.Wf, self.Wb, self.Wc, self.Wh = (
            nn.Linear(hidden, hidden, bias=False) for _ in range(4)
        )
        self.Wo = nn.Linear(hidden, sizes.moves)

    def read(self, batch: Batch) -> Tensor:
        forward, backward = self.encoder(self.embed(batch), batch.lengths).chunk(2, dim=2)
        return self.Wc((self.Wf(forward) + self.Wb(backward)).relu())

    def score(self, state: TaggerState, step: int) -> Tensor:
        return self.Wo((state.context[step] + self.Wh(state.h)).relu())


class Simplified(Tagger, fast_path=True):
    """W·[h; x] + b: one linear layer, which sees the current word and `lookahead` more."""

    can_stream = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.W = nn.Linear(sizes.hidden_dim + input_dim(sizes), sizes.moves)

    def read(self, batch: Batch) -> Tensor:
        return self.embed(batch)

    def score(self, state: TaggerState, step: int) -> Tensor:
        x = state.context[step].expand(-1, state.h.shape[1], -1)
        return self.W(torch.cat([state.h, x], dim=2))

    def next_word(self, state: TaggerState | None, word: Batch) -> TaggerState:
        first = self.start(word)
        return replace(state or first, context=first.context)
