"""The compiled core on its own input layer and on torch's, against the plain path."""

import random
from math import nan

import pytest
import torch
from cores import paths
from taggers import TAGGERS, search_arguments, small_trainer, trained
from test_core import assert_core_is_plain, random_case
from torch.testing import assert_close

from raybeam.data.batching import Batch
from raybeam.errors import NonFiniteScores
from raybeam.kernels.noise import uniform

models = pytest.mark.parametrize("model", TAGGERS)
INPUTS = [
    {"char_dim": 5},
    {"dropout": 0.3},
    {"spelling": True, "dropout": 0.3},
    {"char_dim": 16, "dropout": 0.2, "lookahead": 2},
]


@models
@pytest.mark.parametrize("keys", INPUTS, ids=str)
def test_losses_and_gradients(model, keys):
    rng = random.Random(f"{model} {keys}")
    for loss in "log_neighbors", "margin_last":  # all of a hypothesis's outputs, or a few
        assert_core_is_plain(*random_case(rng, model=model, loss=loss, **keys))
    case = random_case(rng, model=model, strategy="mixed", **keys)
    assert_core_is_plain(*case, name="core_scorer")


@models
def test_input_vectors_that_need_no_gradient(model):
    trainer = small_trainer(model=model, lookahead=1, char_dim=2)
    for layer in trainer.model.word, trainer.model.pos, trainer.model.features:
        layer.requires_grad_(False)
    assert not assert_core_is_plain(trainer)["word.weight"].any()


def test_the_noise_is_uniform_and_differs_by_step_sentence_and_column():
    ids = torch.zeros(40, 40, dtype=torch.long)
    torch.manual_seed(0)
    noise = uniform(Batch(ids, ids, ids, ids[0]), 40)
    assert (noise.histc(10, 0, 1) / 6400 - 1).abs().max() < 0.05
    for dim in range(3):
        neighbours = torch.stack([noise.flatten(), noise.roll(1, dim).flatten()])
        assert neighbours.corrcoef()[0, 1].abs() < 0.02


@models
@pytest.mark.parametrize("keys", INPUTS[-2:], ids=str)
def test_decoding(model, keys):
    trainer = small_trainer(model=model, hidden_dim=40, **keys)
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
