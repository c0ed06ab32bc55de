"""The search against values recorded from the authors' program."""

import json
from pathlib import Path

import pytest
import torch
from scorers import TinyScorer, batch_of, decoded, gradients, roll

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/rollouts.json").read_text())
KEYS = "strategy", "loss", "beam_size", "accumulate_scores", "update_rule"

groupings = pytest.mark.parametrize(
    "groups", [[[0, 1, 2, 3]], [[0], [1], [2], [3]]], ids=["together", "alone"]
)


def setup_for(group):
    scorer = TinyScorer(*(torch.tensor(RECORDED[name], requires_grad=True) for name in "AEW"))
    Xs = [torch.tensor(RECORDED["sentences"][i]["X"], requires_grad=True) for i in group]
    return scorer, Xs, batch_of(Xs, [RECORDED["sentences"][i]["gold"] for i in group])


def test_the_recording_is_whole():
    assert (len(RECORDED["training"]), len(RECORDED["decoding"])) == (332, 9)


@groupings
@pytest.mark.parametrize(
    "case", RECORDED["training"], ids=lambda case: "-".join(str(case[key]) for key in KEYS)
)
def test_loss_and_gradient_norms(case, groups):
    for group in groups:
        scorer, Xs, batch = setup_for(group)
        losses = roll(scorer, batch, **{key: case[key] for key in KEYS}).loss
        for i, X, loss in zip(group, Xs, losses, strict=True):
            ours = [loss.item(), *(grad.norm().item() for grad in gradients(loss, X, scorer.E))]
            theirs = [case[name][i] for name in ("total", "grad_X", "grad_E")]
            assert ours == pytest.approx(theirs, rel=1e-4, abs=5e-6)  # recorded to 5 decimals


@groupings
@pytest.mark.parametrize(
    "case", RECORDED["decoding"], ids=lambda case: f"{case['scoring']}-{case['beam_size']}"
)
def test_decoding(case, groups):
    for group in groups:
        scorer, _, batch = setup_for(group)
        labels = decoded(scorer, batch, case["beam_size"], case["scoring"])
        assert labels == [case["labels"][i] for i in group]
