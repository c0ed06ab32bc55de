"""Training and decoding in the compiled core."""

import weakref
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.kernels import library as c
from raybeam.kernels.build import InstructionSet
from raybeam.kernels.noise import draw_keys
from raybeam.search.decoding import Outputs, Scoring
from raybeam.search.rollout import UpdateRule

INPUT_LAYER = "word.", "pos.", "features."
"""How the names of the input layer's parameters begin."""

MIN_PACKED_SENTENCES = 4
"""With fewer, the weights stay unpacked, since packing them would take longer than it saves."""


class Embeddings(NamedTuple):
    """The core's own input layer."""

    dropout: float = 0
    spell: Callable[[Batch], Tensor] | None = None  # the ids of features: [batch, steps, features]
    kept: Tensor | None = None  # [ids]; how likely training is to keep each


class InputLayer(NamedTuple):
    """Any other, which torch computes."""

    embed: Callable[[Batch], Tensor]  # x: [steps, batch, features]
    trained_dim: int  # only so many leading features need a gradient


class Rules(NamedTuple):
    """A task that the core knows."""

    task: str = "tagging"
    table: Tensor | None = None  # [rows, labels], as cpp/search/tasks.h reads it


class Step(NamedTuple):
    """One step of SGD without weight decay, or else of AdamW, which updates the moments."""

    lr: float
    clip_norm: float
    weight_decay: float = 0
    beta1: float = 0
    beta2: float = 0
    eps: float = 0
    row_rate: float = 0
    number: int = 1
    means: Sequence[Tensor | None] = ()  # for each of `trained`; a sparse table has none
    squares: Sequence[Tensor] = ()


class Core:
    """Works on a model's own tensors, one batch at a time.

    A rollout leaves its gradient inside. `add_gradients` or `descend` must take it from there
    before the next search begins, unless that one is `accumulating`.
    """

    def __init__(
        self,
        model: Any,
        instructions: InstructionSet,
        bfloat16: bool,
        inputs: Embeddings | InputLayer | None = None,
        rules: Rules | None = None,
        threads: int = 1,
    ) -> None:
        self._model, self._inputs, self._rules = model, inputs or Embeddings(), rules or Rules()
        named = dict(model.named_parameters())
        if isinstance(inputs, InputLayer):
            named = {name: p for name, p in named.items() if not name.startswith(INPUT_LAYER)}
        if any(p.requires_grad == ("bias_hh" in name) for name, p in named.items()):
            raise TypeError("The core trains exactly the parameters that the built-in models do.")
        self.x = torch.empty(0)  # the input layer's vectors for the latest batch
        named = dict(sorted(named.items(), key=lambda item: not item[1].requires_grad))
        self.trained = [p for p in named.values() if p.requires_grad]  # the core numbers them so
        self._memory = [p.data for p in named.values()]
        self.moves, self._has_encoder = model.sizes.moves, hasattr(model, "encoder")
        self._bfloat16, self._library = bfloat16, c.load(instructions)
        each = (c.Parameter(name.encode(), c.Matrix.of(p)) for name, p in named.items())
        listed = (c.Parameter * len(named))(*each)
        self._core = self._library.raybeam_create(listed, len(named), threads)
        weakref.finalize(self, self._library.raybeam_destroy, self._core).atexit = False

    def numbers_per_token(self, beam_size: int) -> int:
        """Return roughly how many floats training keeps for each word."""
        hidden = self._model.sizes.hidden_dim
        shared = 48 * hidden if self._has_encoder else 2 * self.moves
        return shared + beam_size * (self.moves + 18 * hidden)

    def call(self, function: str, *arguments: Any) -> None:
        getattr(self._library, f"raybeam_{function}")(self._core, *arguments)

    def view(self, batch: Batch, training: bool, accumulating: bool = False) -> c.Batch:
        """Return a batch as the core reads it, which is good until the next call."""
        view = c.Batch(training=training, accumulating=accumulating, bfloat16=self._bfloat16)
        view.sentences, view.steps = batch.words.shape
        view.packed = self._bfloat16 or view.sentences >= MIN_PACKED_SENTENCES
        ids = ((x, getattr(batch, x)) for x in ("words", "postags", "labels", "heads", "lengths"))
        self._held = {name: x.long().contiguous() for name, x in ids if x is not None}
        if isinstance(inputs := self._inputs, InputLayer):
            with torch.set_grad_enabled(training):
                self.x = inputs.embed(batch).contiguous()
            view.x = c.Matrix.of(self.x.flatten(0, 1))
            view.trained_dim = inputs.trained_dim * self.x.requires_grad
        else:
            if inputs.spell:
                self._held |= {"spellings": inputs.spell(batch), "kept": inputs.kept}
                view.features = self._held["spellings"].shape[2]
            dropped = {"spelling_keys": inputs.spell, "dropout_keys": inputs.dropout}
            noisy = training and self._model.training
            self._held |= {name: draw_keys(batch) for name in dropped if dropped[name] and noisy}
            view.dropout = inputs.dropout
        for name, tensor in self._held.items():
            setattr(view, name, tensor.data_ptr())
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
        accumulating: bool = False,
    ) -> Tensor:
        """`search.rollout` and its backward pass, with a strategy and a loss that it `knows`.

        Return the fields of its `Rollout`: [batch, 3].
        """
        view, totals = self.view(batch, True, accumulating), torch.empty(len(batch.lengths), 3)
        search = self._search(beam_size, "accumulated" if accumulate_scores else "last_step")
        training = c.Training(strategy.encode(), loss.encode(), update_rule == "always")
        self.call("roll_out", view, search, training, c.Matrix.of(totals))
        return totals

    def add_gradients(self, gradients: list[Tensor], scale: float = 1) -> Tensor | None:
        """Add the gradient of `scale` times the summed loss to a tensor for each of `trained`.

        Return that of `x`, if it needs one.
        """
        targets = _addresses(gradients)
        dx = torch.zeros_like(self.x) if self.x.requires_grad else None
        rows = c.Matrix.of(None if dx is None else dx.flatten(0, 1))
        self.call("add_gradients", targets, rows, scale)
        return dx

    def descend(self, scale: float, step: Step) -> None:
        """With the core's own input layer, clip that gradient and take a step with it."""
        moments = (_addresses(moment) if step.squares else None for moment in step[-2:])
        self.call("descend", c.Optimizer(*step[:-2], *moments), scale)

    def n_best(
        self, batch: Batch, *, beam_size: int, n: int, scoring: Scoring, steps: int | None = None
    ) -> Outputs:
        """`search.decoding.n_best`, with a step for each word unless `steps` says otherwise."""
        sentences, steps = len(batch.lengths), steps or batch.words.shape[1]
        moves, scores = torch.full((sentences, n, steps), -1), torch.full((sentences, n), -inf)
        view, search = self.view(batch, training=False), self._search(beam_size, scoring)
        self.call("n_best", view, search, c.Matrix.of(scores), moves.data_ptr(), steps)
        return Outputs(moves, scores)

    def _search(self, beam_size: int, scoring: Scoring) -> c.Search:
        task, rules = self._rules.task.encode(), c.Matrix.of(self._rules.table)
        return c.Search(task, rules, beam_size, scoring != "last_step", scoring == "log_softmax")


def _addresses(tensors: Sequence[Tensor | None]) -> Any:
    return (c_void_p * len(tensors))(*(None if x is None else x.data_ptr() for x in tensors))


def knows(instructions: InstructionSet, strategy: str, loss: str) -> bool:
    return c.load(instructions).raybeam_knows(strategy.encode(), loss.encode())
