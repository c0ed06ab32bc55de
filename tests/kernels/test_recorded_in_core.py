"""The compiled core against values recorded from the authors' program.

They come from a scorer with outputs X[t] + W·h, whose state becomes tanh(A·h + E[y]). `simplified`
can be that scorer. Each word is new, with X[t] as its embedding. The LSTM's forget gate is shut,
its output gate open, and its input gate lets in so little that the outer tanh is the identity.
"""

import json
from math import log
from pathlib import Path

import pytest
import torch
from cores import INSTRUCTION_SETS
from torch.nn.utils.rnn import pad_sequence

from raybeam.data.batching import Batch
from raybeam.kernels.core import Core
from raybeam.models.base import Sizes
from raybeam.models.taggers import Simplified

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/rollouts.json").read_text())
KEYS = "strategy", "loss", "beam_size", "accumulate_scores", "update_rule"
GOLD = [torch.tensor(sentence["gold"]) for sentence in RECORDED["sentences"]]
WORDS = torch.arange(sum(map(len, GOLD))).split(list(map(len, GOLD)))
INPUT_GATE = 1e-4


@pytest.fixture(params=INSTRUCTION_SETS, ids=lambda instructions: instructions.name)
def core(request):
    A, E, W = (torch.tensor(RECORDED[name]) for name in "AEW")
    X = torch.cat([torch.tensor(sentence["X"]) for sentence in RECORDED["sentences"]])
    model = Simplified(Sizes(len(X), 1, 6, word_dim=6, pos_dim=0, label_dim=3, hidden_dim=3))
    model.initialize(torch.Generator())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.word.weight.copy_(X)
        model.label.weight.copy_(E)
        model.history.weight_ih[6:9] = torch.eye(3)
        model.history.weight_hh[6:9] = A / INPUT_GATE
        gates = torch.tensor([log(INPUT_GATE / (1 - INPUT_GATE)), -50, 0, 50])
        model.history.bias_hh.copy_(gates.repeat_interleave(3))
        model.W.weight.copy_(torch.cat([W / INPUT_GATE, torch.eye(6)], dim=1))
    return Core(model, request.param, bfloat16=False)


def batch_of(group):
    words, gold = (pad_sequence([ids[i] for i in group], True) for ids in (WORDS, GOLD))
    return Batch(words, 0 * words, gold, torch.tensor([len(GOLD[i]) for i in group]))


def roll_out(core, group, case):
    """Each sentence's loss and gradient norm for X, and the whole batch's for E."""
    losses = core.rollout(batch_of(group), **{key: case[key] for key in KEYS})[:, 0]
    word, _, label, *_ = gradients = list(map(torch.zeros_like, core.trained))
    core.add_gradients(gradients)
    return losses.tolist(), [word[WORDS[i]].norm().item() for i in group], [label.norm().item()]


def test_losses_and_gradient_norms(core):
    close = {"rel": 1e-4, "abs": 1e-5}  # recorded to 5 decimals
    for case in RECORDED["training"]:
        alone = [roll_out(core, [i], case) for i in range(4)]
        for name, *found in zip(("total", "grad_X", "grad_E"), *alone, strict=True):
            assert [value for (value,) in found] == pytest.approx(case[name], **close), case
        total, grad_X, _ = roll_out(core, range(4), case)
        assert total + grad_X == pytest.approx(case["total"] + case["grad_X"], **close), case


@pytest.mark.parametrize("group", [[0, 1, 2, 3], [3]], ids=["together", "alone"])
def test_decoding(core, group):
    for case in RECORDED["decoding"]:
        keys = {"beam_size": case["beam_size"], "scoring": case["scoring"]}
        best = core.n_best(batch_of(group), n=1, **keys).moves[:, 0]
        assert [row[row >= 0].tolist() for row in best] == [case["labels"][i] for i in group]
