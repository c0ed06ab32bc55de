"""How a run is computed on a device: the scorer, the arithmetic and the size of a search."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from raybeam.config import Config, Precision
from raybeam.data.batching import Batch
from raybeam.models.base import ModelBase
from raybeam.models.pipeline import Pipeline
from raybeam.runtime import memory
from raybeam.runtime.precision import AutocastScorer, choose_precision
from raybeam.search import Scorer


@dataclass(frozen=True)
class Backend:
    device: torch.device
    precision: Precision = "float32"
    cuda_graphs: bool = False

    @classmethod
    def choose(cls, config: Config, device: torch.device, cuda_graphs: bool = False) -> Self:
        with cls(device).arithmetic():
            precision = choose_precision(config, device)
        return cls(device, precision, cuda_graphs and device.type == "cuda")

    def scorer(self, model: Scorer[Batch, Any]) -> Scorer[Batch, Any]:
        """Return the model's fast path where it applies, or else the model in this precision."""
        low = self.precision == "bfloat16"
        if self.device.type == "cpu" and isinstance(model, ModelBase) and model.has_fast_path:
            return model.fast_path(torch.bfloat16 if low else torch.float32)
        return AutocastScorer(model, self.device.type) if low else model

    def max_tokens(self, pipeline: Pipeline, beam_size: int, longest: int) -> int:
        """Return how many tokens, padding included, to search at once."""
        budget = memory.CPU_BUDGET if self.device.type == "cpu" else memory.GPU_BUDGET
        per_token = memory.activations_per_token(pipeline.config, pipeline.sizes, longest)
        return budget // (beam_size * per_token)

    def decoded_at_once(self, beam_size: int) -> int:
        """Return how many sentences to decode together. On a CPU they should fit its cache."""
        return max(1, min(128, 512 // beam_size)) if self.device.type == "cpu" else sys.maxsize

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """Fix torch's global settings, so that a run gives the same bits in any process.

        With more threads, sums would be split in ways that depend on their number. Denormal
        numbers, which unlikely labels' gradients fall into, are very slow on some processors.
        """
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        before = torch.get_num_threads(), matmul.allow_tf32, cudnn.allow_tf32
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        matmul.allow_tf32 = cudnn.allow_tf32 = self.precision != "float32"
        _keep_freed_memory()
        try:
            yield
        finally:
            threads, matmul.allow_tf32, cudnn.allow_tf32 = before
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)


def _keep_freed_memory() -> None:
    """By default glibc returns large blocks to the system, and each batch faults them in anew.

    Memory from earlier runs is released, since Tune gives each run a new thread and malloc arena.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        libc.mallopt(trim_threshold, 2**28)
        libc.mallopt(mmap_threshold, 2**25)
