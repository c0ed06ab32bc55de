"""Hypotheses that end: the rollout and decoding, against the rule written out on lists."""

import itertools
from typing import NamedTuple

import pytest
import torch
from scorers import TinyScorer, gradients, roll
from sequences import END, completion_cost, distance, edit_task
from test_docs import ROOT, blocks
from test_search import book_loss, outputs_after
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import raybeam
from raybeam.inference.recording import record_search
from raybeam.search import ending
from raybeam.search.decoding import n_best
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.search.strategies import mixed

strategies = pytest.mark.parametrize("strategy", STRATEGIES)
scorings = pytest.mark.parametrize("scoring", ["accumulated", "last_step", "log_softmax"])
GOLDS, LIMITS = [[0, 0, 2], [], [2, -1, 0, 2], [0, 2, 2, 0]], [7, 7, 6, 2]


class Counted(TinyScorer):
    calls = 0

    def score(self, state, step):
        self.calls += 1
        return super().score(state, step)


def problem(moves, steps=7, seed=0):
    """A scorer and its inputs for GOLDS. Going on gets dearer, so most beams end by themselves."""
    torch.manual_seed(seed)
    drift = torch.arange(steps).view(-1, 1) * (torch.arange(moves) != END)
    return Counted.random(moves), (torch.randn(4, steps, moves) - drift).requires_grad_()


class Node(NamedTuple):
    score: torch.Tensor
    cost: int
    moves: tuple


def children(node, scorer, X, gold, limit, scoring):
    if END in node.moves:
        return [node]
    outputs = outputs_after(scorer, X, node.moves)
    outputs = outputs.log_softmax(0) if scoring == "log_softmax" else outputs
    nodes = []
    for move, output in enumerate(outputs):
        moves = (*node.moves, move)
        cost = distance if move == END or len(moves) == limit else completion_cost
        score = output + node.score * (scoring != "last_step")
        nodes.append(Node(score, cost([m for m in moves if m != END], gold), moves))
    return nodes


def by_the_book(scorer, X, gold, limit, strategy, loss, k, scoring, update_rule="always"):
    """The loss, the number of steps and the last beam: no batch, padding or empty slot."""
    beam, total = [Node(X.sum() * 0, 0, ())], X.sum() * 0
    for step in range(limit + 1):
        over = step == limit or all(END in node.moves for node in beam)
        families = [[n] if over else children(n, scorer, X, gold, limit, scoring) for n in beam]
        top = sorted(itertools.chain(*families), key=lambda node: -node.score.item())
        cheap = sorted(itertools.chain(*families), key=lambda node: node.cost)
        family = next(f for f in families if any(node is cheap[0] for node in f))
        g = min(family, key=lambda node: (node.cost, -node.score.item()))
        g_first, w = [g, *(node for node in cheap if node is not g)], 1 if over else k
        increase, increase_at_w = (min(node.cost for node in top[:j]) > g.cost for j in (k, w))
        if update_rule == "always" or increase_at_w:
            total = total + book_loss(loss, top, g_first, k, w)
        if over or (increase and strategy == "stop"):
            break
        after_increase = {"reset": [g], "reset_multiple": [*top[: k - 1], g]}
        beam = after_increase.get(strategy, top[:k]) if increase else top[:k]
        if strategy == "oracle":
            beam = cheap[:k] if k > 1 else [g]
    return total, step + (not over), beam


@strategies
@pytest.mark.parametrize(
    ("moves", "k", "scoring", "update_rule"),
    [
        (4, 1, "accumulated", "always"),
        (4, 3, "accumulated", "on_cost_increase"),
        (3, 5, "accumulated", "always"),
        (3, 3, "last_step", "always"),
    ],
)
def test_the_batch_follows_the_rule(strategy, moves, k, scoring, update_rule):
    for seed, loss in enumerate(LOSSES):
        (scorer, X), task = problem(moves, seed=seed), edit_task(GOLDS, moves, LIMITS)
        keys = {"accumulate_scores": scoring == "accumulated", "update_rule": update_rule}
        ours = raybeam.rollout(scorer, X, task, beam_size=k, strategy=strategy, loss=loss, **keys)
        totals, steps, _ = zip(
            *(
                by_the_book(scorer, *example, strategy, loss, k, scoring, update_rule)
                for example in zip(X, GOLDS, LIMITS, strict=True)
            ),
            strict=True,
        )
        expected, close = torch.stack(totals), {"atol": 1e-4, "rtol": 1e-5}
        assert_close(ours.loss, expected, **close)
        assert ours.steps.tolist() == list(steps)
        assert scorer.calls == max(steps)
        assert_close(*(gradients(t.sum(), X, scorer.E) for t in (ours.loss, expected)), **close)


