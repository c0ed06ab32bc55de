"""The compiled core against the plain rollout with autograd, in every instruction set."""

import itertools
import random
from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest
import torch
from cores import INSTRUCTION_SETS, assert_same, dataset_for, outcome, paths, stable_best
from taggers import CPU, TAGGERS, random_dataset, search_arguments, small_trainer, train_and_record
from torch.testing import assert_close

from raybeam.config.run import Run
from raybeam.runtime import memory
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.training.trainer import Trainer

models = pytest.mark.parametrize("model", TAGGERS)
strategies = pytest.mark.parametrize("strategy", STRATEGIES)
losses = pytest.mark.parametrize("loss", LOSSES)
RULES = [
    {"accumulate_scores": accumulate, "update_rule": rule}
    for accumulate, rule in itertools.product([True, False], ["always", "on_cost_increase"])
]


def assert_core_is_plain(trainer, rows=range(6), name="core"):
    plain, *cores = paths(trainer)
    expected = outcome(trainer, plain, rows)
    for core in cores:
        assert (plain.name, core.name) == ("plain", name)
        assert_same(outcome(trainer, core, rows), expected)
    return expected


def random_case(rng, **keys):
    """Sizes that are no multiple of a vector, k above the labels, and one-word sentences."""
    lengths = [rng.choice([1, 1, 2, 5, 8]) for _ in range(rng.choice([1, 2, 3, 5]))]
    sizes = {
        "beam_size": rng.choice([1, 2, 3, 4, 7, 13]),
        "hidden_dim": rng.choice([9, 16, 23, 64, 67]),
        "word_dim": rng.choice([1, 5, 16]),
        "pos_dim": rng.choice([0, 3, 16]),
        "label_dim": rng.choice([2, 7, 32]),
        "seed": rng.randrange(1000),
    }
    dataset = random_dataset(rng.choice([2, 3, 7, 17, 70]), lengths)
    if "task" in keys:
        dataset = dataset_for(keys["task"], rng, lengths)
    trainer = small_trainer(dataset, **sizes | keys)
    for parameter in trainer.parameters:
        if parameter.dim() == 1:
            parameter.data.normal_(std=0.3)
    return trainer, range(len(lengths))


@models
@strategies
@losses
def test_losses_and_gradients(model, strategy, loss):
    rng = random.Random(f"{model} {strategy} {loss}")
    for rules in RULES:
        assert_core_is_plain(*random_case(rng, model=model, strategy=strategy, loss=loss, **rules))


@strategies
@losses
def test_ties(strategy, loss, monkeypatch):
    """Scores are whole numbers here. torch.topk leaves ties open, so it gets the core's rule."""
    monkeypatch.setattr("raybeam.search.beam.best", stable_best)
    rng = random.Random(f"{strategy} {loss}")
    for rules in RULES:
        trainer, rows = random_case(rng, model="simplified", strategy=strategy, loss=loss, **rules)
        trainer.model.W.weight.data.zero_()
        trainer.model.W.bias.data.copy_(torch.randint(3, trainer.model.W.bias.shape))
        assert_core_is_plain(trainer, rows)


@models
@pytest.mark.parametrize("sentences", [2, 14], ids=["unpacked", "packed"])
def test_products_larger_than_every_block(model, sentences):
    dataset = random_dataset(labels=531, lengths=[9] * sentences)
    trainer = small_trainer(dataset, model=model, hidden_dim=144, beam_size=8)
    assert_core_is_plain(trainer, range(sentences))


@models
def test_one_label_is_never_charged(model):
    trainer = small_trainer(random_dataset(labels=1), model=model, loss="margin_last")
    found = assert_core_is_plain(trainer)
    assert not any(found[name].any() for name in found.keys() - {"steps"})


@models
@losses
def test_as_the_scorer_of_the_plain_rollout(model, loss):
    rng = random.Random(f"{model} {loss}")
    for rules in RULES[:2]:
        trainer, rows = random_case(rng, model=model, strategy="mixed", loss=loss, **rules)
        trainer._arguments = trainer._rollout_arguments(epoch=2)
        assert_core_is_plain(trainer, rows, name="core_scorer")


