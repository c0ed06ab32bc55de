"""Beam search at test time."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from raybeam.errors import NonFiniteScores
from raybeam.search.beam import best, neighbour_scores, take_parents
from raybeam.search.ending import all_over, carry_over, end_move
from raybeam.search.interfaces import Inputs, Scorer, Task

Scoring = Literal["accumulated", "last_step", "log_softmax"]
"""A hypothesis's score: the sum of its raw outputs, the last of them alone, or the sum of its
log-probabilities, which is ordinary beam search."""


class Outputs(NamedTuple):
    """The best of each example's last beam, best first.

    An example's scores are NaN if any of its steps met NaN or +inf. See `require_finite`.
    """

    moves: Tensor  # [batch, n, steps]; -1 past an output's last move, which may be the end move
    scores: Tensor  # [batch, n]; -inf where an example has fewer outputs


class Kept(NamedTuple):
    """The next beam: [batch, width] each, best first."""

    score: Tensor
    parent: Tensor
    move: Tensor


class Ended(NamedTuple):
    """The hypotheses of a beam that have ended, and the move by which they did."""

    slots: Tensor  # [batch, width]; true for empty slots too
    move: int


class Step(NamedTuple):
    """What the next beam is chosen from."""

    number: int
    scores: Tensor  # [batch, width, moves]; the neighbours'
    task_state: Any
    ended: Ended | None


@torch.no_grad()
def n_best(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    *,
    beam_size: int,
    n: int,
    scoring: Scoring = "accumulated",
) -> Outputs:
    """Keep top(1..k) at each step, and return the n best complete outputs."""
    return search(scorer, inputs, task, lambda step: top(step.scores, beam_size), n, scoring)


def search(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    keep: Callable[[Step], Kept],
    n: int,
    scoring: Scoring,
) -> Outputs:
    """Move the beam as `keep` says, and return the first n outputs of the last one."""
    scorer_state, task_state = scorer.start(inputs), task.start()
    score = torch.zeros(len(task.lengths), 1, device=task.lengths.device)  # [batch, width]
    lengths, end, ended = task.lengths, end_move(task), None
    beams = []

    for step in range(task.steps):
        outputs, legal = scorer.score(scorer_state, step), task.legal(task_state, step)
        scores = scored(score, outputs, legal, scoring)
        if ended is not None:
            scores = carry_over(scores, ended.slots, ended.move, score, -torch.inf)
        score, parent, move = kept = keep(Step(step, scores, task_state, ended))
        beams.append(kept)
        if end is not None:
            ended = Ended((move == end) | (score == -torch.inf), end)
            lengths = lengths.clamp(max=step + 1).where(ended.slots.all(1), lengths)
            if all_over(lengths > step + 1, step):
                break
        if step + 1 < task.steps:
            scorer_state = scorer.advance(scorer_state, parent, move)
            task_state = task.advance(task_state, parent, move)

    moves, scores = _follow(beams, lengths.unsqueeze(1), n)
    if end is not None:  # an ended hypothesis has repeated its end move
        after_end = pad(moves[:, :, :-1] == end, (1, 0))
        moves = pad(moves.masked_fill(after_end, -1), (0, task.steps - len(beams)), value=-1)
    return Outputs(moves, scores)


def penalized(outputs: Outputs, length_penalty: float) -> Outputs:
    """Divide each output's score by its number of moves to that power, and rank them anew."""
    lengths = (outputs.moves >= 0).sum(2).clamp(min=1).to(outputs.scores.dtype)
    scores = outputs.scores / lengths**length_penalty
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    return Outputs(take_parents(outputs.moves, order), scores)


def require_finite(scores: Tensor, who: str = "The model") -> None:
    """Raise unless each example's best score is finite. `scores` is [batch, n], best first.

    A NaN ranks above every number, so the best score answers for the rest. This waits for a GPU.
    """
    if not scores[:, 0].isfinite().all():
        raise NonFiniteScores(
            f"{who} gives scores that are NaN or infinite, so its output would mean nothing. "
            "If its training diverged, train it again with a lower lr."
        )


def scored(
    score: Tensor,  # [batch, width]
    outputs: Tensor,  # [batch, width, moves]
    legal: Tensor | None,
    scoring: Scoring,
) -> Tensor:  # [batch, width, moves]; the neighbours' scores
    if scoring == "log_softmax":
        outputs = log_probabilities(outputs, legal)
    return neighbour_scores(score, outputs, legal, accumulate=scoring != "last_step")


def top(scores: Tensor, k: int) -> Kept:
    """The k best of [batch, width, moves]."""
    index, moves = best(scores, k), scores.shape[2]
    return Kept(scores.flatten(1).gather(1, index), index // moves, index % moves)


def log_probabilities(outputs: Tensor, legal: Tensor | None) -> Tensor:
    """Over each hypothesis's legal moves: [batch, width, moves]."""
    if legal is not None:
        outputs = outputs.where(legal, torch.finfo(outputs.dtype).min)
    return outputs.log_softmax(2)


def _follow(beams: list[Kept], lengths: Tensor, n: int) -> Outputs:
    """Walk back from the first n slots of each example's last beam. `lengths` is [batch, 1]."""
    first = torch.arange(n, device=lengths.device).expand(len(lengths), n)
    slot, moves = first, []
    for step, (_, parent, move) in reversed(list(enumerate(beams))):
        inside = step < lengths
        if move.shape[1] < n:  # an early beam may have fewer slots
            slot = slot.clamp(max=move.shape[1] - 1)
        moves.append(move.gather(1, slot).where(inside, -1))
        slot = parent.gather(1, slot).where(inside, first)

    by_step = [pad(score, (0, n - score.shape[1]), value=-torch.inf) for score, _, _ in beams]
    scores = torch.stack(by_step, dim=1)  # [batch, steps, n]
    last = scores.gather(1, (lengths - 1).unsqueeze(2).expand(-1, 1, n))[:, 0]
    # Under `last_step`, the last score would not show a NaN at an earlier step.
    ended = torch.arange(len(beams), device=lengths.device) >= lengths
    sound = ((scores[:, :, 0] < torch.inf) | ended).all(1, keepdim=True)
    return Outputs(torch.stack(moves[::-1], dim=2), last.where(sound, torch.nan))
