"""Illustrate the theorems of "Learning Beam Search Policies via Imitation Learning" (2018).

python analysis/regret.py regret.png

A linear scorer learns to tag generated sequences by projected online gradient descent, one example
per round. For fixed beams, both losses are convex in its parameters θ, so it has no regret.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from raybeam.search.beam import Neighbours
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.search.interfaces import Strategy, Transition
from raybeam.search.rollout import rollout
from raybeam.tasks.tagging import Tagging

STEPS, LABELS, INPUTS, K = 4, 4, 6, 2
FEATURES = INPUTS + LABELS
RADIUS = 8.0  # the bound on θ's norm
DELTA = 0.05  # the chance that Theorem 2's bound may fail
FRESH = 200  # examples on which each round's expected loss is estimated

# Features have a norm of at most 1, so after t steps two scores differ by at most 2·RADIUS·t, and
# two costs by at most t. That bounds an example's loss before anything has been seen.
U = {
    "log_neighbors": sum(math.log(K * LABELS) + 2 * RADIUS * t for t in range(1, STEPS + 1)),
    "upper_bound": sum(t * (1 + 2 * RADIUS * t) for t in range(1, STEPS + 1)),
}


class Examples(NamedTuple):
    inputs: Tensor  # [batch, steps, INPUTS]
    gold: Tensor  # [batch, steps]


@dataclass(frozen=True)
class LinearScorer:
    """Its state is the inputs, and each hypothesis's last label as [batch, width, LABELS]."""

    theta: Tensor  # [FEATURES, LABELS]

    def start(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return inputs, torch.zeros(len(inputs), 1, LABELS)

    def score(self, state: tuple[Tensor, Tensor], step: int) -> Tensor:
        inputs, last = state
        here = inputs[:, step, None].expand(-1, last.shape[1], -1)
        return normalize(torch.cat([here, last], dim=2), dim=2) @ self.theta

    def advance(
        self, state: tuple[Tensor, Tensor], parent: Tensor, move: Tensor
    ) -> tuple[Tensor, Tensor]:
        return state[0], one_hot(move, LABELS).float()


def generate(teacher: Tensor, count: int) -> Examples:
    """Each gold label is a noisy choice of a hidden linear scorer, given the label before."""
    inputs, scorer, gold = torch.randn(count, STEPS, INPUTS) / 2, LinearScorer(teacher), []
    state = scorer.start(inputs)
    for step in range(STEPS):
        gold.append(scorer.score(state, step)[:, 0].softmax(1).multinomial(1))
        state = scorer.advance(state, torch.zeros_like(gold[-1]), gold[-1])
    return Examples(inputs, torch.cat(gold, dim=1))


def losses(theta: Tensor, examples: Examples, strategy: Strategy, loss: str) -> Tensor:  # [batch]
    task = Tagging(examples.gold, torch.full([len(examples.gold)], STEPS), LABELS)
    scorer = LinearScorer(theta)
    return rollout(
        scorer, examples.inputs, task, beam_size=K, strategy=strategy, loss=LOSSES[loss]
    ).loss


class Recording:
    """Wraps a strategy and records the beams that it chooses."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self.beams: list[Tensor] = []  # steps − 1 × [batch, K]
        self.increases: list[Tensor] = []  # steps − 1 × [batch]

    def __call__(self, neighbours: Neighbours) -> Transition:
        transition = self.strategy(neighbours)
        self.beams.append(transition.beam.index)
        self.increases.append(neighbours.cost_increase)
        return transition


def replaying(beams: Tensor) -> Strategy:
    """A strategy that visits the given beams, [batch, steps − 1, K], whatever their scores."""
    remaining = iter(beams.unbind(1))
    return lambda neighbours: Transition(neighbours.pick(next(remaining)))


def project(theta: Tensor) -> Tensor:
    return (theta / max(1.0, theta.detach().norm().item() / RADIUS)).detach().requires_grad_()


def learn_online(
    teacher: Tensor, strategy: str, loss: str, rounds: int
) -> tuple[pd.DataFrame, Examples, Tensor]:
    """Return each round's measures, its example, and the beams that were visited on it."""
    theta, squares, rows, seen = project(torch.zeros(FEATURES, LABELS)), 1e-12, [], []
    for _ in range(rounds):
        examples = generate(teacher, 1 + FRESH)  # only the first is learnt from
        recording = Recording(STRATEGIES[strategy])
        incurred = losses(theta, examples, recording, loss)
        (gradient,) = torch.autograd.grad(incurred[0], theta)
        squares += gradient.square().sum().item()  # steps of this size keep regret within O(√m)
        theta = project(theta - RADIUS / math.sqrt(squares) * gradient)

        interrupted = torch.stack(recording.increases).any(0).float().mean()
        rows.append([incurred[0].item(), incurred[1:].mean().item(), interrupted.item()])
        seen.append([examples.inputs[0], examples.gold[0], torch.stack(recording.beams)[:, 0]])
    inputs, gold, beams = map(torch.stack, zip(*seen, strict=True))
    measures = pd.DataFrame(rows, range(1, rounds + 1), ["observed", "expected", "interrupted"])
    return measures, Examples(inputs, gold), beams


def best_in_hindsight(examples: Examples, beams: Tensor, loss: str) -> tuple[float, float]:
    """Return a lower and an upper bound on the least mean loss of any fixed θ on these beams.

    The loss is convex, so it lies above each of its tangent planes and above their weighted mean,
    whose minimum on the ball is known. That gives the lower bound.
    """
    theta, squares, lowest = project(torch.zeros(FEATURES, LABELS)), 1e-12, math.inf
    slope, height, floor = torch.zeros_like(theta), 0.0, 0.0
    for i in range(300):
        value = losses(theta, examples, replaying(beams), loss).mean()
        (gradient,) = torch.autograd.grad(value, theta)
        weight = 5 / (i + 5)  # later planes lie nearer the least value
        slope += weight * (gradient - slope)
        height += weight * ((value - (gradient * theta).sum()).item() - height)
        lowest, floor = min(lowest, value.item()), max(floor, height - RADIUS * slope.norm().item())
        squares += gradient.square().sum().item()
        theta = project(theta - RADIUS / math.sqrt(squares) * gradient)
    return floor, lowest


def measure(loss: str, rounds: int) -> pd.DataFrame:
    """Return the means over the first m rounds, for several values of m."""
    torch.manual_seed(0)
    teacher = 4 * torch.randn(FEATURES, LABELS)
    measures, (inputs, gold), beams = learn_online(teacher, "continue", loss, rounds)
    for strategy in "stop", "reset":
        measures[strategy] = learn_online(teacher, strategy, loss, rounds)[0].interrupted
    marks = np.unique(np.geomspace(10, rounds, 8).round().astype(int))
    means = measures.drop(columns="interrupted").expanding().mean().loc[marks].rename_axis("m")
    best = [best_in_hindsight(Examples(inputs[:m], gold[:m]), beams[:m], loss) for m in marks]
    floor, lowest = np.transpose(best)
    return means.assign(
        regret=means.observed - lowest,
        regret_at_most=means.observed - floor,
        bound=means.observed + U[loss] * np.sqrt(2 * math.log(1 / DELTA) / marks),
    )


def draw(loss: str, means: pd.DataFrame, regret: Axes, bound: Axes, cuts: Axes) -> None:
    regret.plot(means.regret, "o-", color="#0072B2", label="against the best θ found")
    regret.plot(means.regret_at_most, ":", color="#0072B2", label="at most, against any θ")
    regret.set(title=f"{loss}: Theorem 1", ylabel="average regret", ylim=0)
    bound.plot(means.bound, "--", color="black", label=f"bound: u={U[loss]:.0f}, δ={DELTA}")
    bound.plot(means.expected, "s-", color="#D55E00", label="expected")
    bound.plot(means.observed, "o:", color="#0072B2", label="observed", markersize=4)
    bound.set(title=f"{loss}: Theorem 2", ylabel="mean loss", yscale="log", ylim=0.7)
    cuts.plot(means["stop"], "^-", color="#009E73", label="stop: cut short")
    cuts.plot(
        means["reset"], "s--", color="#D55E00", label="reset: reset at least once", markersize=4
    )
    cuts.set(title=f"{loss}: no bound claimed", ylabel="share of trajectories", ylim=0)
    for panel in regret, bound, cuts:
        panel.set(xlabel="rounds m", xscale="log")
        panel.legend(frameon=False, loc="lower left" if panel is bound else "best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", type=Path, help="the file to draw, such as regret.png")
    parser.add_argument("--rounds", type=int, default=2000)
    options = parser.parse_args()
    if options.rounds < 10:
        parser.error("--rounds must be at least 10")

    torch.set_num_threads(1)
    figure = Figure(figsize=(12, 7), layout="constrained")
    for loss, panels in zip(U, figure.subplots(len(U), 3), strict=True):
        means = measure(loss, options.rounds)
        print(f"{loss}\n{means.round(3)}\n")
        draw(loss, means, *panels)
    figure.supxlabel(f"Means over the first m rounds. Generated data, one seed, k={K}.", size=10)
    figure.savefig(options.picture, dpi=120)


if __name__ == "__main__":
    main()