@scorings
@pytest.mark.parametrize(("moves", "k"), [(4, 1), (4, 3), (3, 9)])
def test_decoding_and_its_recording_follow_the_rule(scoring, moves, k):
    scorer, X = problem(moves)
    task = edit_task(GOLDS, moves, LIMITS)
    ours = raybeam.search_outputs(scorer, X, task, beam_size=k, scoring=scoring)
    best = raybeam.decode(scorer, X, task, beam_size=k, scoring=scoring)
    assert torch.equal(best, ours.moves[:, 0])
    for i, (gold, limit) in enumerate(zip(GOLDS, LIMITS, strict=True)):
        _, steps, beam = by_the_book(scorer, X[i], gold, limit, "continue", "log_beam", k, scoring)
        scores, missing = [node.score.item() for node in beam], k - len(beam)
        outputs = [node.moves for node in beam] + [()] * missing
        assert ours.moves[i].tolist() == [[*m, *[-1] * (7 - len(m))] for m in outputs]
        assert ours.lengths[i].tolist() == list(map(len, outputs))
        assert_close(ours.scores[i], torch.tensor(scores + [-torch.inf] * missing))
        alone = edit_task([gold], moves, [limit])
        recorded = record_search(scorer, X[i : i + 1], alone, k, scoring)
        assert len(recorded) == steps
        assert [entry.score for entry in recorded[-1].beam] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("strategy", [*STRATEGIES, "mixed"])
def test_neither_an_unreached_limit_nor_a_late_stop_changes_a_result(strategy, monkeypatch):
    scorer, X = problem(4, steps=30)
    move = STRATEGIES.get(strategy, lambda n: mixed(n, epoch=2))

    def results(limit):
        torch.manual_seed(0)
        task, scorer.calls = edit_task(GOLDS, 4, [limit] * 4), 0
        rolled = raybeam.rollout(scorer, X, task, beam_size=3, strategy=move, loss="margin_last")
        moves, *rest = raybeam.search_outputs(scorer, X, task, beam_size=3)
        return vars(rolled), gradients(rolled.loss.sum(), X, scorer.E), moves[:, :, :12], rest

    expected, calls = results(12), scorer.calls
    assert_close(results(30), expected, rtol=0, atol=0)
    assert scorer.calls == calls < 24
    monkeypatch.setattr(ending, "_asks", lambda device, step: step == 19)
    assert_close(results(30), expected)
    assert scorer.calls == 40


def test_log_likelihood_is_teacher_forcing_with_the_end():
    golds, (scorer, X) = [[0, 0, 0, 2, 0], [], [2, 3, 2, 3, 3], [3]], problem(4)
    ours = roll(scorer, (X, edit_task(golds, 4, [6] * 4)), "oracle", "log_neighbors", 1)
    for i, gold in enumerate(golds):
        outputs = torch.stack([outputs_after(scorer, X[i], gold[:t]) for t in range(len(gold) + 1)])
        expected = cross_entropy(outputs, torch.tensor([*gold, END]), reduction="sum")
        assert_close(ours.loss[i], expected)
        assert_close(gradients(ours.loss[i], X, scorer.E), gradients(expected, X, scorer.E))
        assert ours.steps[i] == len(gold) + 1


@pytest.mark.parametrize("favourite", [0, 2])
def test_of_several_optimal_moves_g_is_the_one_that_scores_highest(favourite):
    """Gold is 0 2. After a wrong 3, both 0 (3 was added) and 2 (3 replaced 0) are optimal."""
    X, targets = torch.zeros(1, 4, 4), []
    X[0, 0, 3] = X[0, 1, favourite] = 1

    def watch(n):
        targets.append(n.target.index.item())
        return n.target.score[:, 0]

    task = edit_task([[0, 2]], 4, [4])
    raybeam.rollout(TinyScorer.memoryless(4), X, task, beam_size=1, loss=watch)
    assert targets[:2] == [0, favourite]


