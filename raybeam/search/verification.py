"""Checks for a new task or scorer, to be called from its tests. Each raises an AssertionError."""

from collections.abc import Callable, Iterator, Sequence
from math import inf, isclose
from typing import Any, TypeVar

import torch
from torch import Tensor

from raybeam.errors import InputError
from raybeam.search.guards import Guard, component_name
from raybeam.search.interfaces import Inputs, Scorer, Task

Example = TypeVar("Example")
Moves = tuple[int, ...]
Extension = tuple[Tensor, Tensor]  # parent and move, [batch, width] each

MAX_NODES = 500_000
WIDTH = 3


def check_task(task: Task[Any], true_cost: Callable[[int, Moves], float]) -> None:
    """Check the dynamic oracle against an enumeration of every output of each example.

    `true_cost(example, moves)` is what a complete output costs. Each legal move's cost must be what
    it adds to the least of those that can still be reached.
    """
    for example in range(len(task.lengths)):
        *levels, outputs = _enumerate(task, example)
        least = {moves: float(true_cost(example, moves)) for moves in outputs}
        for before, level in reversed(list(zip(levels, [*levels[1:], outputs], strict=True))):
            reachable = dict.fromkeys(before, inf)
            for moves in level:
                reachable[moves[:-1]] = min(reachable[moves[:-1]], least[moves])
            for moves, claimed in level.items():
                if not isclose(claimed, due := least[moves] - reachable[moves[:-1]], abs_tol=1e-4):
                    where = f"in example {example}, move {moves[-1]} after {list(moves[:-1])}"
                    problem = f"is said to cost {claimed:g}, but costs {due:g}"
                    raise AssertionError(f"{component_name(task)}: {where} {problem}.")
            least = reachable


def _enumerate(task: Task[Any], example: int) -> Iterator[dict[Moves, float]]:
    """Level by level, all nodes with their last move's cost. The other examples move in step."""
    name, task = component_name(task), Guard(task).task
    state, level = task.start(), dict[Moves, float]({(): 0.0})
    yield level
    for step in range(int(task.lengths[example])):
        nodes = list(level)
        costs = task.costs(state, step)[example].expand(len(nodes), -1)  # [width, moves]
        legal = _legal(task, state, step, costs.unsqueeze(0))[example]
        if not legal.any(1).all():
            stuck = list(nodes[int(legal.any(1).int().argmin())])
            raise AssertionError(f"{name}: example {example} has no move after {stuck}.")
        if legal.sum() > MAX_NODES:
            raise InputError(f"Example {example} has over {MAX_NODES:,} outputs; take a smaller.")
        parent, move = legal.nonzero().T
        children = zip(parent.tolist(), move.tolist(), costs[legal].tolist(), strict=True)
        yield (level := {(*nodes[p], m): cost for p, m, cost in children})
        if step + 1 < task.lengths[example]:
            state = task.advance(state, *(t.repeat(len(task.lengths), 1) for t in (parent, move)))


@torch.no_grad()
def check_scorer(
    scorer: Scorer[Inputs, Any],
    examples: Sequence[Example],
    collate: Callable[[Sequence[Example]], tuple[Inputs, Task[Any]]],
    *,
    tolerance: float = 1e-4,
) -> None:
    """A hypothesis's scores must depend neither on the batch's other examples, nor on its slot.

    `collate` makes a batch's inputs and task of some examples, which should differ in length. Put a
    scorer with dropout in evaluation mode first.
    """
    generator = torch.Generator().manual_seed(0)
    inputs, task = collate(examples)
    walk = list(_random_walk(scorer, inputs, task, generator))
    together = _scores(scorer, inputs, task, walk)
    for step, scores in enumerate(together):
        if not scores.isfinite().all():
            problem = "are not all finite, as they must be even past an example's end"
            raise AssertionError(f"{component_name(scorer)}: The scores at step {step} {problem}.")

    def compare(ours: list[Tensor], theirs: list[Tensor], example: int, fault: str) -> None:
        for step, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            if not torch.allclose(a, b, rtol=tolerance, atol=tolerance):
                where = f"The scores of example {example} at step {step}"
                raise AssertionError(f"{component_name(scorer)}: {where} depend on {fault}.")

    for i, example in enumerate(examples):
        length = int(task.lengths[i])
        own = [(parent[i : i + 1], move[i : i + 1]) for parent, move in walk[: length - 1]]
        alone = _scores(scorer, *collate([example]), own)
        compare(alone, _scores(scorer, *collate([example]), own), i, "chance, or on earlier calls")
        compare(alone, [scores[i : i + 1] for scores in together[:length]], i, "the batch's others")

        slots = torch.arange(WIDTH, device=task.lengths.device)
        orders = [slots[:1], *(slots.roll(1 + step % 2) for step in range(len(own)))]
        shuffled = [
            (before.argsort()[parent[:, order]], move[:, order])
            for (parent, move), before, order in zip(own, orders, orders[1:], strict=False)
        ]
        expected = [scores[:, order] for scores, order in zip(alone, orders, strict=True)]
        found = _scores(scorer, *collate([example]), shuffled)
        compare(expected, found, i, "the order of the beam")


def _random_walk(
    scorer: Scorer[Any, Any], inputs: Any, task: Task[Any], generator: torch.Generator
) -> Iterator[Extension]:
    guard = Guard(task)
    scorer, task = guard.scorer(scorer), guard.task
    scorer_state, task_state = scorer.start(inputs), task.start()
    for step in range(task.steps - 1):
        legal = _legal(task, task_state, step, scorer.score(scorer_state, step))
        odds = legal.flatten(1).cpu() + 1e-20  # an example that has ended may have no legal move
        index = torch.multinomial(odds, WIDTH, replacement=True, generator=generator)
        index, moves = index.to(legal.device), legal.shape[2]
        parent, move = index // moves, index % moves
        yield parent, move
        scorer_state = scorer.advance(scorer_state, parent, move)
        task_state = task.advance(task_state, parent, move)


def _scores(
    scorer: Scorer[Any, Any], inputs: Any, task: Task[Any], walk: list[Extension]
) -> list[Tensor]:
    scorer = Guard(task).scorer(scorer)
    state = scorer.start(inputs)
    scores = [scorer.score(state, 0)]
    for step, (parent, move) in enumerate(walk, start=1):
        state = scorer.advance(state, parent, move)
        scores.append(scorer.score(state, step))
    return scores


def _legal(task: Task[Any], state: Any, step: int, like: Tensor) -> Tensor:
    """[batch, width, moves], where `like` has that width and those moves."""
    legal = task.legal(state, step)
    everything = like.new_ones(len(task.lengths), *like.shape[1:], dtype=torch.bool)
    return everything if legal is None else everything & legal
