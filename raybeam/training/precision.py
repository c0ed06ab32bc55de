"""Which number format the matrix products use. Weights and accumulated scores stay float32."""

import time
from functools import cache
from typing import Literal

import torch

from raybeam.models.taggers import MODELS
from raybeam.models.taped.matrix import Matrix
from raybeam.training.config import Config

Precision = Literal["float32", "tf32", "bfloat16"]

MIN_BFLOAT16_ROWS = 32
"""With fewer hypotheses a step, products are too small a part of it for bfloat16 to pay."""


def choose_precision(config: Config, device: torch.device) -> Precision:
    """What `config.precision` comes to on this device."""
    if config.precision == "tf32" and device.type != "cuda":
        return "float32"
    if config.precision != "auto":
        return config.precision
    enough_rows = config.batch_size * config.beam_size >= MIN_BFLOAT16_ROWS
    taped = device.type == "cpu" and config.model in MODELS and config.task != "parsing"
    return "bfloat16" if taped and enough_rows and bfloat16_pays() else "float32"


def has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@cache
def bfloat16_pays() -> bool:
    """Whether this processor has bfloat16 instructions, and is measured to be quicker with them.

    The best of many short turns counts, so that a busy machine decides as an idle one does.
    """
    if not has_bfloat16():
        return False
    turns = [(product_seconds(torch.float32), product_seconds(torch.bfloat16)) for _ in range(100)]
    exact, rounded = map(min, zip(*turns, strict=True))
    return exact > 1.25 * rounded


def product_seconds(dtype: torch.dtype) -> float:
    """The time for one step's product with the output layer, conversions included."""
    matrix, rows = Matrix(torch.ones(1024, 256), dtype), torch.ones(128, 256)
    started = time.perf_counter()
    matrix(rows)
    return time.perf_counter() - started