def test_a_model_that_never_ends_is_cut_at_each_limit():
    scorer, X = problem(4)
    X = X - 1e3 * (torch.arange(4) == END)
    found = raybeam.search_outputs(scorer, X, edit_task(GOLDS, 4, LIMITS), beam_size=2)
    assert found.lengths.tolist() == [[limit] * 2 for limit in LIMITS]
    assert END not in found.moves


def test_the_length_penalty_ranks_the_last_beam_anew():
    (scorer, X), task = problem(4), edit_task(GOLDS, 4, LIMITS)
    keys = {"beam_size": 6, "scoring": "log_softmax"}
    plain = raybeam.search_outputs(scorer, X, task, **keys)
    ours = raybeam.search_outputs(scorer, X, task, n=2, length_penalty=1.5, **keys)
    scores, order = (plain.scores / plain.lengths**1.5).topk(2)
    assert order[:, 0].any()
    assert_close(ours.scores, scores)
    assert torch.equal(ours.moves, plain.moves.take_along_dim(order.unsqueeze(2), 1))
    for wrong in {"n": 7}, {"n": 0}, {"length_penalty": torch.nan}:
        with pytest.raises(raybeam.InputError, match=f"{next(iter(wrong))} must be"):
            raybeam.search_outputs(scorer, X, task, **keys, **wrong)


@strategies
def test_what_is_said_of_an_ended_hypothesis_is_ignored(strategy):
    class NoMoveAfterTheEnd(raybeam.EditDistance):
        ended = torch.zeros(4, 1, 1, dtype=torch.bool)

        def legal(self, row, step):
            return ~self.ended.expand(-1, -1, self.moves)

        def advance(self, row, parent, move):
            self.ended = (move == END).unsqueeze(2)
            return super().advance(row, parent, move)

    scorer, X = problem(4)

    def results(kind):
        task, again = (edit_task(GOLDS, 4, LIMITS, kind) for _ in range(2))
        loss = raybeam.rollout(scorer, X, task, beam_size=3, strategy=strategy).loss
        found = raybeam.search_outputs(scorer, X, again, beam_size=3, scoring="log_softmax")
        return loss, gradients(loss.sum(), X), found

    assert_close(results(NoMoveAfterTheEnd), results(raybeam.EditDistance))


@strategies
def test_nothing_is_asked_of_a_device_without_values(strategy):
    with torch.device("meta"):
        scorer, X = Counted.random(4), torch.zeros(4, 2, 4)
        task = edit_task(GOLDS, 4, [2] * 4)
    assert roll(scorer, (X, task), strategy, "upper_bound", 3).loss.is_meta
    assert n_best(scorer, X, task, beam_size=3, n=2).moves.shape == (4, 2, 2)


def test_a_gpu_is_asked_every_few_steps_and_never_during_a_capture(monkeypatch):
    class NoneRunning:
        is_meta, is_cuda, device, any = False, True, torch.device("cuda"), lambda self: False

    for capturing, asked in (False, [3, 7]), (True, []):
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda c=capturing: c)
        assert [step for step in range(9) if ending.all_over(NoneRunning(), step)] == asked


@pytest.mark.parametrize("end", [4, -1, [1]])
def test_an_end_move_that_is_no_move_is_named(end):
    scorer, X = problem(4)
    task = raybeam.Tagging(torch.zeros(4, 7, dtype=torch.long), torch.tensor(LIMITS), 4)
    vars(task)["end_move"] = end
    for search in raybeam.rollout, raybeam.decode:
        with pytest.raises(raybeam.InputError, match="Tagging's end_move must be an int from 0"):
            search(scorer, X, task, beam_size=2)


def test_the_snippet_of_the_manual(capsys):
    (code,) = blocks(ROOT / "docs/seq2seq.md", "python")
    exec(code, {})
    assert capsys.readouterr().out == code.rpartition("# ")[2]
