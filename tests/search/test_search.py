"""Properties of the rollout and of decoding, and cases small enough to work out on paper."""

import itertools
import math
from dataclasses import dataclass

import pytest
import torch
from scorers import TinyScorer, batch_of, decoded, gradients, roll
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import raybeam
from raybeam.search.beam import best
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.search.rollout import rollout
from raybeam.tasks.tagging import Tagging

strategies = pytest.mark.parametrize("strategy", STRATEGIES)
losses = pytest.mark.parametrize("loss", LOSSES)


def sentences(lengths, labels):
    Xs = [torch.randn(length, labels, requires_grad=True) for length in lengths]
    return Xs, [torch.randint(labels, (length,)).tolist() for length in lengths]


def outputs_after(scorer, X, prefix):
    h = torch.zeros(len(scorer.A))
    for label in prefix:
        h = torch.tanh(scorer.A @ h + scorer.E[label])
    return X[len(prefix)] + scorer.W @ h


def by_the_book(scorer, X, gold, strategy, loss, k, accumulate_scores, update_rule):
    """The definitions, on lists of (score, cost, prefix): no batch, padding or empty slot."""
    beam, total = [(X.sum() * 0, 0, ())], X.sum() * 0
    for step, right in enumerate(gold):
        children = [
            (output + score * accumulate_scores, cost + (label != right), (*prefix, label))
            for score, cost, prefix in beam
            for label, output in enumerate(outputs_after(scorer, X, prefix))
        ]
        top = sorted(children, key=lambda node: -node[0].item())
        cheap = sorted(children, key=lambda node: node[1])
        g, w = cheap[0], 1 if step == len(gold) - 1 else k
        increase, increase_at_w = (min(node[1] for node in top[:j]) > g[1] for j in (k, w))
        if update_rule == "always" or increase_at_w:
            total = total + book_loss(loss, top, cheap, k, w)
        if increase and strategy == "stop":
            break
        after_increase = {"reset": [g], "reset_multiple": [*top[: k - 1], g]}
        beam = after_increase.get(strategy, top[:k]) if increase else top[:k]
        beam = cheap[:k] if strategy == "oracle" else beam
    return total


def book_loss(loss, top, cheap, k, w):
    g = s_g, c_g, _ = cheap[0]
    rival = [node for node in top if node is not g][w - 1 : w]
    within = [g, *(node for node in top[:k] if node is not g)]
    terms = {
        "perceptron_first": [top[0][0] - s_g],
        "perceptron_last": [s - s_g for s, _, _ in top[w - 1 : w]],
        "margin_last": [1 + s - s_g for s, _, _ in rival],
        "cost_sensitive_margin_last": [(c - c_g) * (1 + s - s_g) for s, c, _ in rival],
        "log_beam": [torch.stack([s for s, _, _ in within]).log_softmax(0)[0].neg()],
        "log_neighbors": [torch.stack([s for s, _, _ in cheap]).log_softmax(0)[0].neg()],
        "upper_bound": [(c - c_g) * (1 + s - s_g) for s, c, _ in cheap[w:]],
    }
    return max([0, *terms[loss]])


@strategies
@losses
@pytest.mark.parametrize(("labels", "k"), [(5, 3), (3, 4), (2, 9), (1, 2)])
@pytest.mark.parametrize("options", [(True, "always"), (False, "on_cost_increase")])
def test_the_batch_follows_the_definitions(strategy, loss, labels, k, options):
    """Also where nothing is recorded: ties in cost at k > 1, and fewer neighbours than k."""
    scorer, (Xs, golds) = TinyScorer.random(labels), sentences([6, 1, 4], labels)
    keys = dict(zip(["accumulate_scores", "update_rule"], options, strict=True))
    batched = roll(scorer, batch_of(Xs, golds), strategy, loss, k, **keys).loss
    for X, gold, ours in zip(Xs, golds, batched, strict=True):
        expected = by_the_book(scorer, X, gold, strategy, loss, k, *options)
        assert_close(ours, expected)
        assert_close(gradients(ours, X, scorer.E), gradients(expected, X, scorer.E))


