"""Beam-aware training: run the beam, and charge a loss at every beam that it visits.

This is the meta-algorithm of Negrinho, Gormley and Gordon, "Learning Beam Search Policies via
Imitation Learning" (NeurIPS 2018), for a whole batch at once.
"""

from dataclasses import dataclass
from math import inf
from typing import Any, Literal

import torch
from torch import Tensor

from raybeam.search.beam import Neighbours, Nodes, neighbour_scores
from raybeam.search.interfaces import Inputs, Loss, Scorer, Strategy, Task


@dataclass(frozen=True)
class Rollout:
    """Each example's sums over its steps."""

    loss: Tensor  # [batch]
    steps: Tensor  # [batch]; fewer than its length if the strategy stopped it
    cost_increases: Tensor  # [batch]


def rollout(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    *,
    beam_size: int,
    strategy: Strategy,
    loss: Loss,
    accumulate_scores: bool = True,
    update_rule: Literal["always", "on_cost_increase"] = "always",
) -> Rollout:
    """At each step: score the neighbours, charge the loss, then move as the strategy says.

    Nothing here reads a tensor's value, so the host never waits for the device.
    """
    scorer_state, task_state = scorer.start(inputs), task.start()
    beam = Nodes.root(len(task.lengths), task.lengths.device)
    running = task.lengths > 0  # [batch]
    record = []

    for step in range(task.steps):
        last_step = task.lengths == step + 1  # [batch]
        outputs = scorer.score(scorer_state, step)
        costs = task.costs(task_state, step)
        legal = task.legal(task_state, step)
        if legal is not None:
            legal = legal | ~running.view(-1, 1, 1)  # an ended example idles, with finite scores
            costs = costs.where(legal, inf)
        neighbours = Neighbours(
            beam,
            neighbour_scores(beam.score, outputs, legal, accumulate_scores).flatten(1),
            costs,
            k=beam_size,
            w=torch.where(last_step, 1, beam_size).unsqueeze(1),
        )

        charged = running if update_rule == "always" else running & neighbours.cost_increase_at_w
        record.append(
            (loss(neighbours).where(charged, 0.0), running, running & neighbours.cost_increase)
        )

        beam, stop = strategy(neighbours)
        running = running & ~(last_step if stop is None else last_step | stop)
        if step + 1 < task.steps:
            parent, move = beam.index // neighbours.moves, beam.index % neighbours.moves
            scorer_state = scorer.advance(scorer_state, parent, move)
            task_state = task.advance(task_state, parent, move)

    return Rollout(*(torch.stack(by_step).sum(0) for by_step in zip(*record, strict=True)))
