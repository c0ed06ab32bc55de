"""Padding a minibatch for CUDA graphs, or cutting it to fit in memory, changes no gradient."""

import numpy as np
import pytest
from taggers import CPU, TAGGERS, small_trainer
from torch.testing import assert_close

from raybeam.runtime import memory
from raybeam.runtime.graphs import round_up, without_capture
from raybeam.search.entry import LOSSES, STRATEGIES

models = pytest.mark.parametrize("model", TAGGERS)
strategies = pytest.mark.parametrize("strategy", STRATEGIES)
losses = pytest.mark.parametrize("loss", LOSSES)


def gradients_of_an_update(trainer):
    trainer.update(np.arange(5), lr=0.0)
    return [parameter.grad.clone() for parameter in trainer.parameters]


@models
@strategies
@losses
def test_the_fixed_shapes_of_cuda_graphs_change_nothing(model, strategy, loss):
    """Five sentences of up to 9 words become six of 12. Only the capture itself is left out."""
    keys = {"backend": CPU, "model": model, "strategy": strategy, "loss": loss}
    eager, replayed = small_trainer(**keys), small_trainer(**keys)
    replayed.replay_with(without_capture)
    gradients_of_an_update(replayed)
    assert_close(gradients_of_an_update(replayed), gradients_of_an_update(eager))


@pytest.mark.parametrize("backend", [CPU, None], ids=["plain", "core"])
def test_one_word_sentences_still_move_every_weight(backend):
    """As they do under a recording, where no gradient can be missing."""
    trainer = small_trainer(backend=backend)
    before = trainer.model.history.weight_hh.clone()
    trainer.update(np.array([1]), lr=0.1)
    assert_close(trainer.model.history.weight_hh, before * (1 - 0.1 * trainer.config.weight_decay))


def test_few_shapes_cover_all_lengths():
    assert sorted({round_up(n) for n in range(1, 65)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
    assert all(n <= round_up(n) < 1.5 * n for n in range(1, 1000))


@models
def test_chunks_add_up_to_the_minibatch(model, monkeypatch):
    whole = gradients_of_an_update(small_trainer(backend=CPU, model=model))
    monkeypatch.setattr(memory, "CPU_BUDGET", 1)
    assert_close(gradients_of_an_update(small_trainer(backend=CPU, model=model)), whole)
