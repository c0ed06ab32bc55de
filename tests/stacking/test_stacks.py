"""A stack gives each of its runs what that run gets alone."""

from dataclasses import replace
from functools import cache
from math import nan
from statistics import mean

import numpy as np
import pandas as pd
import pytest
import torch
from configs import config_of
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file
from stacks import STACKED, mixed_configs, taped
from taggers import CPU, SMALL, TAGGERS, random_dataset
from torch.testing import assert_close

from benchmarks.operators import operator_calls, paper_stacks
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.runtime import memory
from raybeam.runtime.graphs import without_capture
from raybeam.search import LOSSES, STRATEGIES
from raybeam.stacking.path import OWN_KEYS, SHARED_KEYS, stack_key
from raybeam.stacking.streams import Turn
from raybeam.store.folder import ResultsFolder
from raybeam.training import run as training
from raybeam.training.run import Listener, train_and_record, train_stack
from raybeam.training.trainer import Trainer

models = pytest.mark.parametrize("model", TAGGERS)
recipes = pytest.mark.parametrize("keys", [{"recipe": "paper"}, {"batch_size": 3}], ids=str)
EXACT = {"rtol": 1e-9, "atol": 1e-9}
ALONE64, STACKED64 = (replace(backend, dtype=torch.float64) for backend in (CPU, STACKED))
DATASET = random_dataset(labels=5, lengths=(4, 1, 5, 2))
DATASET = replace(DATASET, splits=DATASET.splits | {"test": DATASET.splits["dev"]})


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """The stack's check of itself has its own tests."""
    monkeypatch.setattr(training, "check_stack", lambda *_: None)


def runs_of(configs):
    return [Run(config, DATASET.name, DATASET.fingerprint) for config in configs]


def new_folder(path):
    (folder := ResultsFolder.open(str(path))).create()
    return folder


def stacked(runs, folder, listener=None):
    listeners = dict.fromkeys(runs, listener or Listener())
    return dict(train_stack(listeners, DATASET, folder, STACKED64, Turn()))


def assert_same_runs(ours, theirs):
    differing = ["seconds", "ended_at", "train_seconds", "tokens_per_second", "compute_path"]
    for table in "runs", "epochs", "evals":
        frames = [pd.read_parquet(path / table) for path in (ours, theirs)]
        assert len(frames[0])
        assert_frame_equal(*(f.drop(columns=differing, errors="ignore") for f in frames), **EXACT)
    for model in (theirs / "models").iterdir():
        files = (path / "models" / model.name / "model.safetensors" for path in (ours, theirs))
        assert_close(*map(load_file, files), **EXACT)


@models
@recipes
def test_every_strategy_and_loss_trains_as_it_does_alone(model, keys):
    configs = mixed_configs(model=model, beam_size=3, epochs=2, **keys)
    assert {c.strategy for c in configs} == set(STRATEGIES)
    assert {c.loss for c in configs} == set(LOSSES)
    stack = Trainer(configs, DATASET, STACKED64)
    epochs = [stack.train_epoch(epoch) for epoch in (1, 2)]
    dev = stack.evaluate_each("dev", range(len(configs)))

    for run, config in enumerate(configs):
        alone = Trainer(config, DATASET, ALONE64)
        for epoch, statistics in enumerate(epochs, start=1):
            (expected,) = alone.train_epoch(epoch)
            assert statistics[run].train_loss == pytest.approx(expected.train_loss, rel=1e-9)
            assert statistics[run].cost_increase_rate == expected.cost_increase_rate
        ours, theirs = stack.state_dict(run), alone.state_dict()
        assert_close(ours["model"], theirs["model"], **EXACT)
        assert_close(ours["optimizer"]["state"], theirs["optimizer"]["state"], **EXACT)
        assert dev[run].predicted.tolist() == alone.evaluate("dev").predicted.tolist()


@pytest.mark.parametrize(
    "keys", [{"beam_size": 1}, {"beam_size": 8, "optimizer": "sgd"}, {"pos_dim": 0}], ids=str
)
def test_replays_and_chunks_change_nothing(keys, monkeypatch):
    """Both batches are padded to one shape. A beam of 8 has empty slots at first."""

    def trained(configs, backend, recorder=None):
        trainer = Trainer(configs, DATASET, backend)
        if recorder:
            trainer.replay_with(recorder)
        for sentences, lr in ([2, 1], 0.1), ([3, 4], 0.03):
            trainer.update(np.array(sentences), lr)
        return trainer

    configs = mixed_configs(model="main", **keys)
    replayed = trained(configs, STACKED64, taped)
    monkeypatch.setattr(memory, "CPU_BUDGET", 1)
    chunked = trained(configs, STACKED64)
    assert_close(replayed.path.weights.rows, chunked.path.weights.rows, **EXACT)
    alone = trained(configs[6], ALONE64)
    assert_close(replayed.state_dict(6)["model"], alone.state_dict()["model"], **EXACT)


