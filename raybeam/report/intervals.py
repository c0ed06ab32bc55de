"""How far a contrast between cells might move with other seeds and other dev sentences."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def combine(cells: Iterable[tuple[float, Mapping[int, Floats]]]) -> Floats:
    """Weigh cells, each of which has correct tokens per sentence by seed: [seeds, sentences].

    A cell that lacks seeds stands at its mean there, and departs from it further at the others,
    so that its mean, and about its variance, are those of the seeds that it has.
    """
    cells = list(cells)
    seeds = sorted({seed for _, correct in cells for seed in correct})
    terms = []
    for weight, correct in cells:
        mean, scale = np.mean(list(correct.values()), axis=0), len(seeds) / len(correct)
        terms.append([weight * (mean + scale * (correct.get(s, mean) - mean)) for s in seeds])
    return np.sum(terms, axis=0)


def interval(correct: Floats, tokens: Floats) -> Interval:
    """A 95% interval in points, from [seeds, sentences] and [sentences].

    Seeds and sentences are resampled by the jackknife: each is left out in turn, from all cells
    at once. A percentile bootstrap over three seeds would be far too narrow, so each source's
    standard error is widened by its own Student quantile, and the two add in squares.
    """
    seeds, sentences = correct.shape
    totals = correct.sum(1, keepdims=True)
    by_seed = 100 * totals / tokens.sum()  # [seeds, 1]
    estimate = float(by_seed.mean())
    if sentences == 1:
        return Interval(estimate, -np.inf, np.inf)
    left_out = 100 * (totals - correct) / (tokens.sum() - tokens)
    pseudo = sentences * by_seed - (sentences - 1) * left_out  # as if each were a sample's mean

    square = _quantile(sentences) ** 2 * pseudo.mean(0).var(ddof=1) / sentences
    if seeds > 1:
        # Seeds also differ by their luck on single sentences, which has just been counted.
        luck = (pseudo - pseudo.mean(0)).var(1, ddof=1).sum() / (seeds - 1) / sentences
        square += _quantile(seeds) ** 2 * max(by_seed.var(ddof=1) - luck, 0) / seeds
    return Interval(estimate, estimate - square**0.5, estimate + square**0.5)


def _quantile(samples: int) -> float:
    return stdtrit(samples - 1, 0.975)
