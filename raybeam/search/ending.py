"""Hypotheses that end, in a task that has an `end_move`. docs/method.md states the rule."""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import torch
from torch import Tensor

from raybeam.search.beam import Neighbours, Nodes, take_parents
from raybeam.search.interfaces import Task

ASK_EVERY = 4  # steps, on a device that the host must wait for


def end_move(task: Task[Any]) -> int | None:
    """The move that ends a hypothesis, or None if all of an example's outputs are equally long."""
    return getattr(task, "end_move", None)


def all_over(running: Tensor, step: int) -> bool:
    """Whether no example is known to run after this step. A late answer changes no result."""
    return is_readable(running) and _asks(running.device, step) and not running.any()


def is_readable(x: Tensor) -> bool:
    """Whether the host can read its values, as it cannot on `meta` or while a graph is captured."""
    return not (x.is_meta or (x.is_cuda and torch.cuda.is_current_stream_capturing()))


def _asks(device: torch.device, step: int) -> bool:
    return device.type == "cpu" or (step + 1) % ASK_EVERY == 0


def carry_over(
    values: Tensor,  # [batch, width or 1, moves]; the neighbours' scores or costs
    ended: Tensor,  # [batch, width]
    end: int,
    own: Tensor,  # [batch, width]
    absent: float,
) -> Tensor:  # [batch, width, moves]
    """Leave an ended hypothesis one neighbour, itself, in the place of the end move."""
    at_end = own.where(ended, values[:, :, end])
    values = torch.where(ended.unsqueeze(2), absent, values)
    values[:, :, end] = at_end
    return values


@dataclass(frozen=True)
class EndingNeighbours(Neighbours):
    """The neighbours of a beam in which hypotheses may have ended."""

    ended: Tensor  # [batch, width]; true for empty slots too

    @cached_property
    def target(self) -> Nodes:
        """g, the cheapest neighbour, [batch, 1]. Ties go to the first parent, then higher score."""
        least = self.move_costs.amin(2)  # [batch, width]
        parent = (self.beam.cost + least).argmin(1, keepdim=True)
        optimal = take_parents(self.move_costs, parent)[:, 0] == least.gather(1, parent)
        scores = take_parents(self.scores.detach().view_as(self.move_costs), parent)[:, 0]
        move = scores.nan_to_num().where(optimal, -inf).argmax(1, keepdim=True)
        return self.pick(parent * self.moves + move)

    @property
    def _least_cost(self) -> Tensor:
        """An oracle need not foresee the limit, so a beam's true cost shows only in g."""
        return self.target.cost.squeeze(1)


class Endings:
    """Which hypotheses of a rollout have ended, and the beam with which each example was over."""

    def __init__(self, end: int, root: Nodes, k: int) -> None:
        self._end, self._k = end, k
        self._w = torch.full_like(root.index, k)
        self._ended = torch.zeros_like(root.index, dtype=torch.bool)  # [batch, width]
        self._last_beam = root.first(k)
        self.over = self._ended[:, 0]  # [batch]; stays false if the strategy stops the example

    def neighbours(self, beam: Nodes, scores: Tensor, costs: Tensor) -> Neighbours:
        """The live hypotheses' children, and the ended hypotheses themselves."""
        return self._neighbours(beam, scores, costs, self._ended, self._w)

    def still_running(self, running: Tensor, beam: Nodes, move: Tensor, at_limit: Tensor) -> Tensor:
        """Take note of the beam that this step's `move` led to. Returns [batch]."""
        self._ended = (move == self._end) | (beam.cost == inf)
        over = running & (self._ended.all(1) | at_limit)
        self._last_beam = self._last_beam.replace(over.unsqueeze(1), beam)
        self.over = self.over | over
        return running & ~over

    def last_step(self, moves: int) -> Neighbours:
        """Each example's last beam as its own neighbours, with w = 1."""
        beam = self._last_beam
        ended = torch.ones_like(beam.index, dtype=torch.bool)
        scores, costs = beam.score.new_zeros(1, 1, moves), beam.cost.new_zeros(1, 1, moves)
        return self._neighbours(beam, scores, costs, ended, torch.ones_like(self._w))

    def _neighbours(
        self, beam: Nodes, scores: Tensor, costs: Tensor, ended: Tensor, w: Tensor
    ) -> Neighbours:
        scores = carry_over(scores, ended, self._end, beam.score, -inf)
        costs = carry_over(costs, ended, self._end, torch.zeros_like(beam.cost), inf)
        return EndingNeighbours(beam, scores.flatten(1), costs, self._k, w, ended)
