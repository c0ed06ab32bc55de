"""Outputs that are known in advance: what they score, and when a beam loses the gold one."""

from math import inf
from typing import Any, get_args

import torch
from torch import Tensor
from torch.nn.functional import pad

from raybeam.errors import InputError
from raybeam.search.beam import take_parents
from raybeam.search.decoding import Kept, Outputs, Scoring, Step, search, top
from raybeam.search.ending import end_move
from raybeam.search.entry import named
from raybeam.search.guards import Guard
from raybeam.search.interfaces import Inputs, Scorer, Task


def score_outputs(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    moves: Tensor,  # [batch, steps] or [batch, n, steps]; -1 past an output's end
    *,
    scoring: Scoring = "accumulated",
    check: bool = True,
) -> Tensor:  # [batch] or [batch, n]
    """Return the scores that beam search would give these outputs, with their gradient.

    One that the task cannot produce, since it has an illegal move or a wrong length, scores -inf.
    """
    named("scoring", scoring, dict.fromkeys(get_args(Scoring)))
    batch, filler = len(task.lengths), end_move(task) or 0
    is_whole = isinstance(moves, Tensor) and not moves.is_floating_point()
    if not (is_whole and moves.dim() in (2, 3) and len(moves) == batch):
        raise InputError(f"moves must be integers, [{batch}, steps] or [{batch}, n, steps].")
    if check:
        guard = Guard(task)
        scorer, task = guard.scorer(scorer), guard.task
    given = (moves if moves.dim() == 3 else moves.unsqueeze(1)).long()
    given = pad(given, (0, max(task.steps - given.shape[2], 0)), value=-1)
    slot = torch.arange(given.shape[1], device=given.device).expand(batch, -1)

    def keep(step: Step) -> Kept:
        _, width, known = step.scores.shape
        move = given[:, :, step.number]
        move = move.where((move >= 0) & (move < known), filler)
        parent = slot.clamp(max=width - 1)
        return Kept(step.scores.flatten(1).gather(1, parent * known + move), parent, move)

    made, scores = search(scorer, inputs, task, keep, given.shape[1], scoring)
    is_made = (pad(made, (0, given.shape[2] - task.steps), value=-1) == given).all(2)
    return scores.where(is_made, -inf).view(moves.shape[:-1])


@torch.no_grad()
def best_gold(
    scorer: Scorer[Inputs, Any], inputs: Inputs, task: Task[Any], widest: int, scoring: Scoring
) -> Outputs:
    """Search among the moves that cost nothing, and return the best output, or a score of -inf.

    Several sequences of moves may give one output. The beam grows as they do, up to `widest`.
    """

    def keep(step: Step) -> Kept:
        scores = step.scores.where(_is_free(task, step), -inf)
        ways = (scores > -inf).sum((1, 2)).where(task.lengths > step.number, 0)
        return top(scores, int(ways.max().clamp(scores.shape[1], widest)))

    return search(scorer, inputs, task, keep, 1, scoring)


@torch.no_grad()
def track_gold(
    scorer: Scorer[Inputs, Any], inputs: Inputs, task: Task[Any], beam_size: int, scoring: Scoring
) -> tuple[Tensor, Tensor]:
    """Beam search. Return the best score, and the step after which no hypothesis costs nothing.

    Both are [batch]. Steps count from 1, and 0 means that there is no such step.
    """
    is_gold = torch.ones_like(task.lengths, dtype=torch.bool).unsqueeze(1)  # [batch, width]
    fell_out = torch.zeros_like(task.lengths)

    def keep(step: Step) -> Kept:
        nonlocal is_gold
        score, parent, move = kept = top(step.scores, beam_size)
        stays = take_parents(_is_free(task, step) & is_gold.unsqueeze(2), parent)
        is_gold = stays.gather(2, move.unsqueeze(2)).squeeze(2) & (score > -inf)
        falls = ~is_gold.any(1) & (fell_out == 0) & (task.lengths > step.number)
        fell_out.masked_fill_(falls, step.number + 1)
        return kept

    return search(scorer, inputs, task, keep, 1, scoring).scores[:, 0], fell_out


def _is_free(task: Task[Any], step: Step) -> Tensor:  # [batch, width or 1, moves]
    """A hypothesis that has ended stays as it is, at no cost."""
    is_free = task.costs(step.task_state, step.number) == 0
    return is_free | step.ended.slots.unsqueeze(2) if step.ended else is_free
