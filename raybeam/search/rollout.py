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

UpdateRule = Literal["always", "on_cost_increase"]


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
    update_rule: UpdateRule = "always",
) -> Rollout:
    """At each step: score the neighbours, charge the loss, then move as the strategy says.

    Nothing here reads a tensor's value, so the host never waits for the device.
    """
    scorer_state, task_state = scorer.start(inputs), task.start()
    beam = Nodes.root(len(task.lengths), task.lengths.device)
    steps_left = task.lengths - torch.arange(task.steps, device=task.lengths.device).unsqueeze(1)
    unfinished = (steps_left > 0).unbind()  # steps × [batch]
    w = torch.where(steps_left == 1, 1, beam_size).unsqueeze(2).unbind()  # steps × [batch, 1]
    running = unfinished[0]
    record = []

    for step in range(task.steps):
        # Score the neighbours.
        outputs = scorer.score(scorer_state, step)
        costs, legal = task.costs(task_state, step), task.legal(task_state, step)
        if legal is not None:
            legal = legal | ~running.view(-1, 1, 1)  # keeps a finished example's scores finite
            costs = costs.where(legal, inf)
        scores = neighbour_scores(beam.score, outputs, legal, accumulate_scores)
        neighbours = Neighbours(beam, scores.flatten(1), costs, beam_size, w[step])

        # Charge the loss.
        charged = running if update_rule == "always" else running & neighbours.cost_increase_at_w
        record.append((loss(neighbours), charged, running, neighbours.cost_increase))

        # Move as the strategy says.
        if step + 1 < task.steps:
            beam, stop = strategy(neighbours)
            running = unfinished[step + 1] & (running if stop is None else running & ~stop)
            parent, move = beam.index // neighbours.moves, beam.index % neighbours.moves
            scorer_state = scorer.advance(scorer_state, parent, move)
            task_state = task.advance(task_state, parent, move)

    losses, charged, visited, increased = map(torch.stack, zip(*record, strict=True))
    return Rollout(losses.where(charged, 0.0).sum(0), visited.sum(0), (visited & increased).sum(0))
