"""Beam search at test time."""

from typing import Any, Literal

import torch
from torch import Tensor

from raybeam.search.beam import best, neighbour_scores
from raybeam.search.interfaces import Inputs, Scorer, Task

Scoring = Literal["accumulated", "last_step", "log_softmax"]
"""A hypothesis's score: the sum of its raw outputs, the last of them alone, or the sum of its
log-probabilities, which is ordinary beam search."""


@torch.no_grad()
def decode(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    *,
    beam_size: int,
    scoring: Scoring = "accumulated",
) -> Tensor:
    """Keep top(1..k) at each step; return the best complete output's moves, [batch, steps].

    Past an example's end the moves are -1.
    """
    scorer_state, task_state = scorer.start(inputs), task.start()
    score = torch.zeros(len(task.lengths), 1, device=task.lengths.device)  # [batch, width]
    backpointers = []

    for step in range(task.steps):
        outputs = scorer.score(scorer_state, step)
        legal = task.legal(task_state, step)
        if scoring == "log_softmax":
            outputs = (outputs if legal is None else outputs.where(legal, -torch.inf)).log_softmax(
                2
            )
        scores = neighbour_scores(score, outputs, legal, accumulate=scoring != "last_step")
        index = best(scores, beam_size)
        score = scores.flatten(1).gather(1, index)
        parent, move = index // outputs.shape[2], index % outputs.shape[2]
        backpointers.append((parent, move))
        if step + 1 < task.steps:
            scorer_state = scorer.advance(scorer_state, parent, move)
            task_state = task.advance(task_state, parent, move)

    return _follow(backpointers, task.lengths.unsqueeze(1))


def _follow(backpointers: list[tuple[Tensor, Tensor]], lengths: Tensor) -> Tensor:
    """Walk back from the first slot of each example's last beam. `lengths` is [batch, 1]."""
    slot = torch.zeros_like(lengths)
    moves = []
    for step, (parent, move) in reversed(list(enumerate(backpointers))):
        inside = step < lengths
        moves.append(move.gather(1, slot).where(inside, -1))
        slot = parent.gather(1, slot).where(inside, 0)
    return torch.cat(moves[::-1], dim=1)
