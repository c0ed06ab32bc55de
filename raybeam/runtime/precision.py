"""Which number format the matrix products use. Weights and accumulated scores stay float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raybeam.config.keys import Config, Precision
from raybeam.data.batching import Batch
from raybeam.kernels.build import InstructionSet, candidates
from raybeam.models.base import model_class
from raybeam.search.interfaces import Scorer

MIN_BFLOAT16_ROWS = 32
"""With fewer hypotheses in a step, its matrix products are too small for bfloat16 to help."""


def choose_precision(
    config: Config, device: torch.device, core: InstructionSet | None
) -> Precision:
    """Return the precision that the run will really use on this device.

    Where the model or device cannot use the one that was asked for, it is the next higher one.
    """
    model = model_class(config)
    if config.precision == "auto" and config.encoder:  # whose products are large on any path
        native = device.type == "cpu" and candidates()[0].has_bfloat16
        return "bfloat16" if native and "bfloat16" in model.precisions else "float32"
    if config.precision == "auto":
        enough_rows = config.batch_size * config.beam_size >= MIN_BFLOAT16_ROWS
        return "bfloat16" if core and core.has_bfloat16 and enough_rows else "float32"
    if config.precision == "bfloat16" and "bfloat16" in model.precisions:
        return "bfloat16"
    can_use_tf32 = device.type == "cuda" and "tf32" in model.precisions
    return "tf32" if config.precision != "float32" and can_use_tf32 else "float32"


@contextmanager
def float32_products(device: torch.device, tf32: bool = False) -> Iterator[None]:
    """Multiply float32 numbers in full, or on a GPU in TF32, whatever the process has set.

    torch's older flags, such as `allow_tf32`, cannot be read once `fp32_precision` has been set.
    """
    backends: Any = torch.backends
    cpu, cudnn = backends.mkldnn, backends.cudnn
    wanted = [(kind, "ieee") for kind in (cpu.matmul, cpu.conv, cpu.rnn)]
    if device.type == "cuda":
        on_gpu = backends.cuda.matmul, cudnn.conv, cudnn.rnn
        wanted += [(kind, "tf32" if tf32 else "ieee") for kind in on_gpu]
    before = [(kind, kind.fp32_precision) for kind, _ in wanted]
    for kind, precision in wanted:
        kind.fp32_precision = precision
    try:
        yield
    finally:
        for kind, precision in before:
            kind.fp32_precision = "none"  # so that it follows its backend again, if it did before
            if kind.fp32_precision != precision:
                kind.fp32_precision = precision


@dataclass(frozen=True)
class AutocastScorer:
    """bfloat16 on the plain path. Only `score` uses it, since errors add up in the state."""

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
