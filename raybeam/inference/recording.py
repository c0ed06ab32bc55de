"""Recording one sentence's search step by step, for the picture of the beam."""

from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raybeam.search.beam import Neighbours, Nodes, neighbour_scores
from raybeam.search.decoding import Scoring, log_probabilities, require_finite
from raybeam.search.ending import EndingNeighbours
from raybeam.search.interfaces import Scorer, Task, Transition
from raybeam.search.rollout import rollout


class BeamEntry(NamedTuple):
    parent: int  # its slot in the beam before
    move: int
    score: float
    cost: float


class Snapshot(NamedTuple):
    beam: list[BeamEntry]  # best first
    dropped: BeamEntry | None  # g, if a better output could be reached from it than from the beam
    dropped_rank: int  # among all neighbours, from 1


@torch.no_grad()
def record_search(
    scorer: Scorer[Any, Any], inputs: Any, task: Task[Any], k: int, scoring: Scoring
) -> list[Snapshot]:
    """Decoding moves as `continue` does, so this is a rollout whose loss only records."""
    steps = []

    def rescored(n: Neighbours) -> Neighbours:
        """Apply `scoring` to the raw outputs, which the rollout is asked not to accumulate."""
        outputs = n.scores.view(1, -1, n.moves)
        legal = outputs != -inf
        if scoring == "log_softmax":
            outputs = log_probabilities(outputs, legal)
        scores = neighbour_scores(n.beam.score, outputs, legal, accumulate=scoring != "last_step")
        if isinstance(n, EndingNeighbours):  # an ended hypothesis's score is final
            scores = n.scores.view_as(scores).where(n.ended.unsqueeze(2), scores)
        return replace(n, scores=scores.flatten(1))

    def record(n: Neighbours) -> Tensor:
        n = rescored(n)
        require_finite(n.top_k.score)
        (target,) = _listed(n.target, n.moves)
        lost = target.cost < n.top_k.cost.min()
        rank = 1 + int((n.scores > n.target.score).sum())
        steps.append(Snapshot(_listed(n.top_k, n.moves), target if lost else None, rank))
        return torch.zeros(1)

    def move(n: Neighbours) -> Transition:
        return Transition(rescored(n).top_k)

    result = rollout(
        scorer, inputs, task, beam_size=k, strategy=move, loss=record, accumulate_scores=False
    )
    return steps[: int(result.steps)]  # without those after the example was over


def _listed(nodes: Nodes, moves: int) -> list[BeamEntry]:
    slots = zip(*(t[0].tolist() for t in (nodes.index, nodes.score, nodes.cost)), strict=True)
    return [
        BeamEntry(index // moves, index % moves, score, cost)
        for index, score, cost in slots
        if score > -inf
    ]
