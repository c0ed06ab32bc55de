"""The scores of given outputs, against enumeration."""

import itertools
from math import inf

import pytest
import torch
from scorers import TinyScorer

import raybeam
from raybeam import EditDistance, Tagging


class NoRepeats(Tagging):
    def start(self):
        return torch.full((len(self.gold), 1), -1)

    def legal(self, last, step):
        return torch.arange(self.labels) != last.unsqueeze(2)

    def advance(self, state, parent, move):
        return move


GOLD, LENGTHS = torch.zeros(2, 3, dtype=torch.long), torch.tensor([3, 2])
TASKS = {
    "tagging": Tagging(GOLD, LENGTHS, 3),
    "constrained": NoRepeats(GOLD, LENGTHS, 3),
    "ending": EditDistance(GOLD, LENGTHS, moves=3, end_move=2, limit=3, limits=LENGTHS),
}


@pytest.mark.parametrize("scoring", ["accumulated", "last_step", "log_softmax"])
@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_each_output_scores_as_in_an_exhaustive_search_and_no_other_does(task, scoring):
    torch.manual_seed(0)
    scorer, X = TinyScorer.random(3), torch.randn(2, 3, 3)
    moves, scores, _ = raybeam.search_outputs(scorer, X, task, beam_size=27, scoring=scoring)
    anything = list(itertools.product(range(-1, 4), range(-1, 4), range(-1, 4), (-1, 0)))
    given = torch.tensor(anything).expand(2, -1, -1)
    found = raybeam.score_outputs(scorer, X, task, given, scoring=scoring)
    for i in range(2):
        due = {(*m, -1): s for m, s in zip(moves[i].tolist(), scores[i].tolist(), strict=True)}
        assert found[i].tolist() == pytest.approx([due.get(m, -inf) for m in anything], abs=1e-5)
    best = raybeam.score_outputs(scorer, X, task, moves[:, 0], scoring=scoring)
    assert best.tolist() == pytest.approx(scores[:, 0].tolist(), abs=1e-5)


def test_scores_have_their_gradient():
    X, moves = torch.randn(2, 3, 3, requires_grad=True), torch.tensor([[0, 2, -1], [1, 0, -1]])
    raybeam.score_outputs(TinyScorer.memoryless(3), X, TASKS["ending"], moves).sum().backward()
    assert X.grad.nonzero().tolist() == [[0, 0, 0], [0, 1, 2], [1, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    ("moves", "scoring"),
    [(GOLD.float(), "accumulated"), (GOLD[:1], "accumulated"), ([[0]], "last_step"), (GOLD, "sum")],
)
def test_a_wrong_call_is_refused(moves, scoring):
    scorer, X = TinyScorer.memoryless(3), torch.randn(2, 3, 3)
    with pytest.raises(raybeam.InputError):
        raybeam.score_outputs(scorer, X, TASKS["tagging"], moves, scoring=scoring)