@strategies
@losses
@pytest.mark.parametrize("k", [1, 3, 8])
def test_neighbours_and_padding_do_not_matter(strategy, loss, k):
    scorer, (Xs, golds) = TinyScorer.random(5), sentences([4, 9, 1, 6], 5)
    results = []
    for order, padding in [([0], 0.0), ([1, 0, 2], 1e4), ([3, 2, 0], -7.0)]:
        batch = batch_of([Xs[i] for i in order], [golds[i] for i in order], padding=padding)
        own = roll(scorer, batch, strategy, loss, k).loss[order.index(0)]
        results.append((own, gradients(own, *Xs, scorer.A, scorer.E, scorer.W)))
    assert_close(results[1], results[0])
    assert_close(results[2], results[0])


def path_score(scorer, X, path, scoring):
    outputs = [outputs_after(scorer, X, path[:step]) for step in range(len(path))]
    if scoring == "log_softmax":
        outputs = [output.log_softmax(0) for output in outputs]
    taken = [output[label].item() for output, label in zip(outputs, path, strict=True)]
    return taken[-1] if scoring == "last_step" else sum(taken)


@pytest.mark.parametrize("scoring", ["accumulated", "last_step", "log_softmax"])
def test_a_wide_beam_finds_what_enumeration_finds(scoring):
    scorer, (Xs, golds) = TinyScorer.random(3), sentences([4, 1, 3, 4, 2, 4], 3)
    expected = [
        max(
            map(list, itertools.product(range(3), repeat=len(X))),
            key=lambda path: path_score(scorer, X, path, scoring),
        )
        for X in Xs
    ]
    assert decoded(scorer, batch_of(Xs, golds), 27, scoring) == expected
    assert decoded(scorer, batch_of(Xs, golds), 1, scoring) != expected


def test_log_likelihood_is_teacher_forced_cross_entropy():
    scorer, (Xs, golds) = TinyScorer.random(6), sentences([7, 2, 5], 6)
    ours = roll(scorer, batch_of(Xs, golds), "oracle", "log_neighbors", 1).loss.sum()
    outputs = [
        outputs_after(scorer, X, gold[:step])
        for X, gold in zip(Xs, golds, strict=True)
        for step in range(len(gold))
    ]
    labels = torch.tensor([label for gold in golds for label in gold])
    expected = cross_entropy(torch.stack(outputs), labels, reduction="sum")
    assert_close(ours, expected)
    assert_close(gradients(ours, *Xs, scorer.E), gradients(expected, *Xs, scorer.E))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"beam_size": 3}, ("continue", "log_neighbors", 3)),
        ({"preset": "log_likelihood"}, ("oracle", "log_neighbors", 1)),
        ({"preset": "bso"}, ("reset", "cost_sensitive_margin_last", 4)),
        ({"preset": "bso", "beam_size": 2}, ("reset", "cost_sensitive_margin_last", 2)),
        ({"preset": "bso", "strategy": "continue"}, ("continue", "cost_sensitive_margin_last", 4)),
        ({"preset": "bso", "loss": LOSSES["log_neighbors"]}, ("reset", "log_neighbors", 4)),
    ],
)
def test_a_preset_fills_in_what_is_not_given(given, meant):
    scorer, batch = TinyScorer.random(6), batch_of(*sentences([7, 9, 5], 6))
    assert_close(raybeam.rollout(scorer, *batch, **given).loss, roll(scorer, batch, *meant).loss)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "a beam_size or a preset"),
        ({"preset": "daggr"}, "Unknown preset 'daggr'.*dagger"),
        ({"preset": "bso", "beam_size": 0}, "at least 1"),
    ],
)
def test_a_wrong_preset_or_beam_size_is_named(given, message):
    with pytest.raises(raybeam.InputError, match=message):
        raybeam.rollout(TinyScorer.random(3), *batch_of(*sentences([2], 3)), **given)


def on_paper(outputs, gold):
    X = torch.tensor(outputs, dtype=torch.float32, requires_grad=True)
    return TinyScorer.memoryless(X.shape[1]), X, batch_of([X], [gold])


