"""How a run is computed on a device: by which path, and in what arithmetic."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch

from raybeam.config.keys import Config, Precision
from raybeam.kernels.build import BuildError, InstructionSet, candidates
from raybeam.models.base import model_class
from raybeam.models.pipeline import Pipeline
from raybeam.runtime import memory
from raybeam.runtime.paths import CorePath, PlainPath
from raybeam.runtime.precision import AutocastScorer, choose_precision, float32_products
from raybeam.runtime.self_check import core_agrees


@dataclass(frozen=True)
class Backend:
    device: torch.device
    precision: Precision = "float32"
    cuda_graphs: bool = False
    core: InstructionSet | None = None  # of the compiled core; None stands for the plain path
    notice: str | None = None  # why the core or CUDA graphs are not used, against expectation
    threads: int = 1
    dtype: torch.dtype | None = None  # of the weights, for checks that rounding must not upset
    has_encoder: bool = False

    @classmethod
    def choose(
        cls,
        config: Config,
        device: torch.device,
        cuda_graphs: bool = False,
        plain: bool = False,
        threads: int = 1,
    ) -> Self:
        """Take the compiled core where it applies. Its first use on a machine compiles it."""
        core = notice = None
        if device.type == "cpu" and model_class(config).has_fast_path and not plain:
            core, notice = _load_core(candidates())
        precision = choose_precision(config, device, core)
        cuda_graphs &= device.type == "cuda"
        if cuda_graphs and model_class(config).reads_text(config):
            cuda_graphs, notice = False, "A model that reads the words' text takes no CUDA graphs."
        has_encoder = bool(config.encoder)
        return cls(device, precision, cuda_graphs, core, notice, threads, has_encoder=has_encoder)

    def path(self, pipeline: Pipeline) -> PlainPath:
        low, model = self.precision == "bfloat16", pipeline.model
        if encoder := pipeline.encoder:
            encoder.in_bfloat16 = low
        if self.core:
            return CorePath(pipeline, self.core, low, self.threads)
        scorer = AutocastScorer(model, self.device.type) if low else model
        return PlainPath(pipeline, scorer, self.budget)

    @property
    def torch_threads(self) -> int:
        """They change the bits, so beside the core only an encoder is worth them."""
        return 1 if self.core and not self.has_encoder else self.threads

    @property
    def budget(self) -> int:
        """The most numbers that a search on the plain path may keep for its backward pass."""
        return memory.CPU_BUDGET if self.device.type == "cpu" else memory.GPU_BUDGET

    @property
    def processor(self) -> str | None:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return torch.cpu.get_capabilities().get("cpu_name") or None

    def decoded_at_once(self, beam_size: int) -> int:
        """Return how many sentences to decode together. On a CPU they should fit its cache."""
        return max(1, min(128, 512 // beam_size)) if self.device.type == "cpu" else sys.maxsize

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """Fix torch's global settings, so that a run gives the same bits in any process.

        torch splits its sums in ways that depend on its number of threads. Denormal numbers,
        which unlikely labels' gradients fall into, are very slow on some processors.
        """
        threads = torch.get_num_threads()
        torch.set_num_threads(self.torch_threads)
        torch.set_flush_denormal(True)
        _keep_freed_memory()
        without_triton: AbstractContextManager[object] = nullcontext()
        if self.device.type == "cuda":  # some bmm would need a C compiler and Python's headers
            native: Any = torch.backends.python_native
            without_triton = native.operations_disabled("bmm")
        try:
            with float32_products(self.device, tf32=self.precision != "float32"), without_triton:
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)


@cache
def _load_core(options: tuple[InstructionSet, ...]) -> tuple[InstructionSet | None, str | None]:
    """Return the first that compiles and computes rightly, or else a notice that says why not."""
    for instructions in options:  # an old compiler may lack the newest instructions
        try:
            if core_agrees(instructions):
                return instructions, None
            reason = "the compiled core gives wrong results there; please report this"
        except BuildError as error:
            reason = str(error)
    return None, f"{platform.node()} takes the slower plain path: {reason}."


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
