"""The optimizer that a recipe asks for, and the schedules of the learning rate and the beam."""

import math
from typing import Any

import torch

from raybeam.config import FINAL_LR, Config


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
