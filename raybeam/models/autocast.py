"""bfloat16 for models and devices that have no fast path."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.search import Scorer


@dataclass(frozen=True)
class AutocastScorer:
    """Runs `score` in bfloat16. The state, in which errors would add up, is left alone."""

    model: Scorer[Batch, Any]
    device_type: str = "cpu"

    @property
    def __name__(self) -> str:
        """Error messages name the model, and not this wrapper."""
        return type(self.model).__name__

    def start(self, batch: Batch) -> Any:
        return self.model.start(batch)

    def score(self, state: Any, step: int) -> Tensor:
        # Cached copies of the weights would go stale inside a CUDA graph.
        with torch.autocast(self.device_type, torch.bfloat16, cache_enabled=False):
            return self.model.score(state, step).float()

    def advance(self, state: Any, parent: Tensor, move: Tensor) -> Any:
        return self.model.advance(state, parent, move)
