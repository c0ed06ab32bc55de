"""The two taggers as scorers of a stack: several runs' weights, with the runs along the batch."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.models.base import Sizes, model_class
from raybeam.models.taggers import Main, Simplified, TaggerState
from raybeam.stacking.layers import LSTM, Embedding, Layer, Linear, StackedWeights


class StackedTagger(ABC):
    """Computes what `Tagger` does. Build one for each search, since its layers note their uses."""

    def __init__(self, weights: StackedWeights) -> None:
        self._weights, self._fixed = weights.layout.views(weights.rows), weights.fixed
        self.layers: list[Layer] = []
        self.word, self.pos, self.label = map(self._embedding, ("word", "pos", "label"))
        self.history = self._lstm("history")

    @classmethod
    def activation_count(cls, sizes: Sizes, beam_size: int) -> int:
        """Estimate the most numbers that training holds for one word of one run.

        Each layer's inputs, and the gradient of its outputs, are held twice at the end.
        """
        inputs = sizes.word_dim + sizes.pos_dim + sizes.label_dim
        return beam_size * (3 * sizes.moves + 20 * sizes.hidden_dim + 4 * inputs)

    @abstractmethod
    def read(self, batch: Batch) -> Tensor:
        """What all of a sentence's hypotheses share: [batch, steps, features]."""

    @abstractmethod
    def score(self, state: TaggerState, step: int) -> Tensor: ...

    def embed(self, batch: Batch) -> Tensor:
        """x: [batch, steps, word_dim + pos_dim]"""
        words = self.word(batch.words)
        return torch.cat([words, self.pos(batch.postags)], 2) if self.pos.weight.numel() else words

    def start(self, batch: Batch) -> TaggerState:
        context = self.read(batch)
        zero = context.new_zeros(len(context), 1, self.history.hidden_dim)
        return TaggerState(context.unsqueeze(2).unbind(1), zero, zero)

    def advance(self, state: TaggerState, parent: Tensor, move: Tensor) -> TaggerState:
        slot = parent.unsqueeze(2).expand(-1, -1, state.h.shape[2])  # [batch, k, hidden_dim]
        h, c = state.h.gather(1, slot).flatten(0, 1), state.c.gather(1, slot).flatten(0, 1)
        h, c = self.history.step(self.history.from_input(self.label(move).flatten(0, 1)), h, c)
        return TaggerState(state.context, h.view_as(slot), c.view_as(slot))

    def _embedding(self, module: str) -> Embedding:
        self.layers.append(layer := Embedding(name := f"{module}.weight", self._weights[name]))
        return layer

    def _linear(self, name: str) -> Linear:
        bias = self._weights.get(name.replace("weight", "bias"))
        self.layers.append(layer := Linear(name, self._weights[name], bias))
        return layer

    def _lstm(self, module: str, suffix: str = "") -> LSTM:
        from_input, from_h = (self._linear(f"{module}.weight_{x}{suffix}") for x in ("ih", "hh"))
        return LSTM(from_input, from_h, self._fixed[f"{module}.bias_hh{suffix}"])


class StackedMain(StackedTagger):
    """cuDNN's LSTM takes only one run's weights, so the encoder goes step by step."""

    def __init__(self, weights: StackedWeights) -> None:
        super().__init__(weights)
        self.rightward = self._lstm("encoder.rightward", "_l0")
        self.leftward = self._lstm("encoder.leftward", "_l0")
        self.Wf, self.Wb, self.Wc, self.Wh, self.Wo = (
            self._linear(f"{name}.weight") for name in ("Wf", "Wb", "Wc", "Wh", "Wo")
        )

    @classmethod
    def activation_count(cls, sizes: Sizes, beam_size: int) -> int:
        encoder = 48 * sizes.hidden_dim + 6 * (sizes.word_dim + sizes.pos_dim)
        return super().activation_count(sizes, beam_size) + encoder

    def read(self, batch: Batch) -> Tensor:
        x, lengths = self.embed(batch), batch.lengths.unsqueeze(1)
        step = torch.arange(x.shape[1], device=x.device)
        mirror = torch.where(step < lengths, lengths - 1 - step, step).unsqueeze(2)

        def reverse(sequence: Tensor) -> Tensor:
            return sequence.gather(1, mirror.expand_as(sequence))

        forward, backward = self.rightward(x), reverse(self.leftward(reverse(x)))
        return self.Wc((self.Wf(forward) + self.Wb(backward)).relu())

    def score(self, state: TaggerState, step: int) -> Tensor:
        return self.Wo((state.context[step] + self.Wh(state.h)).relu())


class StackedSimplified(StackedTagger):
    def __init__(self, weights: StackedWeights) -> None:
        super().__init__(weights)
        self.W = self._linear("W.weight")

    def read(self, batch: Batch) -> Tensor:
        return self.embed(batch)

    def score(self, state: TaggerState, step: int) -> Tensor:
        x = state.context[step].expand(-1, state.h.shape[1], -1)
        return self.W(torch.cat([state.h, x], dim=2))


STACKED: dict[type, type[StackedTagger]] = {Main: StackedMain, Simplified: StackedSimplified}
"""By the exact class, since a stack would ignore what a subclass overrides."""


def stacked_class(config: Config) -> type[StackedTagger]:
    return STACKED[model_class(config)]
