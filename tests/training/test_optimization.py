"""The optimizer, and the schedules of the learning rate, the beam and the oracle."""

import numpy as np
import pytest
import torch
from taggers import CPU, losses_and_gradients, random_dataset, small_trainer, trained
from torch.testing import assert_close

from raybeam.config.keys import Config
from raybeam.config.recipes import RECIPES
from raybeam.models.taggers import Simplified
from raybeam.training.optimization import beam_size, learning_rate


def test_the_papers_rate_changes_once_an_epoch():
    config = Config.resolve({"recipe": "paper"})
    rates = [{learning_rate(config, e, share) for share in (0.01, 0.99)} for e in range(1, 17)]
    assert [len(rate) for rate in rates] == [1] * 16
    assert [*rates[0], *rates[5], *rates[15]] == pytest.approx([0.1, 0.0750025, 1e-5])
    assert learning_rate(Config.resolve({"recipe": "paper", "epochs": 1}), 1, 0.5) == 0.1


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_rate_rises_only_to_a_final_rate_that_was_asked_for(recipe):
    def rates(**keys):
        config = Config.resolve({"recipe": recipe, "warmup": 0, "lr": 5e-6, **keys})
        return [learning_rate(config, epoch, 0.5) for epoch in range(1, 17)]

    assert rates() == [5e-6] * 16
    assert rates(final_lr=1e-3)[-1] == pytest.approx(1e-3, rel=0.01)


def test_the_fast_rate_warms_up_and_then_falls():
    config = Config.resolve({"epochs": 1, "lr": 1, "final_lr": 0, "warmup": 0.1})
    rates = [learning_rate(config, 1, share) for share in (0, 0.05, 0.5, 1)]
    assert rates == pytest.approx([0, 0.4969, 0.5, 0], abs=1e-4)


@pytest.mark.parametrize("model", ["main", "simplified"])
@pytest.mark.parametrize(("row", "clipped"), [(1, False), (0, True)])
def test_the_papers_update_is_clipped_sgd(model, row, clipped):
    trainer = small_trainer(random_dataset(lengths=(200, 1)), recipe="paper", model=model)
    _, gradients = losses_and_gradients(trainer, trainer.model, [row])
    norm = torch.cat([gradient.flatten() for gradient in gradients.values()]).norm().item()
    assert (norm > 5) == clipped
    expected = {
        name: weight - 0.1 * min(1, 5 / norm) * gradients.get(name, 0)
        for name, weight in trainer.model.state_dict().items()
    }
    trainer.update(np.array([row]), lr=0.1)
    assert_close(dict(trainer.model.state_dict()), expected)


@pytest.mark.parametrize(
    ("k", "share", "sizes"), [(4, 0.75, "11223344"), (8, 1, "12345678"), (4, 0, "44444444")]
)
def test_a_beam_grows(k, share, sizes):
    config = Config.resolve({"beam_size": k, "beam_warmup": share, "epochs": 8})
    assert "".join(str(beam_size(config, epoch)) for epoch in range(1, 9)) == sizes


def test_mixed_goes_from_the_oracles_moves_to_the_models():
    def losses(epoch, **keys):
        trainer = small_trainer(random_dataset(lengths=[9] * 6), CPU, lr=1e-30, final_lr=0, **keys)
        return trained(trainer, epoch).train_loss

    oracle, model = losses(1, strategy="oracle"), losses(1, strategy="continue")
    assert losses(1, strategy="mixed") == oracle != model
    assert losses(2, strategy="mixed", **{"strategy.decay": 0}) == pytest.approx(model)
    assert not np.isclose(losses(2, strategy="mixed"), [oracle, model]).any()


def test_a_model_chooses_its_parameter_groups(monkeypatch):
    def groups(self, config):
        return [{"params": [self.W.weight]}, {"params": [self.W.bias], "lr_factor": 0.25}]

    monkeypatch.setattr(Simplified, "parameter_groups", groups)
    trainer = small_trainer(model="simplified", optimizer="sgd", weight_decay=0)
    word = trainer.model.word.weight.clone()
    trainer.update(np.arange(4), lr=0.1)
    assert_close(trainer.model.W.bias, -0.025 * trainer.model.W.bias.grad)
    assert trainer.model.W.bias.any()
    assert torch.equal(trainer.model.word.weight, word)
