"""Spans and parsing in the compiled core, against the plain path."""

import random
from math import inf

import pytest
import torch
from cores import paths, stable_best
from taggers import TAGGERS, search_arguments
from test_core import RULES, assert_core_is_plain, random_case
from torch.testing import assert_close

from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.training.evaluation import without_answers

tasks = pytest.mark.parametrize("task", ["spans", "parsing"])


@pytest.fixture(autouse=True)
def _stable_ties(monkeypatch):
    """A parser's hypotheses can tie. torch.topk leaves that open, so it gets the core's rule."""
    monkeypatch.setattr("raybeam.search.beam.best", stable_best)


@tasks
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_losses_and_gradients(task, strategy):
    rng = random.Random(f"{task} {strategy}")
    for loss in LOSSES:
        keys = {"model": rng.choice(TAGGERS), **rng.choice(RULES)}
        assert_core_is_plain(*random_case(rng, task=task, strategy=strategy, loss=loss, **keys))


@tasks
@pytest.mark.parametrize("model", TAGGERS)
def test_as_the_scorer_of_the_plain_rollout(task, model):
    case = random_case(random.Random(model), task=task, model=model, strategy="mixed", char_dim=2)
    assert_core_is_plain(*case, name="core_scorer")


@tasks
@pytest.mark.parametrize("scoring", ["accumulated", "last_step", "log_softmax"])
def test_decoding(task, scoring):
    rng = random.Random(f"{task} {scoring}")
    for model in 2 * TAGGERS:
        trainer, rows = random_case(rng, task=task, model=model, hidden_dim=23, word_dim=16)
        batch, k = without_answers(search_arguments(trainer, rows)[0]), trainer.config.beam_size
        arguments = batch, trainer.pipeline.task(batch), k, k, scoring
        plain, *cores = (path.n_best(*arguments) for path in paths(trainer))
        is_tied = torch.isclose(plain.scores.unsqueeze(1), plain.scores.unsqueeze(2)).sum(2) > 1
        forgets_labels = (task, scoring) == ("parsing", "last_step")  # so rounding picks among them
        certain = (plain.scores > -inf) & ~is_tied & (not forgets_labels)
        for core in cores:
            assert_close(core.scores, plain.scores, rtol=1e-4, atol=1e-5)
            assert core.moves[certain].tolist() == plain.moves[certain].tolist()
