"""Several searches as one: a rollout that gives each run of a stack its own strategy and loss.

Each distinct strategy is called once a step, and its answer is kept for its own runs. It sees the
whole batch, so that all share the terms of one `Neighbours`. A loss does not steer the search, so
each is called only once, at the end, with all steps along the batch. That halves a GPU's launches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from raybeam.search.beam import Neighbours, Nodes
from raybeam.search.interfaces import Inputs, Loss, Scorer, Strategy, Task, Transition
from raybeam.search.rollout import Rollout, UpdateRule, rollout


class Search(NamedTuple):
    """The arguments of `rollout` in which the runs of a stack may differ."""

    strategy: Strategy
    loss: Loss
    accumulate_scores: bool
    update_rule: UpdateRule


@dataclass(frozen=True)
class Groups:
    """Which examples of a batch search in which way."""

    strategies: dict[Strategy, Tensor]  # each with a mask of its examples, [batch, 1]
    losses: list[Loss]
    loss_index: Tensor  # [batch, 1]
    forgets: Tensor | None  # [batch, 1]; whether the example does not accumulate scores, if any
    spares: Tensor | None  # [batch, 1]; whether it is charged only on a cost increase, if any

    @classmethod
    def of(cls, searches: Sequence[Search], device: torch.device) -> Self:
        """Return the groups of a batch with one example for each search."""

        def column(values: Sequence[int]) -> Tensor:
            return torch.tensor(values, device=device).unsqueeze(1)

        strategies, losses, accumulates, rules = zip(*searches, strict=True)
        distinct, spares = list(dict.fromkeys(losses)), [rule != "always" for rule in rules]
        return cls(
            {
                own: column([own is other for other in strategies])
                for own in dict.fromkeys(strategies)
            },
            distinct,
            column([distinct.index(loss) for loss in losses]),
            None if all(accumulates) else ~column(accumulates),
            column(spares) if any(spares) else None,
        )

    def repeat(self, examples: int) -> Self:
        """Return the groups of a batch with so many examples in a row for each search."""

        def repeated(column: Tensor) -> Tensor:
            return column.expand(-1, examples).reshape(-1, 1)

        return type(self)(
            {strategy: repeated(mask) for strategy, mask in self.strategies.items()},
            self.losses,
            repeated(self.loss_index),
            None if self.forgets is None else repeated(self.forgets),
            None if self.spares is None else repeated(self.spares),
        )

    def rollout(
        self, scorer: Scorer[Inputs, Any], inputs: Inputs, task: Task[Any], beam_size: int
    ) -> Rollout:
        """The plain rollout, for a task whose hypotheses do not end."""
        steps: list[Neighbours] = []
        nothing = torch.zeros_like(task.lengths)

        def note(n: Neighbours) -> Tensor:
            steps.append(n)
            return nothing

        path = rollout(scorer, inputs, task, beam_size=beam_size, strategy=self._move, loss=note)
        visited = torch.arange(len(steps), device=nothing.device).unsqueeze(1) < path.steps
        return replace(path, loss=self._charges(_joined(steps)).where(visited, 0.0).sum(0))

    def _move(self, n: Neighbours) -> Transition:
        beam, stop = n.top_k, None
        for strategy, examples in self.strategies.items():
            own = strategy(n)
            if own.beam is not n.top_k:
                beam = beam.replace(examples, own.beam)
            if own.stop is not None:
                stops = own.stop & examples[:, 0]
                stop = stops if stop is None else stop | stops
        # The scores are read anew, so that the backward pass does not go through every strategy.
        score = n.scores.gather(1, beam.index)
        if self.forgets is not None:  # all that children inherit then is that a slot is empty
            score = score.masked_fill(self.forgets, 0.0)
        return Transition(replace(beam, score=score.masked_fill(beam.score == -inf, -inf)), stop)

    def _charges(self, n: Neighbours) -> Tensor:  # [steps, batch]
        batch = len(self.loss_index)
        each = torch.stack([loss(n).view(-1, batch) for loss in self.losses])
        charges = each.gather(0, self.loss_index.T.expand(1, each.shape[1], -1)).squeeze(0)
        if self.spares is None:
            return charges
        return charges.masked_fill(self.spares.T & ~n.cost_increase_at_w.view(-1, batch), 0.0)


def _joined(steps: list[Neighbours]) -> Neighbours:
    """Lay the steps along the batch. The root's beam is filled up with empty slots."""
    root, k = steps[0], steps[0].k
    scores = pad(root.scores, (0, (k - 1) * root.moves), value=-inf)
    steps = [replace(root, beam=root.beam.first(k), scores=scores), *steps[1:]]
    fields = [(n.beam.index, n.beam.score, n.beam.cost, n.scores, n.move_costs, n.w) for n in steps]
    index, score, cost, scores, move_costs, w = map(torch.cat, zip(*fields, strict=True))
    return Neighbours(Nodes(index, score, cost), scores, move_costs, k, w)
