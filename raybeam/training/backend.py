"""How a run is computed on a device: the scorer, the arithmetic and the size of a search."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from raybeam.data.batching import Batch
from raybeam.models.autocast import AutocastScorer
from raybeam.models.taggers import Tagger
from raybeam.models.taped import TapedScorer
from raybeam.search import Scorer
from raybeam.training.assembly import Assembly
from raybeam.training.config import Config
from raybeam.training.memory import kept_per_token, max_tokens
from raybeam.training.precision import Precision, choose_precision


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
        low = self.precision == "bfloat16"
        if self.device.type == "cpu" and isinstance(model, Tagger):
            return TapedScorer(model, torch.bfloat16 if low else torch.float32)
        return AutocastScorer(model, self.device.type) if low else model

    def max_tokens(self, assembly: Assembly, beam_size: int, longest: int) -> int:
        """How many tokens, padding included, to search at once."""
        kept = kept_per_token(assembly.config, assembly.sizes.moves, longest)
        return max_tokens(beam_size, kept, on_gpu=self.device.type != "cpu")

    def decoded_at_once(self, beam_size: int) -> int:
        """Sentences. A CPU wants enough for quick products, and few enough for its cache."""
        return max(1, min(128, 512 // beam_size)) if self.device.type == "cpu" else sys.maxsize

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """Set what a reused process may have changed, so that a run is the same wherever it starts.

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

    What earlier runs have kept does go back: Tune gives each a new thread, and so another arena.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        libc.mallopt(trim_threshold, 2**28)
        libc.mallopt(mmap_threshold, 2**25)
