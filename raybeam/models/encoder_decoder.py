"""An attentional encoder-decoder, the model of `task=seq2seq`.

The decoder is that of Luong, Pham and Manning, "Effective Approaches to Attention-based Neural
Machine Translation" (EMNLP 2015), with input feeding. Its attention also sees where it last looked,
as in Chorowski et al., "Attention-Based Models for Speech Recognition" (NeurIPS 2015).
"""

from math import inf
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.models.base import Sizes
from raybeam.models.inputs import Embedder, input_dim
from raybeam.models.layers import BiLSTM
from raybeam.search.beam import take_parents

MAX_JUMP = 4  # all longer jumps of the attention, in one direction, share a weight
JUMP_SCALE = 4.0  # lets those few weights learn faster than the others


class Memory(NamedTuple):
    """What all hypotheses of an example share. A source's places are its symbols and its end."""

    keys: Tensor  # [batch, dim, places]
    values: Tensor  # [batch, places, dim]
    padding: Tensor  # [batch, 1, places]; 0, or -inf past the end
    jumps: Tensor  # [places, places]; how much having looked at one place draws to another
    kept: Tensor  # [batch, 1, dim]; the dropout mask of the attentional vector


class DecoderState(NamedTuple):
    memory: Memory
    carried: Tensor  # [batch, width, 3 * dim + places]; h, c, the attentional vector, the attention
    attentional: Tensor  # [batch, width, dim]


class EncoderDecoder(Embedder):
    """Stacked BiLSTMs read the source, and an LSTM writes. Each has half of `hidden_dim` units.

    The encoder is the larger part, since its cost does not grow with the beam. With `normalize`,
    the outputs are log-probabilities, so that ended and live hypotheses are comparable even in a
    model that was trained without a beam. An example keeps its dropout masks over all places, steps
    and hypotheses, so that the hypotheses of a beam are ranked by one and the same model.
    """

    def __init__(
        self,
        sizes: Sizes,
        *,
        layers: Annotated[int, Field(ge=1, le=64)] = 2,
        normalize: bool = True,
    ) -> None:
        super().__init__(sizes)
        inputs, dim = input_dim(sizes), _dim(sizes)
        self.dim, self.normalize = dim, normalize
        self.source_end = nn.Parameter(torch.randn(inputs))
        self.encoder = nn.ModuleList(BiLSTM(2 * dim if n else inputs, dim) for n in range(layers))
        self.keys_and_values = nn.Linear(2 * dim, 2 * dim)
        self.jump = nn.Parameter(torch.zeros(2 * MAX_JUMP + 1))
        self.label = nn.Embedding(sizes.moves, sizes.label_dim)
        self.decoder = nn.LSTMCell(sizes.label_dim + dim, dim)
        self.combine = nn.Linear(dim, dim)
        self.output = nn.Linear(dim, sizes.moves)
        self.dropout = nn.Dropout(sizes.config.dropout)

    @classmethod
    def activation_count(cls, config: Config, sizes: Sizes, longest: int) -> int:
        return 3 * sizes.moves + sizes.label_dim + 16 * _dim(sizes) + 3 * longest

    @classmethod
    def input_count(cls, config: Config, sizes: Sizes) -> int:
        return super().input_count(config, sizes) + 32 * _dim(sizes) * config.option("model.layers")

    @torch.no_grad()
    def initialize(self, generator: torch.Generator) -> None:
        """Keep torch's first weights. The attention begins with a liking for the next place."""
        for features in self.features.values():
            features.initialize(generator)  # type: ignore[operator]
        self.jump[MAX_JUMP : MAX_JUMP + 3] = torch.tensor([0.5, 1.0, 0.5])

    def start(self, batch: Batch) -> DecoderState:
        memory = self._read(batch)
        examples, _, places = memory.padding.shape
        carried = memory.padding.new_zeros(examples, 1, 3 * self.dim + places)
        carried[:, :, 3 * self.dim] = 1  # as if it had looked at the first place
        # The end move, which is the last, also stands for the start.
        return self._step(
            memory, carried, batch.words.new_full((examples, 1), self.sizes.moves - 1)
        )

    def score(self, state: DecoderState, step: int) -> Tensor:
        outputs = self.output(state.attentional).float()
        return outputs.log_softmax(2) if self.normalize else outputs

    def advance(self, state: DecoderState, parent: Tensor, move: Tensor) -> DecoderState:
        return self._step(state.memory, take_parents(state.carried, parent), move)

    def _read(self, batch: Batch) -> Memory:
        x = nn.functional.pad(self.embed(batch), (0, 0, 0, 0, 0, 1))  # [places, batch, inputs]
        place = torch.arange(len(x), device=x.device)
        x = x.where((place.unsqueeze(1) < batch.lengths).unsqueeze(2), self.source_end)
        for n, layer in enumerate(self.encoder):
            read = layer(x, batch.lengths + 1)
            x = (x + read if n else read) * self.dropout(torch.ones_like(read[0]))
        keys, values = self.keys_and_values(x.transpose(0, 1)).chunk(2, dim=2)
        past_the_end = place > batch.lengths.view(-1, 1, 1)
        jump = (place - place.unsqueeze(1)).clamp(-MAX_JUMP, MAX_JUMP) + MAX_JUMP
        return Memory(
            (keys.mT * self.dim**-0.5).contiguous(),
            values.contiguous(),
            torch.where(past_the_end, -inf, 0.0),
            JUMP_SCALE * self.jump[jump],
            self.dropout(torch.ones_like(values[:, :1])),
        )

    def _step(self, memory: Memory, carried: Tensor, move: Tensor) -> DecoderState:
        """Read each hypothesis's last move, [batch, k]. One product serves a whole beam."""
        sizes = [self.dim, self.dim, self.dim, len(memory.jumps)]
        h, c, attentional, attention = carried.flatten(0, 1).split(sizes, dim=1)
        h, c = self.decoder(torch.cat([self.label(move.flatten()), attentional], dim=1), (h, c))
        h, c, drawn = (x.unflatten(0, move.shape) for x in (h, c, attention @ memory.jumps))
        attention = _add_product(drawn + memory.padding, h, memory.keys).softmax(2)
        attentional = _add_product(self.combine(h), attention, memory.values).tanh() * memory.kept
        return DecoderState(memory, torch.cat([h, c, attentional, attention], dim=2), attentional)


def _add_product(total: Tensor, rows: Tensor, matrix: Tensor) -> Tensor:
    """[batch, width, m] + [batch, width, n] @ [batch, n, m]

    With a size of 1, the backward pass of `baddbmm` has a `bmm` that is an outer product. On a GPU,
    torch 2.13 compiles that with Triton, which fails on a machine without a C compiler.
    """
    if rows.requires_grad and 1 in (rows.shape[1], matrix.shape[2]):
        return total + (rows.unsqueeze(3) * matrix.unsqueeze(1)).sum(2)
    return torch.baddbmm(total, rows, matrix)


def _dim(sizes: Sizes) -> int:
    return max(sizes.hidden_dim // 2, 1)
