"""A tagger with causal attention over the words and labels so far."""

from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.errors import InputError
from raybeam.models.base import Sizes
from raybeam.models.inputs import Embedder, input_dim
from raybeam.search.beam import take_parents


class TransformerState(NamedTuple):
    words: tuple[Tensor, ...]  # steps × [batch, 1, hidden_dim]
    caches: list[Tensor]  # layers × [batch, width, 2, heads, steps so far, head_dim]: keys, values
    output: Tensor  # [batch, width, hidden_dim]; the last layer's, at the present word


class Transformer(Embedder):
    """Position t reads word t and label t − 1. Like `simplified`, it sees `lookahead` more."""

    precisions = "float32", "tf32"  # autocast covers only `score`, and the work is in `advance`
    one_step_per_word = True

    def __init__(
        self,
        sizes: Sizes,
        *,
        layers: Annotated[int, Field(ge=1, le=64)] = 2,
        heads: Annotated[int, Field(ge=1)] = 4,
    ) -> None:
        super().__init__(sizes)
        hidden = sizes.hidden_dim
        self.label = nn.Embedding(sizes.moves, sizes.label_dim)
        self.from_word = nn.Linear(input_dim(sizes), hidden)
        self.from_label = nn.Linear(sizes.label_dim, hidden, bias=False)
        self.blocks = nn.ModuleList(DecoderLayer(hidden, heads) for _ in range(layers))
        self.Wo = nn.Linear(hidden, sizes.moves)

    @classmethod
    def check_options(cls, config: Config) -> None:
        if config.hidden_dim % (heads := config.option("model.heads")):
            raise InputError(f"model.heads={heads} must divide hidden_dim={config.hidden_dim}.")

    @classmethod
    def activation_count(cls, config: Config, sizes: Sizes, longest: int) -> int:
        """Each step also keeps a copy of the keys and values so far."""
        caches = config.option("model.layers") * sizes.hidden_dim * (longest + 8)
        return super().activation_count(config, sizes, longest) + caches

    def start(self, batch: Batch) -> TransformerState:
        x = self.from_word(self.embed(batch).transpose(0, 1).contiguous())
        words = x.split(1, dim=1)
        return self._extend(words, words[0], [None] * len(self.blocks))  # no start symbol

    def score(self, state: TransformerState, step: int) -> Tensor:
        return self.Wo(normalize(state.output))

    def advance(self, state: TransformerState, parent: Tensor, move: Tensor) -> TransformerState:
        """Each hypothesis takes its parent's keys and values along, and adds one position."""
        x = state.words[state.caches[0].shape[4]] + self.from_label(self.label(move))
        return self._extend(state.words, x, [take_parents(cache, parent) for cache in state.caches])

    def _extend(
        self, words: tuple[Tensor, ...], x: Tensor, caches: list[Tensor | None]
    ) -> TransformerState:
        extended = []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, cache)
            extended.append(cache)
        return TransformerState(words, extended, x)


class DecoderLayer(nn.Module):
    """Attention and a feed-forward layer, each after a normalisation, for one new position.

    Each head discounts earlier positions linearly, so that any length will do: Press, Smith and
    Lewis, "Train Short, Test Long" (ICLR 2022).
    """

    def __init__(self, hidden: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.mix = nn.Linear(hidden, 3 * hidden), nn.Linear(hidden, hidden)
        self.up, self.down = nn.Linear(hidden, 2 * hidden), nn.Linear(2 * hidden, hidden)

    def forward(self, x: Tensor, cache: Tensor | None) -> tuple[Tensor, Tensor]:
        qkv = self.qkv(normalize(x)).unflatten(2, (3, self.heads, 1, -1))
        query, new = qkv[:, :, 0], qkv[:, :, 1:]  # the query is [batch, width, heads, 1, head_dim]
        cache = new if cache is None else torch.cat([cache, new], dim=4)
        keys, values = cache.unbind(2)

        distance = torch.arange(keys.shape[3], device=x.device).flip(0)
        slopes = 0.5 ** torch.linspace(0, 6, self.heads, device=x.device).unsqueeze(1)
        logits = (query * keys).sum(4) / keys.shape[4] ** 0.5 - slopes * distance
        x = x + self.mix((logits.softmax(3).unsqueeze(4) * values).sum(3).flatten(2))
        return x + self.down(self.up(normalize(x)).relu()), cache


def normalize(x: Tensor) -> Tensor:
    return nn.functional.layer_norm(x, x.shape[-1:])