@models
@pytest.mark.parametrize("scoring", ["accumulated", "last_step", "log_softmax"])
def test_decoding(model, scoring):
    rng = random.Random(f"{model} {scoring}")
    for _ in range(5):
        trainer, rows = random_case(rng, model=model, hidden_dim=23)
        k = trainer.config.beam_size
        arguments = *search_arguments(trainer, rows), k, k, scoring
        plain, *cores = (path.n_best(*arguments) for path in paths(trainer))
        exists = plain.scores > -inf
        for core in cores:
            assert_close(core.scores, plain.scores, rtol=1e-4, atol=1e-5)
            assert core.moves[exists].tolist() == plain.moves[exists].tolist()


@models
@pytest.mark.parametrize(
    "keys",
    [
        {"clip_norm": 1e6},
        {"clip_norm": 0.1},
        {"clip_norm": 0.1, "beam_size": 16},  # too many rows for the norm of the factors
        {"clip_norm": 0.1, "loss": "margin_last"},  # a sparse gradient
        {"clip_norm": 0.1, "update_rule": "on_cost_increase", "strategy": "reset"},  # both kinds
        {"clip_norm": 0.1, "batch_size": 5},
    ],
    ids=str,
)
def test_the_cores_own_step_is_clipped_sgd(model, keys):
    def step(core):
        dataset = random_dataset(labels=20, lengths=(12, 1, 9, 3, 9))
        trainer = small_trainer(dataset, recipe="paper", model=model, hidden_dim=16, **keys)
        trainer.path = replace(trainer.backend, core=core).path(trainer.pipeline)
        assert trainer.path.can_descend == (core is not None)
        before = {name: weight.clone() for name, weight in trainer.model.state_dict().items()}
        trainer.update(np.arange(trainer.config.batch_size), lr=0.5)
        return {name: weight - before[name] for name, weight in trainer.model.state_dict().items()}

    expected = step(None)
    assert all(change.any() for name, change in expected.items() if "bias_hh" not in name)
    for instructions in INSTRUCTION_SETS:
        assert_close(step(instructions), expected, rtol=1e-3, atol=2e-6)


