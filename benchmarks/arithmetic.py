"""The arithmetic limit: how fast a tagger could be if only its dense products took time."""

import time

import torch

from raybeam.config.keys import Config
from raybeam.runtime.backend import Backend


def flops_per_token(config: Config, labels: int) -> int:
    """In the forward pass. A dense backward pass takes twice as many more."""
    hidden, x = config.hidden_dim, config.word_dim + config.pos_dim
    per_hypothesis = 4 * hidden * (config.label_dim + hidden) + hidden * labels
    if config.model == "main":
        per_hypothesis += hidden * hidden
        shared = 2 * 4 * hidden * (x + hidden) + 3 * hidden * hidden
    else:
        shared = x * labels
    return 2 * (shared + config.beam_size * per_hypothesis)


def flops_per_second(backend: Backend) -> float:
    """The best of 20 large square products, by whichever of torch's libraries is quicker."""
    size, products = 4096, [torch.mm]
    if backend.device.type == "cpu":
        size = 512
        if torch.backends.mkldnn.is_available():  # MKL runs at half speed on some AMD processors
            products.append(_onednn_mm)
    dtype = torch.bfloat16 if backend.precision == "bfloat16" else torch.float32
    matrix = torch.rand(size, size, dtype=dtype, device=backend.device)
    seconds = []
    for product in 20 * products:
        started = time.perf_counter()
        product(matrix, matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def _onednn_mm(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    if left.dtype == torch.bfloat16:  # for which torch chooses oneDNN by itself
        return left.mm(right)
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
