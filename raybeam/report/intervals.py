"""Confidence intervals for a contrast between cells, over both seeds and dev sentences.

Seeds and sentences are resampled by the jackknife: each is left out in turn, from all cells at
once. docs/results.md gives the formula.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]
Values = Mapping[Any, Mapping[int, Floats]]  # by cell and seed, a pseudo-value for each sentence

RATIOS = {
    "accuracy": (["correct"], ["tokens"]),
    "f1": (["correct_spans", "correct_spans"], ["predicted_spans", "gold_spans"]),
}
"""The per-sentence columns of `evals/` that add up to a metric's numerator and denominator."""


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def difference(first: pd.DataFrame, second: pd.DataFrame, metric: str = "accuracy") -> Interval:
    """Return the first's lead over the second in points, with a paired 95% interval.

    Each has one row of `evals/` for each of its seeds, on the same split, and a column `seed`.
    """
    sides = ["first"] * len(first) + ["second"] * len(second)
    return contrast(
        values_of(pd.concat([first, second]), sides, metric), {"first": 1, "second": -1}
    )


def contrast(values: Values, weights: Mapping[Any, float]) -> Interval:
    """Return the weighted sum of some cells' scores, with its interval."""
    return interval_of(combine((weight, values[cell]) for cell, weight in weights.items()))


def values_of(evals: pd.DataFrame, cells: Iterable[Hashable], metric: str) -> Values:
    """Sort rows of `evals/` into their `cells`.

    If any row lacks the metric's counts, a row's one value is its score. Intervals are then over
    seeds alone.
    """
    rows = 100 * evals[[metric]].to_numpy(float)
    if len(evals) and has_counts(evals, metric):
        rows = pseudo_values(*(sum(np.stack([*evals[c]]) for c in side) for side in RATIOS[metric]))
    values: dict[Hashable, dict[int, Floats]] = {}
    for cell, seed, row in zip(cells, evals.seed, rows, strict=True):
        values.setdefault(cell, {})[seed] = row
    return values


def has_counts(evals: pd.DataFrame, metric: str) -> bool:
    columns = [column for side in RATIOS.get(metric, ()) for column in side]
    return bool(columns) and bool(evals.reindex(columns=columns).notna().all(axis=None))


def pseudo_values(numerators: Any, denominators: Any) -> Floats:
    """Return the jackknife's pseudo-values of a ratio of sums, in percent, [rows, sentences].

    They are shifted so that a row's mean is its ratio. So a contrast between ratios, whatever
    their denominators, is the mean of the same contrast between their pseudo-values.
    """
    above, below = numerators.sum(-1, keepdims=True), denominators.sum(-1, keepdims=True)
    left_out = (above - numerators) / np.maximum(below - denominators, 1)
    influence = (numerators.shape[-1] - 1) * (left_out.mean(-1, keepdims=True) - left_out)
    return 100 * (above / np.maximum(below, 1) + influence)


def combine(cells: Iterable[tuple[float, Mapping[int, Floats]]]) -> Floats:
    """Return the weighted sum of cells, [seeds, sentences]. A cell maps seeds to their values.

    A missing seed is replaced by the cell's mean, and the other seeds' deviations are scaled up.
    This preserves the cell's mean and, approximately, the variance of that mean.
    """
    cells = list(cells)
    seeds = sorted({seed for _, cell in cells for seed in cell})
    terms = []
    for weight, cell in cells:
        mean, scale = np.mean(list(cell.values()), axis=0), len(seeds) / len(cell)
        terms.append([weight * (mean + scale * (cell.get(s, mean) - mean)) for s in seeds])
    return np.sum(terms, axis=0)


def interval_of(pseudo: Floats) -> Interval:
    """Return a 95% interval for the mean of pseudo-values, [seeds, sentences].

    A percentile bootstrap over three seeds would be far too narrow, so each source's standard
    error is widened by its own Student quantile, and the two add in quadrature.
    """
    seeds, sentences = pseudo.shape
    estimate, square, noise = float(pseudo.mean()), 0.0 if pseudo.size > 1 else np.inf, 0.0
    if sentences > 1:
        square += _quantile(sentences) ** 2 * pseudo.mean(0).var(ddof=1) / sentences
    if seeds > 1:
        if sentences > 1:  # some variance between seeds is noise on sentences, counted above
            noise = (pseudo - pseudo.mean(0)).var(1, ddof=1).sum() / (seeds - 1) / sentences
        square += _quantile(seeds) ** 2 * max(pseudo.mean(1).var(ddof=1) - noise, 0) / seeds
    half_width = float(square**0.5)
    return Interval(estimate, estimate - half_width, estimate + half_width)


def _quantile(samples: int) -> float:
    return stdtrit(samples - 1, 0.975)