@models
def test_nan_stays_within_its_run(model):
    configs = mixed_configs(model=model)
    healthy, spoilt = (Trainer(configs, DATASET, STACKED) for _ in range(2))
    spoilt.path.weights.rows[[0, 3]] = nan
    expected, found = healthy.train_epoch(1), spoilt.train_epoch(1)
    others = [1, 2, 4, 5, 6]
    assert [run for run in range(7) if not spoilt.diverged(found[run], run)] == others
    assert [found[run].train_loss for run in others] == [expected[r].train_loss for r in others]
    assert torch.equal(spoilt.path.weights.rows[others], healthy.path.weights.rows[others])
    assert sorted(spoilt.evaluate_each("dev", range(7))) == others


class Killer(Listener):
    def __init__(self, after):
        self.left = after

    def on_epoch(self, row):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def test_each_run_stays_a_run_and_resumes_stacked_or_not(tmp_path):
    """The runs end at different epochs: by their count, by patience, and by diverging."""
    keys = {"model": "simplified", "beam_size": 1, "batch_size": 3, "epochs": 4}
    own = {"epochs": 1}, {"lr": 1e300, "warmup": 0}, {"patience": 1, "lr": 1e-9}, {}, {}
    configs = mixed_configs(5, **keys)
    runs = runs_of(c.model_copy(update=more) for c, more in zip(configs, own, strict=True))
    for run in runs:
        train_and_record(run, DATASET, new_folder(tmp_path / "alone"), ALONE64)

    folder = new_folder(tmp_path / "stacked")
    with pytest.raises(KeyboardInterrupt):
        train_and_record(runs[4], DATASET, folder, ALONE64, Killer(after=2))
    with pytest.raises(KeyboardInterrupt):
        stacked(runs[3:4], folder, Killer(after=1))
    with pytest.raises(KeyboardInterrupt):
        train_and_record(runs[3], DATASET, folder, ALONE64, Killer(after=2))
    rows = stacked(runs, folder)  # from epochs 0, 0, 0, 3 and 2

    assert [rows[run].get("last_epoch") for run in runs] == [1, None, 2, 4, 4]
    assert rows[runs[1]]["status"] == "diverged"
    assert {row["compute_path"] for row in rows.values()} == {"stack"}
    assert_same_runs(tmp_path / "stacked", tmp_path / "alone")
    assert len(list((tmp_path / "stacked/tensorboard").iterdir())) == 5
    assert not folder.runs_with_checkpoints()


def test_a_run_that_began_in_another_precision_is_left_out(results_folder):
    runs = runs_of(mixed_configs(2, model="simplified", precision="auto", epochs=2))
    low = replace(CPU, precision="bfloat16")
    with pytest.raises(KeyboardInterrupt):
        train_and_record(runs[0], DATASET, results_folder, low, Killer(after=1))
    assert list(stacked(runs, results_folder)) == runs[1:]


@models
@recipes
def test_a_whole_update_reads_no_value_on_the_host(model, keys):
    """The meta device also takes the LSTM kernel that a GPU does."""
    backend = replace(STACKED, device=torch.device("meta"))
    stack = Trainer(mixed_configs(model=model, **keys), DATASET, backend)
    stack.replay_with(without_capture)
    stack.update(np.array([1, 3]), lr=0.1)
    assert stack.path.gradients.is_meta


def test_operator_calls_do_not_grow_with_the_stack():
    few, many = (operator_calls(mixed_configs(n, model="main"), STACKED) for n in (7, 21))
    assert few == many


def test_a_stack_of_the_paper_needs_an_eighth_of_the_calls_for_each_run():
    """`main` with a wide beam saves the least."""
    (configs,) = paper_stacks("recipe=paper", "model=main", "beam_size=8", "seed=0")
    alone = cache(lambda config: operator_calls([config], CPU))
    today = mean(alone(config.model_copy(update={"epochs": 1})) for config in configs)
    assert len(configs) == 20
    assert operator_calls(configs, STACKED) / 20 <= today / 8


@pytest.mark.parametrize(
    "keys",
    [
        {"strategy": "mixed"},
        {"model": "transformer"},
        {"task": "parsing"},
        {"task": "spans"},
        {"dropout": 0.1},
        {"char_dim": 4},
        {"beam_warmup": 0.5},
        {"precision": "bfloat16"},
        {"loss": "examples/focal_loss.py:focal"},
    ],
    ids=str,
)
def test_what_goes_alone(keys):
    assert stack_key(config_of(SMALL | keys)) is None


def test_a_stack_shares_some_keys_and_not_others():
    assert {*OWN_KEYS, *SHARED_KEYS} <= Config.model_fields.keys()
    assert len({stack_key(config) for config in mixed_configs()} - {None}) == 1
    others = {"seed": 1}, {"beam_size": 2}, {"batch_size": 8}, {"hidden_dim": 9}, {}
    assert len({stack_key(Config.resolve(keys)) for keys in others}) == len(others)