def test_oracle_breaks_ties_by_parent_then_label_and_never_by_score():
    """With labels a, b, c, gold "cb" and k=3: first c, a, b; then cb, and of the four that cost
    one (ca, cc, ab, bb) the first two, though bb scores best."""
    scorer, _, batch = on_paper([[1, 9, 0], [0, 5, 2], [0, 0, 0]], gold=[2, 1, 0])
    beams = []

    def watch(neighbours):
        beams.append((neighbours.beam.score[0].tolist(), neighbours.beam.cost[0].tolist()))
        return LOSSES["log_neighbors"](neighbours)

    rollout(scorer, *batch, beam_size=3, strategy=STRATEGIES["oracle"], loss=watch)
    assert beams[1:] == [([0, 1, 9], [0, 1, 1]), ([5, 0, 2], [0, 1, 1])]


def test_upper_bound_on_paper():
    """Gold is "aa" and k=2. Step 1 exempts a and b (the lower id), so c pays 1·(1 + 2 − 0) = 3.
    The beam is b (4), c (2). In the last step g is ba (cost 1, score 4) and only g is exempt:
    ca costs no more, and bc (cost 2, score 7) pays the most, 1·(1 + 7 − 4) = 4."""
    scorer, X, batch = on_paper([[0, 4, 2], [0, 1, 3]], gold=[0, 0])
    total = roll(scorer, batch, "continue", "upper_bound", 2).loss[0]
    assert total.item() == 7
    assert gradients(total, X)[0].tolist() == [[-1, 0, 1], [-1, 0, 1]]


def test_upper_bound_weighs_by_cost():
    """The same under oracle, whose beam is a (0), b (4): bc pays (2 − 0)·(1 + 7 − 0) = 16."""
    scorer, _, batch = on_paper([[0, 4, 2], [0, 1, 3]], gold=[0, 0])
    assert roll(scorer, batch, "oracle", "upper_bound", 2).loss.item() == 3 + 16


@pytest.mark.parametrize(("strategy", "steps", "increases"), [("continue", 4, 2), ("stop", 2, 1)])
def test_steps_and_cost_increases_are_counted(strategy, steps, increases):
    scorer, _, batch = on_paper([[1, 0]] * 4, gold=[0, 1, 0, 1])
    result = roll(scorer, batch, strategy, "perceptron_first", 1)
    assert (result.steps.item(), result.cost_increases.item()) == (steps, increases)


@dataclass(frozen=True)
class NoRepeats(Tagging):
    """A task with state and illegal moves: no label may follow itself."""

    def start(self):
        return torch.full((len(self.gold), 1), -1)

    def legal(self, last, step):
        inside = (step < self.lengths).view(-1, 1, 1)
        return inside & (torch.arange(self.labels) != last.unsqueeze(2))

    def advance(self, last, parent, move):
        return move


@pytest.mark.parametrize("scoring", ["accumulated", "last_step", "log_softmax"])
@pytest.mark.parametrize("k", [1, 5])
def test_decoding_makes_no_illegal_move(scoring, k):
    Xs = [torch.tensor([[3.0, 0.0], [1.0, 0.0], [1.0, 0.0]]), torch.tensor([[0.0, 1.0]])]
    batch = batch_of(Xs, [[0, 0, 0], [0]], task=NoRepeats)
    assert decoded(TinyScorer.memoryless(2), batch, k, scoring) == [[0, 1, 0], [1]]


def test_illegal_moves_are_no_neighbours():
    batch = batch_of([torch.zeros(2, 3)], [[0, 1]], task=NoRepeats)
    total = roll(TinyScorer.memoryless(3), batch, "oracle", "log_neighbors", 1).loss.item()
    assert total == pytest.approx(math.log(3) + math.log(2))


@strategies
@losses
def test_illegal_moves_leave_gradients_finite(strategy, loss):
    scorer, (Xs, _) = TinyScorer.random(3), sentences([5, 2], 3)
    batch = batch_of(Xs, [[0, 1, 2, 1, 0], [2, 0]], task=NoRepeats)
    total = roll(scorer, batch, strategy, loss, 4).loss.sum()
    assert all(value.isfinite().all() for value in (total, *gradients(total, *Xs, scorer.E)))


@pytest.mark.parametrize(("width", "moves", "n"), [(1, 9, 3), (4, 30, 5), (4, 3, 5), (2, 2, 9)])
def test_best_is_topk(width, moves, n):
    scores = torch.randn(50, width, moves)
    expected = scores.flatten(1).argsort(descending=True)[:, :n]
    assert best(scores, n).tolist() == expected.tolist()
