"""Training and decoding in the compiled core."""

import weakref
from collections.abc import Callable, Iterable
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from raybeam.data.batching import Batch
from raybeam.kernels import library as c
from raybeam.kernels.build import InstructionSet
from raybeam.search.decoding import Outputs, Scoring
from raybeam.search.rollout import Rollout, UpdateRule

_LSTM = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
PARAMETERS = (
    *("word.weight", "pos.weight", "label.weight"),
    *(f"history.{name}" for name in _LSTM),
    *("W.weight", "W.bias"),
    *(f"encoder.{side}.{name}_l0" for side in ("rightward", "leftward") for name in _LSTM),
    *("Wf.weight", "Wb.weight", "Wc.weight", "Wh.weight", "Wo.weight", "Wo.bias"),
)
"""Both taggers' parameters, in the order of `Parameters` in cpp/tagger.h."""

INPUT_LAYER = "word.", "pos.", "features."
"""How the names of the input layer's parameters begin."""

MIN_PACKED_SENTENCES = 4
"""With fewer, the weights stay unpacked, since packing them would take longer than it saves."""

MAX_NORM = 1e9
"""A tagger's score passes through at most three matrices. Below this norm it cannot overflow."""


class InputLayer(NamedTuple):
    """Takes the place of the core's own embeddings of words and POS tags."""

    embed: Callable[[Batch], Tensor]  # x: [steps, batch, features]
    trained_dim: int  # only so many leading features need a gradient


class Core:
    """Works on a tagger's own tensors, one batch at a time.

    A search leaves its gradient inside. `add_gradients` or `descend` must take it from there
    before the next search begins.
    """

    def __init__(
        self,
        model: nn.Module,
        instructions: InstructionSet,
        bfloat16: bool,
        inputs: InputLayer | None = None,
    ) -> None:
        named = dict(model.named_parameters())
        if inputs:
            named = {name: p for name, p in named.items() if not name.startswith(INPUT_LAYER)}
        self._inputs = inputs
        self.x = torch.empty(0)  # the input layer's vectors for the latest batch
        self._parameters = [named.get(name) for name in PARAMETERS]
        self.trained = [p for p in self._parameters if p is not None and p.requires_grad]
        self.labels, self._hidden = len(named["label.weight"]), named["history.weight_hh"].shape[1]
        self._has_encoder = "Wo.weight" in named
        if any(p.requires_grad == ("bias_hh" in name) for name, p in named.items()) or (
            named.keys() - PARAMETERS
        ):
            raise TypeError("The core trains exactly the parameters that the built-in taggers do.")
        self._bfloat16, self._library = bfloat16, c.load(instructions)
        self._tagger = self._library.raybeam_create(self._has_encoder)
        weakref.finalize(self, self._library.raybeam_destroy, self._tagger).atexit = False

    def knows(self, strategy: str, loss: str) -> bool:
        return self._library.raybeam_knows(strategy.encode(), loss.encode())

    def numbers_per_token(self, beam_size: int) -> int:
        """Return roughly how many floats training keeps for each word."""
        shared = 48 * self._hidden if self._has_encoder else 2 * self.labels
        return shared + beam_size * (self.labels + 18 * self._hidden)

    def might_overflow(self) -> bool:
        """Return whether the core's weights, or the latest batch's x, are huge or not finite."""
        read = [tensor for tensor in (*self._parameters, self.x) if tensor is not None]
        return not torch.nn.utils.get_total_norm(read) < MAX_NORM

    def call(self, function: str, *arguments: Any) -> None:
        getattr(self._library, f"raybeam_{function}")(self._tagger, *arguments)

    def start(self, batch: Batch, training: bool) -> c.Batch:
        """Read a batch, with the weights as they are now."""
        x, trained_dim = None, 0
        if self._inputs:
            with torch.set_grad_enabled(training):
                self.x = self._inputs.embed(batch).contiguous()
            x, trained_dim = self.x.flatten(0, 1), self._inputs.trained_dim * self.x.requires_grad
        tensors = batch.words, batch.postags, batch.labels, batch.lengths
        self._ids = [tensor.long().contiguous() for tensor in tensors]  # kept alive for the core
        ids = (tensor.data_ptr() for tensor in self._ids)
        view = c.Batch(*ids, *batch.words.shape, trained_dim, c.Matrix.of(x))
        packed = self._bfloat16 or view.sentences >= MIN_PACKED_SENTENCES
        mode = c.BatchMode(training, self._bfloat16, packed)
        self._values = _matrices(self._parameters)
        self.call("start", self._values, view, mode)
        return view

    def rollout(
        self,
        batch: Batch,
        *,
        beam_size: int,
        strategy: str = "continue",
        loss: str = "log_neighbors",
        accumulate_scores: bool = True,
        update_rule: UpdateRule = "always",
    ) -> Rollout:
        """`search.rollout` for tagging, with a strategy and a loss that the core `knows`."""
        always = update_rule == "always"
        search = c.Search(beam_size, strategy.encode(), loss.encode(), accumulate_scores, always)
        totals = torch.zeros(3, len(batch.lengths))
        self.call("roll_out", self.start(batch, training=True), search, c.Matrix.of(totals))
        return Rollout(totals[0], *totals[1:].long())

    def add_gradients(self, gradients: list[Tensor], scale: float = 1) -> Tensor | None:
        """Add the gradient of `scale` times the summed loss to a tensor for each of `trained`.

        Return that of `x`, if it needs one.
        """
        of = dict(zip(self.trained, gradients, strict=True))
        targets = _matrices(None if p is None else of.get(p) for p in self._parameters)
        dx = torch.zeros_like(self.x) if self.x.requires_grad else None
        rows = c.Matrix.of(None if dx is None else dx.flatten(0, 1))
        self.call("add_gradients", targets, rows, scale)
        return dx

    def descend(self, scale: float, lr: float, clip_norm: float) -> None:
        """Without an input layer, take one step of SGD with that gradient, clipped to a norm."""
        self.call("descend", self._values, scale, lr, clip_norm)

    def n_best(self, batch: Batch, *, beam_size: int, n: int, scoring: Scoring) -> Outputs:
        """`search.decoding.n_best` for tagging."""
        sentences, steps = batch.words.shape
        moves, scores = torch.full((sentences, n, steps), -1), torch.full((sentences, n), -inf)
        decoding = c.Decoding(beam_size, scoring != "last_step", scoring == "log_softmax")
        view = self.start(batch, training=False)
        self.call("n_best", view, decoding, c.Matrix.of(scores), moves.data_ptr())
        return Outputs(moves, scores)


def _matrices(tensors: Iterable[Tensor | None]) -> Any:
    return (c.Matrix * len(PARAMETERS))(*map(c.Matrix.of, tensors))
