"""The compiled core on input vectors that torch computes, against the plain path."""

import random
from math import nan

import pytest
import torch
from cores import outcome, paths
from taggers import TAGGERS, search_arguments, small_trainer, trained
from test_core import assert_core_is_plain, assert_same, random_case
from torch.testing import assert_close

from raybeam.errors import NonFiniteScores

models = pytest.mark.parametrize("model", TAGGERS)
INPUTS = [{"char_dim": 5}, {"dropout": 0.3}, {"char_dim": 16, "dropout": 0.2, "lookahead": 2}]


@models
@pytest.mark.parametrize("keys", INPUTS, ids=str)
def test_losses_and_gradients(model, keys):
    rng = random.Random(f"{model} {keys}")
    for loss in "log_neighbors", "margin_last":  # all of a hypothesis's outputs, or a few
        assert_core_is_plain(*random_case(rng, model=model, loss=loss, **keys))
    case = random_case(rng, model=model, strategy="mixed", **keys)
    assert_core_is_plain(*case, name="core_scorer")


@models
def test_in_bfloat16_the_embeddings_give_the_same_from_outside(model):
    own, given = (small_trainer(model=model, hidden_dim=40, dropout=p) for p in (0, 1e-30))
    for inside, outside in zip(paths(own, "bfloat16"), paths(given, "bfloat16"), strict=True):
        assert_same(outcome(given, outside), outcome(own, inside))


@models
def test_input_vectors_that_need_no_gradient(model):
    trainer = small_trainer(model=model, dropout=0.3)
    trainer.model.word.requires_grad_(False), trainer.model.pos.requires_grad_(False)
    assert not assert_core_is_plain(trainer)["word.weight"].any()


@models
def test_decoding(model):
    trainer = small_trainer(model=model, hidden_dim=40, **INPUTS[-1])
    trainer.model.eval()
    batch, task = search_arguments(trainer)
    plain, *cores = (path.n_best(batch, task, 3, 2, "accumulated") for path in paths(trainer))
    for found in cores:
        assert_close(found, plain)


@models
def test_input_vectors_that_are_not_finite_are_noticed(model):
    trainer = small_trainer(model=model, char_dim=3)
    trainer.model.features.characters.filters.bias.data[1] = nan
    with pytest.raises(NonFiniteScores):
        trainer.evaluate("dev")


def test_sgd_also_moves_the_input_layer():
    trainer = small_trainer(recipe="paper", char_dim=3)
    before = [parameter.detach().clone() for parameter in trainer.parameters]
    trained(trainer, 1)
    assert trainer.path.name == "core"
    assert not any(map(torch.equal, before, trainer.parameters))
