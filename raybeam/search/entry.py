"""The public search functions, which take components by name and check what they return."""

from collections.abc import Mapping
from functools import partial
from math import isfinite
from typing import Any, NamedTuple, TypeVar, get_args

from torch import Tensor

from raybeam.config.components import built_in
from raybeam.config.recipes import PRESETS
from raybeam.errors import InputError, suggest
from raybeam.search.decoding import Scoring, n_best, penalized
from raybeam.search.guards import Guard, guarded_n_best
from raybeam.search.interfaces import Inputs, Loss, Scorer, Strategy, Task
from raybeam.search.rollout import Rollout, UpdateRule
from raybeam.search.rollout import rollout as plain_rollout

T = TypeVar("T")

LOSSES: dict[str, Loss] = {name: loss.load() for name, loss in built_in("loss").items()}
STRATEGIES: dict[str, Strategy] = {  # those that need no trainer to tell them the epoch
    name: one.load() for name, one in built_in("strategy").items() if not one.epoch_parameters()
}
NO_PRESET: dict[str, Any] = {"beam_size": None, "strategy": "continue", "loss": "log_neighbors"}
NO_EPOCH = (
    "The strategy 'mixed' changes with the epoch, which only raybeam's trainer knows. In your own "
    "loop, follow the oracle with probability p by passing strategy=lambda n: "
    "raybeam.Transition(n.top_k.replace(torch.rand_like(n.target.cost) < p, n.cheapest))"
)


def rollout(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    *,
    preset: str | None = None,
    beam_size: int | None = None,
    strategy: str | Strategy | None = None,
    loss: str | Loss | None = None,
    accumulate_scores: bool = True,
    update_rule: UpdateRule = "always",
    check: bool = True,
) -> Rollout:
    """Run the beam over a batch, and charge the loss at every beam that it visits.

    A `preset` fills in the beam size, strategy and loss that are not given. Without one, give a
    beam size; the strategy is then "continue" and the loss "log_neighbors".

    Call `backward` on the sum or mean of the result's `loss`, which is [batch]. With `check`, a
    wrong shape or an illegal move raises an InputError that names the component at fault.
    """
    defaults = NO_PRESET if preset is None else named("preset", preset, PRESETS)
    beam_size = defaults["beam_size"] if beam_size is None else beam_size
    strategy = defaults["strategy"] if strategy is None else strategy
    loss = defaults["loss"] if loss is None else loss
    if beam_size is None:
        raise InputError("rollout needs a beam_size or a preset.")
    _check_arguments(beam_size, "update_rule", update_rule, get_args(UpdateRule))
    if strategy == "mixed":
        raise InputError(NO_EPOCH)
    strategy, loss = named("strategy", strategy, STRATEGIES), named("loss", loss, LOSSES)
    if check:
        guard = Guard(task)
        scorer, task = guard.scorer(scorer), guard.task
        strategy, loss = guard.strategy(strategy), guard.loss(loss)
    run = partial(plain_rollout, beam_size=beam_size, strategy=strategy, loss=loss)
    return run(scorer, inputs, task, accumulate_scores=accumulate_scores, update_rule=update_rule)


def decode(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    *,
    beam_size: int,
    scoring: Scoring = "accumulated",
    check: bool = True,
) -> Tensor:
    """Beam search: the best output's moves, [batch, steps]. Past the output's end they are -1.

    With `check`, scores that are NaN or infinite raise an InputError too.
    """
    _check_arguments(beam_size, "scoring", scoring, get_args(Scoring))
    search = guarded_n_best if check else n_best
    return search(scorer, inputs, task, beam_size=beam_size, n=1, scoring=scoring).moves[:, 0]


class SearchOutputs(NamedTuple):
    """Each example's n best outputs, best first. One that does not exist has no moves."""

    moves: Tensor  # [batch, n, steps]; -1 past an output's end
    scores: Tensor  # [batch, n]; -inf for an output that does not exist
    lengths: Tensor  # [batch, n]; in moves, of which the end move is one


def search_outputs(
    scorer: Scorer[Inputs, Any],
    inputs: Inputs,
    task: Task[Any],
    *,
    beam_size: int,
    n: int | None = None,
    scoring: Scoring = "accumulated",
    length_penalty: float = 0.0,
    check: bool = True,
) -> SearchOutputs:
    """Beam search: the n best outputs of the last beam, or all of them.

    The search is that of `decode`. After it, each score is divided by length ** length_penalty,
    and the outputs are ranked by the result.
    """
    _check_arguments(beam_size, "scoring", scoring, get_args(Scoring))
    if n is not None and not 1 <= n <= beam_size:
        raise InputError(f"n must be from 1 to beam_size, which is {beam_size}, not {n}.")
    if not isfinite(length_penalty):
        raise InputError(f"length_penalty must be a finite number, not {length_penalty}.")
    search = guarded_n_best if check else n_best
    last_beam = search(scorer, inputs, task, beam_size=beam_size, n=beam_size, scoring=scoring)
    moves, scores = (part[:, :n] for part in penalized(last_beam, length_penalty))
    moves = moves.masked_fill(scores.isneginf().unsqueeze(2), -1)
    return SearchOutputs(moves, scores, (moves >= 0).sum(2))


def named(kind: str, component: str | T, known: Mapping[str, T]) -> T:
    if isinstance(component, str) and component not in known:
        raise InputError(f"Unknown {kind} {component!r}. {suggest(component, known)}")
    return known[component] if isinstance(component, str) else component


def _check_arguments(beam_size: int, name: str, value: str, choices: tuple[str, ...]) -> None:
    if beam_size < 1:
        raise InputError(f"beam_size must be at least 1, not {beam_size}.")
    named(name, value, dict.fromkeys(choices))
