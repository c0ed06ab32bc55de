"""Random numbers that follow from a key for each sentence, so any thread or path can compute them.

The hash is one of Wellons's Hash Function Prospector, without its last step on the low bits.
"""

import torch
from torch import Tensor

from raybeam.data.batching import Batch


def draw_keys(batch: Batch) -> Tensor:  # [batch]
    return torch.randint_like(batch.lengths, 2**31, dtype=torch.int32)


def uniform(batch: Batch, width: int) -> Tensor:  # [steps, batch, width]; from 0 to 1
    """The masks make the shifts unsigned, and the products wrap around."""
    keys, steps = draw_keys(batch), batch.words.shape[1]
    places = torch.arange(steps * width, dtype=torch.int32, device=keys.device)
    bits = keys.unsqueeze(1) + places.view(steps, 1, width)
    bits = (bits ^ (bits >> 16 & 0xFFFF)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15 & 0x1FFFF)) * 0x735A2D97
    return (bits >> 8 & 0xFFFFFF) * 2.0**-24
