"""The taggers in bfloat16 on a GPU."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.models.taggers import Tagger, TaggerState


@dataclass(frozen=True)
class AutocastScorer:
    """Runs the output layers in bfloat16. The LSTMs, whose errors would add up, are left alone."""

    model: Tagger

    def start(self, batch: Batch) -> TaggerState:
        return self.model.start(batch)

    def score(self, state: TaggerState, step: int) -> Tensor:
        # Cached copies of the weights would go stale inside a CUDA graph.
        with torch.autocast(state.h.device.type, torch.bfloat16, cache_enabled=False):
            return self.model.score(state, step).float()

    def advance(self, state: TaggerState, parent: Tensor, move: Tensor) -> TaggerState:
        return self.model.advance(state, parent, move)
