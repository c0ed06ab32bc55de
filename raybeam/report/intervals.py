"""Confidence intervals for a contrast between cells, over both seeds and dev sentences."""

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
    """Return the weighted sum of cells, [seeds, sentences]. A cell maps seeds to correct counts.

    A missing seed is replaced by the cell's mean, and the other seeds' deviations are scaled up.
    This preserves the cell's mean and, approximately, the variance of that mean.
    """
    cells = list(cells)
    seeds = sorted({seed for _, correct in cells for seed in correct})
    terms = []
    for weight, correct in cells:
        mean, scale = np.mean(list(correct.values()), axis=0), len(seeds) / len(correct)
        terms.append([weight * (mean + scale * (correct.get(s, mean) - mean)) for s in seeds])
    return np.sum(terms, axis=0)


def interval(correct: Floats, tokens: Floats) -> Interval:
    """Return a 95% interval in points. `correct` is [seeds, sentences], `tokens` is [sentences].

    Seeds and sentences are resampled by the jackknife: each is left out in turn, from all cells
    at once. A percentile bootstrap over three seeds would be far too narrow, so each source's
    standard error is widened by its own Student quantile, and the two add in quadrature.
    """
    seeds, sentences = correct.shape
    totals = correct.sum(1, keepdims=True)
    by_seed = 100 * totals / tokens.sum()  # [seeds, 1]
    estimate = float(by_seed.mean())
    if sentences == 1:
        return Interval(estimate, -np.inf, np.inf)
    left_out = 100 * (totals - correct) / (tokens.sum() - tokens)
    pseudo = sentences * by_seed - (sentences - 1) * left_out  # the jackknife's pseudo-values

    square = _quantile(sentences) ** 2 * pseudo.mean(0).var(ddof=1) / sentences
    if seeds > 1:
        # Part of the variance between seeds is noise on single sentences, already counted above.
        noise = (pseudo - pseudo.mean(0)).var(1, ddof=1).sum() / (seeds - 1) / sentences
        square += _quantile(seeds) ** 2 * max(by_seed.var(ddof=1) - noise, 0) / seeds
    return Interval(estimate, estimate - square**0.5, estimate + square**0.5)


def _quantile(samples: int) -> float:
    return stdtrit(samples - 1, 0.975)
