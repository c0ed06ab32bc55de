"""The tape as a scorer, and its place in autograd's graph."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.models.taggers import Tagger
from raybeam.models.taped.history import History
from raybeam.models.taped.readout import Readout


class Tape(NamedTuple):
    """It is changed in place: score each step once and in order, as the search does."""

    history: History
    readout: Readout
    link: Tensor  # a number without meaning, through which every output depends on the weights


@dataclass(frozen=True)
class TapedScorer:
    model: Tagger
    dtype: torch.dtype = torch.float32  # of the products alone

    def start(self, batch: Batch) -> Tape:
        sentences, steps = batch.words.shape
        history = History(self.model, sentences, steps, self.dtype)
        # Without AVX-512, oneDNN has no LSTM in bfloat16, and torch raises instead of going round.
        low = self.dtype == torch.bfloat16 and torch.backends.cpu.get_cpu_capability() == "AVX512"
        with torch.autocast("cpu", torch.bfloat16, enabled=low):
            factors = self.model.factors(batch)
        readout = Readout(factors._replace(context=factors.context.float()), self.dtype)
        link = _Unwind.apply(history, readout, *history.parameters, *readout.parameters)
        return Tape(history, readout, link)

    def score(self, tape: Tape, step: int) -> Tensor:
        return _Score.apply(tape.history, tape.readout, step, tape.link)

    def advance(self, tape: Tape, parent: Tensor, move: Tensor) -> Tape:
        tape.history.advance(parent, move)
        return tape


class _Score(torch.autograd.Function):
    """One step's outputs. Their gradient goes onto the tape, and not yet to the weights."""

    @staticmethod
    def forward(ctx: Any, history: History, readout: Readout, step: int, link: Tensor) -> Tensor:
        ctx.readout, ctx.step, ctx.first_row = readout, step, history.starts[step]
        return readout(history.h, step)

    @staticmethod
    def backward(ctx: Any, d_scores: Tensor) -> tuple[None, ...]:
        ctx.readout.receive(ctx.step, ctx.first_row, d_scores)
        return None, None, None, None


class _Unwind(torch.autograd.Function):
    """Autograd comes here after all the steps, since each of them depends on the link."""

    @staticmethod
    def forward(ctx: Any, history: History, readout: Readout, *parameters: Tensor) -> Tensor:
        ctx.history, ctx.readout = history, readout
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        rows, dh, d_readout = ctx.readout.finish()
        return None, None, *ctx.history.backward(rows, dh), *d_readout
