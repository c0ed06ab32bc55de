"""Clipping, SGD and AdamW for all runs of a stack at once, each with its own settings.

torch's optimizers take one learning rate for a whole tensor, so they would need launches for each
run. Here every setting is a column on the device, which also lets a CUDA graph hold the step.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raybeam.config.keys import Config
from raybeam.runtime.graphs import GraphCache, send
from raybeam.stacking.path import StackPath
from raybeam.training.optimization import make_optimizer

CLIP_EPS = 1e-6  # as in `clip_grad_norm_`
MOMENTS = "exp_avg", "exp_avg_sq"  # as torch's AdamW names them


class StackOptimizer:
    """Does what `RunOptimizer` does. A run's state is that of the optimizer it would have alone."""

    def __init__(self, configs: Sequence[Config], path: StackPath) -> None:
        self._configs, self._path, self._layout = configs, path, path.weights.layout
        rows, names = path.weights.rows, MOMENTS if configs[0].optimizer == "adam" else ()
        self._moments = {name: torch.zeros_like(rows) for name in names}  # [runs, weights] each
        self._steps = np.zeros(len(configs))
        self._keys = np.array(
            [(c.clip_norm, c.weight_decay, c.adam_beta1, c.adam_beta2, c.adam_eps) for c in configs]
        ).T
        self._settings = rows.new_empty(7, len(configs), 1)

    def state_dict(self, run: int) -> dict[str, Any]:
        group = {"params": [torch.empty(0) for _ in self._layout.places]}
        saved = make_optimizer(self._configs[run], [group]).state_dict()
        for moment, rows in self._moments.items():
            for i, tensor in enumerate(self._layout.unpack(rows[run]).values()):
                step = torch.tensor(self._steps[run], dtype=torch.float32)
                saved["state"].setdefault(i, {"step": step})[moment] = tensor
        return saved

    def load_state_dict(self, saved: dict[str, Any], run: int) -> None:
        for moment, rows in self._moments.items():
            state = [saved["state"][i] for i in range(len(self._layout.places))]
            tensors = (weight[moment] for weight in state)
            self._layout.pack(dict(zip(self._layout.places, tensors, strict=True)), rows[run])
            self._steps[run] = float(state[0]["step"])

    def zero_grad(self, in_place: bool) -> None:
        self._path.gradients.zero_()

    def step(self, lr: NDArray[np.float64], graphs: GraphCache | None) -> None:
        """`lr` is [runs]."""
        clip_norm, decay, beta1, beta2, eps = self._keys
        self._steps += 1
        kept = 1 - lr * decay
        if self._moments:  # both of Adam's corrections for bias move out of the division
            root = np.sqrt(1 - beta2**self._steps)
            lr, eps = lr * root / (1 - beta1**self._steps), eps * root
        settings = np.stack([clip_norm, kept, -lr, 1 - beta1, beta2, 1 - beta2, eps])
        send(settings[:, :, None], self._settings)
        if graphs:
            graphs.do("step", self._descend)
        else:
            self._descend()

    def _descend(self) -> None:
        weights, gradients = self._path.weights.rows, self._path.gradients
        clip_norm, kept, rate, new1, beta2, new2, eps = self._settings  # [runs, 1] each
        clipped = (clip_norm / (gradients.norm(dim=1, keepdim=True) + CLIP_EPS)).clamp(max=1)
        if any(config.weight_decay for config in self._configs):
            weights.mul_(kept)
        if not self._moments:
            weights.addcmul_(gradients, rate * clipped)
            return
        mean, square = self._moments.values()
        mean.lerp_(gradients.mul_(clipped), new1)
        square.mul_(beta2).addcmul_(gradients.square_(), new2)
        denominator = torch.sqrt(square, out=gradients).add_(eps)
        weights.addcmul_(torch.div(mean, denominator, out=gradients), rate)
