"""The dynamic oracle for edit distance, against enumeration."""

import pytest
import torch
from scorers import TinyScorer
from sequences import END, distance, edit_task
from torch.testing import assert_close

import raybeam

GOLDS = [[0, 0, 2], [], [2, 0, 2], [-1, 0, -1], [2, 7, 0], [-1], [0, 2]]


def true_cost(example, moves):
    return distance(moves, GOLDS[example])


def test_costs_are_those_of_enumeration():
    """With repeated symbols, an empty gold output, and gold symbols that are not moves."""
    raybeam.check_task(edit_task(GOLDS, 3, [8, 3, 7, 6, 7, 4, 5]), true_cost)


class PaysAtTheEnd(raybeam.EditDistance):
    """Its outputs cost what they should, but it is no oracle."""

    def costs(self, row, step):
        at_limit = (self.lengths == step + 1).view(-1, 1, 1)
        due = super().costs(row, step) + (row + self._rest).amin(2, keepdim=True)
        return due * (at_limit | (torch.arange(self.moves) == END))


class OverlooksTheLimit(raybeam.EditDistance):
    def costs(self, row, step):
        return super().costs(row, -1)


@pytest.mark.parametrize(
    ("kind", "message"), [(PaysAtTheEnd, "move . after"), (OverlooksTheLimit, "the output")]
)
def test_the_check_finds_a_wrong_oracle(kind, message):
    with pytest.raises(AssertionError, match=f"example 0, {message} .* is said to cost"):
        raybeam.check_task(edit_task(GOLDS[:1], 3, [6], kind), true_cost)


def test_a_gold_output_ends_at_an_end_move_in_it():
    tasks = [edit_task([gold], 3, [5]) for gold in ([2, 0], [2, 0, END, 2])]
    losses = [
        raybeam.rollout(TinyScorer.memoryless(3), X, task, beam_size=2).loss
        for X in [torch.randn(1, 5, 3)]
        for task in tasks
    ]
    assert_close(*losses)


def task_of(gold, lengths):
    return raybeam.EditDistance(*map(torch.tensor, (gold, lengths)), moves=4, end_move=END, limit=6)


@pytest.mark.parametrize("pad", [END, 0])
def test_a_mask_allows_padding_on_either_side(pad):
    golds = [[2, 3], [3], [], [0, 2, 3]]
    gold = [[pad, 2, 3], [3, pad, pad], [pad, pad, pad], [0, 2, 3]]
    task = task_of(gold, [[0, 1, 1], [1, 0, 0], [0, 0, 0], [1, 1, 1]])
    raybeam.check_task(task, lambda example, moves: distance(moves, golds[example]))


@pytest.mark.parametrize(
    ("gold", "lengths"),
    [
        ([[END, END, 2], [2, 3, 2]], [1, 3]),
        ([[END, 2, END], [2, 3, END]], [2, 3]),
        ([[END, 2, 0], [END, 2, 3]], [[1, 1, 0], [1, 1, 1]]),
    ],
)
def test_a_gold_output_that_a_tokenizer_began_with_the_end_is_refused(gold, lengths):
    with pytest.raises(raybeam.InputError, match="begins with end_move"):
        task_of(gold, lengths)


@pytest.mark.parametrize("lengths", [[1, 2], [2, 2], [[1, 0], [1, 1]]])
def test_an_empty_gold_output_is_not(lengths):
    task = task_of([[END, 0], [2, END]], lengths)
    raybeam.check_task(task, lambda example, moves: distance(moves, [[], [2]][example]))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"limit": 0}, "limit must"), ({"end_move": 3}, "0 to 2"), ({"gold": torch.ones(2)}, "gold")],
)
def test_wrong_arguments_are_named(wrong, message):
    arguments = {"gold": torch.ones(2, 1), "moves": 3, "end_move": 0, "limit": 4} | wrong
    with pytest.raises(raybeam.InputError, match=message):
        raybeam.EditDistance(gold_lengths=torch.tensor([1, 1]), **arguments)


def test_a_scorer_may_say_anything_finite_of_an_ended_hypothesis():
    class Careless(TinyScorer):
        def advance(self, state, parent, move):
            X, h = super().advance(state, parent, move)
            return X, h.where((move != self.after).unsqueeze(2), torch.randn(()))

    scorer, X = Careless.random(3), torch.randn(3, 5, 3)

    def collate(rows):
        return X[rows], edit_task([GOLDS[i] for i in rows], 3, [5] * len(rows))

    scorer.after = END
    raybeam.check_scorer(scorer, [0, 1, 2], collate)
    scorer.after = 0
    with pytest.raises(AssertionError, match="chance"):
        raybeam.check_scorer(scorer, [0, 1, 2], collate)
