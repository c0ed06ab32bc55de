"""The tape as a scorer, and its place in autograd's graph."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.models.taggers import Tagger
from raybeam.models.taped.history import History
from raybeam.models.taped.readout import Readout


@dataclass
class Tape:
    history: History
    readout: Readout
    # For each step, which of its rows have a gradient, [rows], and that gradient, [rows, labels].
    gradients: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)


class TapedState(NamedTuple):
    """It is changed in place: score each step once, in order, as the search does."""

    tape: Tape
    link: Tensor  # a number without meaning, through which every output depends on the weights
    sentence: Tensor  # [batch, 1]; 0, 1, 2, ...


@dataclass(frozen=True)
class TapedScorer:
    model: Tagger
    dtype: torch.dtype = torch.float32  # of the products alone

    def start(self, batch: Batch) -> TapedState:
        sentences, steps = batch.words.shape
        history = History(self.model, sentences, steps, self.dtype)
        readout = Readout(self.model.factors(batch), self.dtype)
        tape = Tape(history, readout)
        link = _Backward.apply(tape, *history.parameters, *readout.parameters)
        return TapedState(tape, link, torch.arange(sentences).unsqueeze(1))

    def score(self, state: TapedState, step: int) -> Tensor:
        outputs: Tensor = _Outputs.apply(state.tape, step, state.link)
        return outputs

    def advance(self, state: TapedState, parent: Tensor, move: Tensor) -> TapedState:
        history = state.tape.history
        width = len(history.latest.h) // len(parent)
        history.advance(parent.add(state.sentence, alpha=width).flatten(), move.flatten())
        return state


class _Outputs(torch.autograd.Function):
    """One step's outputs. Their gradient is only noted on the tape."""

    @staticmethod
    def forward(ctx: Any, tape: Tape, step: int, link: Tensor) -> Tensor:
        ctx.tape, ctx.step = tape, step
        return tape.readout(tape.history.latest.h, step)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        rows = gradient.flatten(0, 1)
        touched = torch.linalg.vector_norm(rows, dim=1).nonzero().squeeze(1)
        ctx.tape.gradients[ctx.step] = (
            touched,
            rows if len(touched) == len(rows) else rows.index_select(0, touched),
        )
        return None, None, None


class _Backward(torch.autograd.Function):
    """Autograd comes here after all steps, since each depends on it. Here the tape is unwound."""

    @staticmethod
    def forward(ctx: Any, tape: Tape, *parameters: Tensor) -> Tensor:
        ctx.tape = tape
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        history, readout, gradients = ctx.tape.history, ctx.tape.readout, ctx.tape.gradients
        steps = sorted(gradients)
        touched, by_step = zip(*map(gradients.pop, steps), strict=True)
        step = torch.tensor(steps).repeat_interleave(torch.tensor([len(t) for t in touched]))
        starts, slot = torch.tensor(history.starts), torch.cat(touched)
        batch = history.starts[1]
        rows, token = starts[step] + slot, step * batch + slot * batch // starts.diff()[step]

        tape = history.tape()
        dh, d_readout = readout.backward(rows, token, tape.h[rows], torch.cat(by_step))
        return None, *history.backward(tape, rows, dh), *d_readout
