"""The core as a scorer, for the plain rollout with any task, strategy and loss.

Autograd differentiates the search. It hands the gradient of each step's outputs to the core, which
makes one backward pass through the model when it has them all.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.kernels.core import Core
from raybeam.kernels.library import Matrix


class CoreState(NamedTuple):
    """The hypotheses themselves are inside the core."""

    sentences: int
    width: int
    first: int  # the core's number for the beams' first hypothesis
    link: Tensor  # a dummy scalar that makes autograd run `_Model.backward` after all the steps


@dataclass(frozen=True)
class CoreScorer:
    """Use it as the search does: one batch at a time, and each step once and in order."""

    core: Core

    def start(self, batch: Batch) -> CoreState:
        self.core.call("start", self.core.view(batch, training=torch.is_grad_enabled()))
        link = _Model.apply(self.core, self.core.x, *self.core.trained)
        return CoreState(len(batch.lengths), 1, 0, link)

    def score(self, state: CoreState, step: int) -> Tensor:
        return _Outputs.apply(self.core, state.sentences, state.width, state.first, state.link)

    def advance(self, state: CoreState, parent: Tensor, move: Tensor) -> CoreState:
        sentences, width, first, link = state
        k = parent.shape[1]
        parent, move = (ids.long().expand(sentences, k).contiguous() for ids in (parent, move))
        self.core.call("advance", parent.data_ptr(), move.data_ptr(), sentences, width, k)
        return CoreState(sentences, k, first + sentences * width, link)


class _Outputs(torch.autograd.Function):
    """One step's outputs, [sentences, width, moves]."""

    @staticmethod
    def forward(ctx: Any, core: Core, sentences: int, width: int, first: int, _: Tensor) -> Tensor:
        ctx.core, ctx.first = core, first
        outputs = torch.empty(sentences, width, core.moves)
        core.call("score", Matrix.of(outputs.flatten(0, 1)))
        return outputs

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[None, ...]:
        rows = d_outputs.flatten(0, 1).contiguous()
        ctx.core.call("receive", ctx.first, Matrix.of(rows))
        return (None,) * 5


class _Model(torch.autograd.Function):
    """Autograd comes here after all the steps, since each of them depends on the link."""

    @staticmethod
    def forward(ctx: Any, core: Core, x: Tensor, *parameters: Tensor) -> Tensor:
        ctx.core = core
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        ctx.core.call("backward")
        gradients = list(map(torch.zeros_like, ctx.core.trained))
        return None, ctx.core.add_gradients(gradients), *gradients