@models
@pytest.mark.parametrize("task", ["tagging", "parsing"])
def test_the_cores_own_step_is_adam_and_shares_its_state_with_torch(model, task):
    def weights(*plain):
        dataset, state = dataset_for(task, random.Random(0), (5, 1, 9, 3, 9)), None
        keys = {"spelling": True, "min_count": 1, "dropout": 0.3, "clip_norm": 0.5}
        keys["strategy"] = "oracle"  # so that no tie decides the beam
        for step, is_plain in enumerate(plain):
            trainer = small_trainer(
                dataset, CPU if is_plain else None, model=model, task=task, **keys
            )
            assert trainer.path.can_descend != is_plain
            if state:
                trainer.load_state_dict(state)
            torch.manual_seed(step)
            trainer.update(np.arange(5), lr=0.02)
            state = trainer.state_dict()
        return state["model"]

    assert_close(weights(False, False, True, False), weights(*[True] * 4), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("keys", [{"weight_decay": 0.1}, {"char_dim": 3}])
def test_other_steps_are_left_to_torch(keys):
    assert not small_trainer(recipe="paper", **keys).path.can_descend


@models
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_chunks_add_up_to_the_minibatch(model, optimizer, monkeypatch):
    def weights():
        trainer = small_trainer(model=model, optimizer=optimizer, weight_decay=0, batch_size=5)
        trainer.update(np.arange(5), lr=0.1)
        return trainer.model.state_dict()

    whole = weights()
    monkeypatch.setattr(memory, "CORE_BUDGET", 1)
    assert_close(weights(), whole, rtol=1e-4, atol=1e-4)


@models
def test_a_batch_leaves_nothing_behind_for_the_next(model):
    trainer = small_trainer(model=model)
    first = outcome(trainer, trainer.path, [1, 3])
    outcome(trainer, trainer.path, range(7))
    assert_close(outcome(trainer, trainer.path, [1, 3]), first, rtol=0, atol=0)


@models
@losses
def test_bfloat16_is_close_but_not_the_same(model, loss):
    dataset = random_dataset(lengths=(4, 1, 3))
    trainer = small_trainer(dataset, model=model, loss=loss, beam_size=2, hidden_dim=33)
    with torch.no_grad():  # scores far apart, so that rounding does not reorder the beam
        output = trainer.model.Wo if model == "main" else trainer.model.W
        output.bias.copy_(torch.tensor([0.0, -9, -3, -14, -20, -27, -35]))
        if model == "main":  # and no ReLU's input near zero, where rounding would switch it
            encoder, sign = trainer.model.encoder, torch.randint(2, (33, 1)) - 0.5
            for lstm in encoder.rightward, encoder.leftward:
                lstm.bias_ih_l0.fill_(1)
            for layer in trainer.model.Wf, trainer.model.Wb, trainer.model.Wc:
                layer.weight.abs_().mul_(sign)
            trainer.model.Wh.weight.mul_(0.1)
    exact, *rounded = (outcome(trainer, path, range(3)) for path in paths(trainer, "bfloat16"))
    for found in rounded:
        assert_close(found["loss"], exact["loss"], rtol=0.01, atol=0.02)
        for name in exact.keys() - {"loss", "steps", "up"}:
            assert (found[name] - exact[name]).norm() <= 0.03 * exact[name].norm() + 1e-4, name
        name = "history.weight_ih"
        assert (found[name] - exact[name]).norm() > 3e-4 * exact[name].norm()


@models
@pytest.mark.parametrize("value", [nan, inf, -inf, 1e38])
def test_weights_that_are_not_finite_stay_within_bounds(model, value):
    """Every sentence takes its steps, and every output is a label, whatever the scores are."""
    rng = random.Random(f"{model} {value}")
    for strategy, loss in zip(itertools.cycle(STRATEGIES), LOSSES):
        trainer, rows = random_case(rng, model=model, strategy=strategy, loss=loss)
        for parameter in rng.sample(trainer.parameters, 3):
            parameter.data.view(-1)[:: rng.choice([1, 2, 11])] = value
        batch, task = search_arguments(trainer, rows)
        inside = torch.arange(task.steps) < batch.lengths.unsqueeze(1)
        for path in list(paths(trainer))[1:]:
            steps = outcome(trainer, path, rows)["steps"]
            assert (steps == batch.lengths).all() or strategy == "stop"
            found = path._core.n_best(batch, beam_size=3, n=1, scoring="log_softmax")
            best = found.moves[:, 0][inside]
            assert 0 <= best.min() <= best.max() < task.labels


@losses
@pytest.mark.parametrize("value", [nan, inf])
def test_such_weights_end_the_run_as_diverged(loss, value, results_folder, monkeypatch):
    dataset, train_epoch = random_dataset(), Trainer.train_epoch

    def spoil(trainer, *arguments):
        trainer.model.W.bias.data[2] = value
        return train_epoch(trainer, *arguments)

    monkeypatch.setattr(Trainer, "train_epoch", spoil)
    trainer = small_trainer(recipe="paper", model="simplified", loss=loss)
    run = Run(trainer.config, dataset.name, dataset.fingerprint)
    row = train_and_record(run, dataset, results_folder, trainer.backend)
    assert (row["status"], row["compute_path"]) == ("diverged", "core")


def test_an_id_out_of_range_is_an_error():
    trainer = small_trainer()
    batch, task = search_arguments(trainer)
    with pytest.raises(RuntimeError, match="out of the model's range"):
        trainer.path.n_best(replace(batch, words=batch.words + 99), task, 1, 1, "accumulated")
