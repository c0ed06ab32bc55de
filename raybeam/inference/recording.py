"""Recording one sentence's search step by step, for the picture of the beam."""

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raybeam.search import STRATEGIES, Neighbours, Nodes, Scorer, Task, rollout
from raybeam.search.decoding import Scoring, log_probabilities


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
    scorer: Scorer[Any, Any], inputs: Any, task: Task[Any], beam_size: int, scoring: Scoring
) -> list[Snapshot]:
    """Decoding moves as `continue` does, so this is a rollout whose loss only records."""
    steps = []

    def record(n: Neighbours) -> Tensor:
        (target,) = _listed(n.target, n.moves)
        lost = target.cost < n.top_k.cost.min()
        rank = 1 + int((n.scores > n.target.score).sum())
        steps.append(Snapshot(_listed(n.top_k, n.moves), target if lost else None, rank))
        return torch.zeros(1)

    rollout(
        _Normalized(scorer, task) if scoring == "log_softmax" else scorer,
        inputs,
        task,
        beam_size=beam_size,
        strategy=STRATEGIES["continue"],
        loss=record,
        accumulate_scores=scoring != "last_step",
    )
    return steps


def _listed(nodes: Nodes, moves: int) -> list[BeamEntry]:
    slots = zip(*(t[0].tolist() for t in (nodes.index, nodes.score, nodes.cost)), strict=True)
    return [
        BeamEntry(index // moves, index % moves, score, cost)
        for index, score, cost in slots
        if score > -inf
    ]


@dataclass(frozen=True)
class _Normalized:
    """A scorer whose outputs are log-probabilities. It follows the task to know what is legal."""

    scorer: Scorer[Any, Any]
    task: Task[Any]

    def start(self, inputs: Any) -> tuple[Any, Any]:
        return self.scorer.start(inputs), self.task.start()

    def score(self, state: tuple[Any, Any], step: int) -> Tensor:
        return log_probabilities(self.scorer.score(state[0], step), self.task.legal(state[1], step))

    def advance(self, state: tuple[Any, Any], parent: Tensor, move: Tensor) -> tuple[Any, Any]:
        scorer_state = self.scorer.advance(state[0], parent, move)
        return scorer_state, self.task.advance(state[1], parent, move)
