"""The intervals, on simulated runs."""

from statistics import mean, variance

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t, ttest_rel

from raybeam.report.intervals import combine, difference, interval_of, pseudo_values


def interval(correct, tokens):
    return interval_of(pseudo_values(correct, tokens))


def simulated_interval(rng, seeds, seed_sd, sentence_sd, gain=0.0):
    """Two methods on 200 sentences. Each has its own good and bad seeds, and sentences."""
    tokens = rng.integers(1, 30, 200)
    ease = rng.uniform(0.3, 0.7, 200)

    def method(lead, seeds):
        chance = ease + lead + rng.normal(0, sentence_sd, 200)
        return {s: rng.binomial(tokens, chance + rng.normal(0, seed_sd)) for s in range(seeds)}

    return interval(combine([(1, method(gain, seeds[0])), (-1, method(0, seeds[1]))]), tokens)


@pytest.mark.parametrize(
    ("seeds", "seed_sd", "sentence_sd"),
    [
        ((3, 3), 0.02, 0.0),
        ((3, 3), 0.005, 0.03),
        ((3, 3), 0.0, 0.0),
        ((3, 2), 0.01, 0.03),
        ((10, 10), 0.01, 0.03),
        ((1, 1), 0.0, 0.03),
    ],
)
def test_with_no_difference_about_95_intervals_in_100_cover_zero(seeds, seed_sd, sentence_sd):
    rng = np.random.default_rng(0)
    intervals = [simulated_interval(rng, seeds, seed_sd, sentence_sd) for _ in range(1000)]
    assert 0.91 <= np.mean([low <= 0 <= high for _, low, high in intervals]) <= 0.99


def test_a_true_difference_is_found():
    rng = np.random.default_rng(0)
    intervals = [simulated_interval(rng, (3, 3), 0.002, 0.01, gain=0.05) for _ in range(200)]
    estimates, lows, _ = zip(*intervals, strict=True)
    assert np.mean(estimates) == pytest.approx(5, abs=0.2)
    assert np.mean(np.array(lows) > 0) > 0.8


def test_what_both_sides_share_cancels():
    tokens = np.full(50, 100)
    correct = dict(enumerate(np.random.default_rng(0).integers(0, 98, (3, 50))))
    better = {seed: counts + 2 for seed, counts in correct.items()}
    assert interval(combine([(1, better), (-1, correct)]), tokens) == pytest.approx((2, 2, 2))


def documented_half_width(correct, tokens):
    """The formula of docs/results.md, term by term and in its letters."""
    S, N = correct.shape

    def d(s, without=None):
        kept = [i for i in range(N) if i != without]
        return 100 * sum(correct[s][kept]) / sum(tokens[kept])

    p = [[N * d(s) - (N - 1) * d(s, without=i) for i in range(N)] for s in range(S)]
    m = [mean(p[s][i] for s in range(S)) for i in range(N)]
    square = t.ppf(0.975, N - 1) ** 2 * variance(m) / N
    if S == 1:
        return square**0.5, None
    R = sum(variance([p[s][i] - m[i] for i in range(N)]) for s in range(S)) / ((S - 1) * N)
    B = variance([d(s) for s in range(S)])
    return (square + t.ppf(0.975, S - 1) ** 2 * max(B - R, 0) / S) ** 0.5, B > R


@pytest.mark.parametrize(
    ("leads", "seeds_count"), [([0], None), ([0, 0, 0], False), ([0, 1, 3], True)]
)
def test_the_interval_is_the_documented_one(leads, seeds_count):
    rng = np.random.default_rng(0)
    tokens, noise = rng.integers(5, 30, 40), rng.integers(-2, 3, 40)
    correct = np.array([rng.permutation(noise) + lead for lead in leads], dtype=float)
    half_width, exceeds_noise = documented_half_width(correct, tokens)
    centre = 100 * correct.mean(0).sum() / tokens.sum()
    assert exceeds_noise == seeds_count
    assert interval(correct, tokens) == pytest.approx(
        (centre, centre - half_width, centre + half_width)
    )


def test_about_95_intervals_of_f1_in_100_cover_the_true_difference():
    """One method finds more spans and invents more, so the two denominators differ."""
    rng, methods = np.random.default_rng(0), [(0.8, 0.6), (0.7, 0.1)]
    true_f1 = [2 * 2 * found / (2 * found + invented + 2) for found, invented in methods]

    def method(gold, ease, found, invented):
        chance = found + ease + rng.normal(0, 0.01, (3, 1)) + rng.uniform(-0.05, 0.05, 200)
        correct = rng.binomial(gold, chance)
        predicted = correct + rng.poisson(invented, (3, 200))
        return pseudo_values(2 * correct, predicted + gold)

    covered = []
    for _ in range(1000):
        gold, ease = rng.poisson(2, 200), rng.uniform(-0.1, 0.1, 200)
        first, second = (method(gold, ease, *rates) for rates in methods)
        _, low, high = interval_of(first - second)
        covered.append(low <= 100 * (true_f1[0] - true_f1[1]) <= high)
    assert 0.93 <= np.mean(covered) <= 0.99


def span_evals(rng, gold):
    correct = rng.binomial(gold, 0.7, (3, len(gold)))
    predicted = correct + rng.poisson(0.5, correct.shape)
    counts = {
        "correct_spans": [*correct],
        "predicted_spans": [*predicted],
        "gold_spans": [gold] * 3,
    }
    f1 = 2 * correct.sum(1) / (predicted + gold).sum(1)
    return pd.DataFrame({"seed": range(3), "f1": f1, **counts})


def test_without_span_counts_the_interval_of_f1_is_a_paired_t_interval_over_seeds():
    rng = np.random.default_rng(0)
    gold = rng.poisson(2, 50)
    new, old = span_evals(rng, gold), span_evals(rng, gold)
    lead, over_seeds = 100 * (new.f1 - old.f1).mean(), ttest_rel(100 * new.f1, 100 * old.f1)
    assert difference(new, old, "f1").estimate == pytest.approx(lead)
    assert difference(new, old, "f1")[1:] != pytest.approx(over_seeds.confidence_interval())

    old["correct_spans"] = None
    assert difference(new, old[::-1], "f1") == pytest.approx(
        (lead, *over_seeds.confidence_interval())
    )
    assert difference(new[:1], old[:1], "f1")[1:] == (-np.inf, np.inf)
