"""The taggers' fast path on a CPU: the same function, with a backward pass written by hand.

Under autograd, every step pays for a gradient of every weight, over every hypothesis. Here the
forward pass only keeps a tape. Once the gradients of all steps' outputs have arrived, one backward
pass visits just the hypotheses that have one, and their ancestors. To find those it reads tensors'
values, which is free on a CPU and would stall a GPU.

Hypotheses are rows. They are numbered through all steps, in order of step, sentence and slot.
"""

from raybeam.models.taped.scorer import TapedScorer

__all__ = ["TapedScorer"]
