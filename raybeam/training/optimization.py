"""The optimizer that a recipe asks for, and the schedules of the learning rate and the beam."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from raybeam.config.keys import Config
from raybeam.config.recipes import FINAL_LR
from raybeam.kernels.core import Step
from raybeam.runtime.graphs import GraphCache

ROW_RATE = 1.5
"""How much faster than `lr` the rows of a sparse table learn under Adagrad."""


class RunOptimizer:
    """Clips one run's gradient, and takes the step of torch's own optimizer.

    Of a table with a sparse gradient, only the rows that the batch used are touched, so that a step
    costs no more as the vocabulary grows. They do not decay, and beside Adam they follow Adagrad.
    """

    def __init__(self, config: Config, groups: list[dict[str, Any]], model: nn.Module) -> None:
        self._optimizer, self._config, self._model = make_optimizer(config, groups), config, model
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        self._squares: dict[int, Tensor] = {}  # [rows, 1] for each sparse table, by its place

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict() | ({"squares": self._squares} if self._squares else {})

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(saved)
        vars(self).pop("_adam_state", None)
        squares = saved.get("squares", {})
        self._squares = {i: squares[i].to(self._parameters[i], copy=True) for i in squares}

    def zero_grad(self, in_place: bool) -> None:
        """A graph needs `in_place`, as it adds to the tensors that it saw when it was recorded."""
        self._optimizer.zero_grad(set_to_none=not in_place)
        if in_place:
            self._fill_in_gradients()

    def step(self, lr: float, graphs: GraphCache | None) -> None:
        self._fill_in_gradients()  # one-word sentences give the label LSTM none, but it decays
        sparse = {}
        for i, parameter in enumerate(self._parameters):
            if parameter.grad.is_sparse:
                sparse[i], parameter.grad = parameter.grad.coalesce(), None
        dense = [p.grad for p in self._parameters if p.grad is not None]
        norm = get_total_norm(dense + [gradient.values() for gradient in sparse.values()])
        clip_grads_with_norm_(self._parameters, self._config.clip_norm, norm)
        for group in self._optimizer.param_groups:
            group["lr"] = lr * group.get("lr_factor", 1)
        self._optimizer.step()
        for i, gradient in sparse.items():
            clipped = gradient.values() * (self._config.clip_norm / norm).clamp(max=1)
            self._step_rows(i, gradient.indices()[0], clipped, lr)

    def next_step(self, lr: float) -> Step:
        """Count a step that the compiled core takes in this one's place, with the same state."""
        if (c := self._config).optimizer == "sgd":
            return Step(lr, c.clip_norm)
        counts, means, squares = self._adam_state
        torch._foreach_add_(counts, 1)
        adam = c.weight_decay, c.adam_beta1, c.adam_beta2, c.adam_eps
        return Step(lr, c.clip_norm, *adam, ROW_RATE, int(counts[0]), means, squares)

    @cached_property
    def _adam_state(self) -> tuple[list[Tensor], list[Tensor | None], list[Tensor]]:
        """Make it as torch's first step would."""
        tables = (x for x in self._model.modules() if isinstance(x, nn.Embedding))
        sparse, state = {table.weight for table in tables if table.sparse}, self._optimizer.state
        for p in self._parameters:
            if p not in sparse and p not in state:
                moments = {name: torch.zeros_like(p) for name in ("exp_avg", "exp_avg_sq")}
                state[p] = {"step": torch.zeros(()), **moments}
        own = [state.get(p) for p in self._parameters]
        squares = [x["exp_avg_sq"] if x else self._squares_of(i) for i, x in enumerate(own)]
        return [x["step"] for x in own if x], [x["exp_avg"] if x else None for x in own], squares

    def _squares_of(self, i: int) -> Tensor:
        if i not in self._squares:
            self._squares[i] = self._parameters[i].new_zeros(len(self._parameters[i]), 1)
        return self._squares[i]

    @torch.no_grad()
    def _step_rows(self, i: int, rows: Tensor, gradient: Tensor, lr: float) -> None:
        """`rows` is [n], and `gradient` is [n, width]."""
        table = self._parameters[i]
        if self._config.optimizer == "adam":
            squares = self._squares_of(i).index_add_(
                0, rows, gradient.square().mean(1, keepdim=True)
            )
            gradient *= ROW_RATE / (squares[rows].sqrt() + self._config.adam_eps)
        table.index_add_(0, rows, gradient, alpha=-lr)

    def _fill_in_gradients(self) -> None:
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)


def make_optimizer(config: Config, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    lr, decay = config.lr, config.weight_decay
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, lr, weight_decay=decay, fused=True)
    betas = config.adam_beta1, config.adam_beta2
    return torch.optim.AdamW(groups, lr, betas, config.adam_eps, decay, fused=True)


def beam_size(config: Config, epoch: int) -> int:
    """Return k, which grows from 1 in even steps over the first `beam_warmup` of the epochs.

    After Wiseman and Rush, "Sequence-to-Sequence Learning as Beam-Search Optimization" (2016).
    """
    growing = min(round(config.beam_warmup * config.epochs), config.epochs - 1)
    if epoch > growing:
        return config.beam_size
    return 1 + (config.beam_size - 1) * (epoch - 1) // growing


def learning_rate(config: Config, epoch: int, share: float) -> float:
    """Return the learning rate when `share` (0 to 1) of `epoch` (from 1) is done.

    It follows a cosine from `lr` to `final_lr`, scaled by a linear warm-up. It rises only to a
    `final_lr` that the user chose: an `lr` below the recipes' final one stays as it is.
    """
    done = (epoch - 1 + share) / config.epochs
    phase = done if config.schedule == "per_step" else (epoch - 1) / max(config.epochs - 1, 1)
    final = min(config.lr, FINAL_LR) if config.final_lr == FINAL_LR else config.final_lr
    rate = final + (config.lr - final) * (1 + math.cos(math.pi * phase)) / 2
    return rate * done / config.warmup if done < config.warmup else rate
