"""A stack gives each of its runs what that run gets alone."""

from contextlib import closing
from dataclasses import replace
from functools import cache
from math import nan
from statistics import mean

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file
from stacks import mixed_configs, taped
from taggers import CPU, SMALL, TAGGERS, config_of, random_dataset, train_and_record, trained
from torch.testing import assert_close

from benchmarks.operators import operator_calls, paper_stacks
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.runtime import memory
from raybeam.runtime.graphs import without_capture
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.stacking import training
from raybeam.stacking.shapes import OWN_KEYS, SHARED_KEYS, stack_key
from raybeam.stacking.stack import Stack
from raybeam.stacking.training import HandedBack, train_stacks
from raybeam.store.folder import ResultsFolder
from raybeam.training.events import Ended, EpochStored
from raybeam.training.trainer import Trainer

models = pytest.mark.parametrize("model", TAGGERS)
recipes = pytest.mark.parametrize("keys", [{"recipe": "paper"}, {"batch_size": 3}], ids=str)
EXACT = {"rtol": 1e-9, "atol": 1e-9}
CPU64 = replace(CPU, dtype=torch.float64)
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


def stacked(runs, folder, on=lambda event: None):
    """Return the rows of the runs that have ended."""
    rows = {}
    with closing(train_stacks([runs], {DATASET.fingerprint: DATASET}, folder, CPU64, "")) as events:
        for event in events:
            on(event)
            assert not (isinstance(event, HandedBack) and event.error), event
            rows |= {event.run: event.row} if isinstance(event, Ended) else {}
    return rows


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
    stack = Stack(configs, DATASET, CPU64)
    epochs = [trained(stack, epoch) for epoch in (1, 2)]
    dev = stack.evaluate("dev", range(len(configs)))

    for run, config in enumerate(configs):
        alone = Trainer(config, DATASET, CPU64)
        for epoch, statistics in enumerate(epochs, start=1):
            expected = trained(alone, epoch)
            assert statistics.train_loss[run] == pytest.approx(expected.train_loss, rel=1e-9)
            assert statistics.cost_increase_rate[run] == expected.cost_increase_rate
        ours, theirs = stack.state_dict(run), alone.state_dict()
        assert_close(ours["model"], theirs["model"], **EXACT)
        assert_close(ours["optimizer"]["state"], theirs["optimizer"]["state"], **EXACT)
        assert dev[run].outputs == alone.evaluate("dev").outputs


@pytest.mark.parametrize(
    "keys", [{"beam_size": 1}, {"beam_size": 8, "optimizer": "sgd"}, {"pos_dim": 0}], ids=str
)
def test_replays_and_chunks_change_nothing(keys, monkeypatch):
    """Both batches are padded to one shape. A beam of 8 has empty slots at first."""

    def updated(updater, recorder=None):
        if recorder:
            updater.replay_with(recorder)
        for sentences, lr in ([2, 1], 0.1), ([3, 4], 0.03):
            updater.update(
                np.array(sentences), np.full(7, lr) if isinstance(updater, Stack) else lr
            )
        return updater

    configs = mixed_configs(model="main", **keys)
    replayed = updated(Stack(configs, DATASET, CPU64), taped)
    monkeypatch.setattr(memory, "CPU_BUDGET", 1)
    chunked = updated(Stack(configs, DATASET, CPU64))
    assert_close(replayed.path.weights.rows, chunked.path.weights.rows, **EXACT)
    alone = updated(Trainer(configs[6], DATASET, CPU64))
    assert_close(replayed.state_dict(6)["model"], alone.state_dict()["model"], **EXACT)


@models
def test_nan_stays_within_its_run(model):
    configs = mixed_configs(model=model)
    healthy, spoilt = (Stack(configs, DATASET, CPU) for _ in range(2))
    spoilt.path.weights.rows[[0, 3]] = nan
    expected, found = trained(healthy, 1), trained(spoilt, 1)
    others = [1, 2, 4, 5, 6]
    assert np.flatnonzero(np.isfinite(found.train_loss)).tolist() == others
    assert found.train_loss[others].tolist() == expected.train_loss[others].tolist()
    assert torch.equal(spoilt.path.weights.rows[others], healthy.path.weights.rows[others])
    assert sorted(spoilt.evaluate("dev", range(7))) == others


class Killer:
    def __init__(self, after):
        self.left = after

    def __call__(self, event):
        self.left -= isinstance(event, EpochStored)
        if not self.left:
            raise KeyboardInterrupt


def test_each_run_stays_a_run_and_resumes_stacked_or_not(tmp_path):
    """The runs end at different epochs: by their count, by patience, and by diverging."""
    keys = {"model": "simplified", "beam_size": 1, "batch_size": 3, "epochs": 4}
    own = {"epochs": 1}, {"lr": 1e300, "warmup": 0}, {"patience": 1, "lr": 1e-9}, {}, {}
    configs = mixed_configs(5, **keys)
    runs = runs_of(c.model_copy(update=more) for c, more in zip(configs, own, strict=True))
    for run in runs:
        train_and_record(run, DATASET, new_folder(tmp_path / "alone"), CPU64)

    folder = new_folder(tmp_path / "stacked")
    with pytest.raises(KeyboardInterrupt):
        train_and_record(runs[4], DATASET, folder, CPU64, Killer(after=2))
    with pytest.raises(KeyboardInterrupt):
        stacked(runs[3:4], folder, Killer(after=1))
    with pytest.raises(KeyboardInterrupt):
        train_and_record(runs[3], DATASET, folder, CPU64, Killer(after=2))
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
    backend = replace(CPU, device=torch.device("meta"))
    stack = Stack(mixed_configs(model=model, **keys), DATASET, backend)
    stack.replay_with(without_capture)
    stack.update(np.array([1, 3]), lr=np.full(7, 0.1))
    assert stack.path.gradients.is_meta


def test_operator_calls_do_not_grow_with_the_stack():
    few, many = (operator_calls(mixed_configs(n, model="main"), stacked=True) for n in (7, 21))
    assert few == many


def test_a_stack_of_the_paper_needs_an_eighth_of_the_calls_for_each_run():
    """`main` with a wide beam saves the least."""
    (configs,) = paper_stacks("recipe=paper", "model=main", "beam_size=8", "seed=0")
    alone = cache(lambda config: operator_calls([config], stacked=False))
    today = mean(alone(config.model_copy(update={"epochs": 1})) for config in configs)
    assert len(configs) == 20
    assert operator_calls(configs, stacked=True) / 20 <= today / 8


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
