"""`check_scorer` and `check_task`."""

import runpy
from pathlib import Path

import pytest
import torch
from taggers import search_arguments, small_trainer

import raybeam

EXAMPLES = Path(__file__).parents[2] / "examples"
WINDOW = f"{EXAMPLES}/window_scorer.py:Window"


def checked(trainer, scorer):
    raybeam.check_scorer(scorer, range(6), lambda rows: search_arguments(trainer, rows))


@pytest.mark.parametrize("task", ["tagging", "parsing"])
@pytest.mark.parametrize("model", ["main", "simplified"])
def test_our_scorers_pass_the_check(model, task):
    trainer = small_trainer(model=model, task=task)
    checked(trainer, trainer.path.scorer)


@pytest.mark.parametrize("model", ["transformer", WINDOW])
def test_the_check_finds_what_scores_must_not_depend_on(model, monkeypatch):
    trainer = small_trainer(model=model)
    scorer, score, advance = trainer.model, trainer.model.score, trainer.model.advance
    checked(trainer, scorer)
    faults = {
        "the order of the beam": ("advance", lambda s, parent, move: advance(s, 0 * parent, move)),
        "the batch's others": ("score", lambda *state: score(*state).log_softmax(0)),
        "finite": ("score", lambda state, step: score(state, step) / (step != 8)),
        "chance": ("score", lambda *state: torch.dropout(score(*state), 0.5, True)),
    }
    for message, (name, fault) in faults.items():
        with monkeypatch.context() as patch:
            patch.setattr(scorer, name, fault)
            with pytest.raises(AssertionError, match=message):
                checked(trainer, scorer)


def test_the_check_holds_costs_to_enumeration():
    gold = torch.tensor([[0, 1, 2, 0], [1, 0, 0, 0], [2, 2, 1, 1]])
    batch = raybeam.Batch(gold, gold, gold, lengths=torch.tensor([4, 2, 3]))
    quota = runpy.run_path(str(EXAMPLES / "quota_task.py"))["AtMostOnce"](batch, "Vab", label="V")

    def errors(example, moves):
        return sum(
            move != label for move, label in zip(moves, gold[example].tolist(), strict=False)
        )

    raybeam.check_task(quota, errors)
    raybeam.check_task(raybeam.Tagging(gold, batch.lengths, 3), errors)
    quota.is_due[:] = False  # it now overlooks what an early use forfeits
    with pytest.raises(AssertionError, match=r"example 0, move . after .* is said to cost"):
        raybeam.check_task(quota, errors)
