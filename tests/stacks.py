"""Stacks of small taggers."""

import itertools

import torch
from taggers import SMALL
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from raybeam.config.keys import Config
from raybeam.search.entry import LOSSES, STRATEGIES


def mixed_configs(count=7, **shared):
    """With seven runs or more, every strategy, loss, update rule and accumulation is among them."""
    strategies, losses = itertools.cycle(STRATEGIES), itertools.cycle(LOSSES)
    return [
        Config.resolve(
            SMALL
            | {"strategy": next(strategies), "loss": next(losses), "lr": 0.05 + 0.01 * i}
            | {"accumulate_scores": i % 3 != 1, "clip_norm": 0.5 + i, "weight_decay": i % 2 / 10}
            | {"update_rule": "on_cost_increase" if i % 4 == 2 else "always", "epochs": 2 + i % 2}
            | shared
        )
        for i in range(count)
    ]


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result


def taped(work):
    """A recorder that replays as a graph does: the same calls on the same memory, and no Python."""
    with Tape() as tape:
        work()

    @torch.no_grad()
    def replay():
        for operator, args, kwargs, results in tape.calls:
            again = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(results), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)

    return replay
