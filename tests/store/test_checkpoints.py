"""Checkpoints hold plain data, and those that raybeam 0.1.0 left can be resumed."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from launches import in_process

from raybeam.store.checkpoints import Checkpoint
from raybeam.store.curves import Curves
from raybeam.store.folder import ResultsFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"
KEYS = "recipe=fast hidden_dim=2 word_dim=2 pos_dim=2 label_dim=2"
TRAIN = f"train model=simplified epochs=2 {KEYS} batch_size=2 precision=float32 --data corpus"


@pytest.fixture(autouse=True)
def beside_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "format1/corpus", "corpus")


def test_a_checkpoint_names_no_class(monkeypatch):
    monkeypatch.setattr(ResultsFolder, "delete_checkpoints", lambda *_: None)
    in_process(TRAIN)
    (path,) = Path("results/checkpoints").glob("*/epoch-000002.pt")
    assert len(torch.load(path, weights_only=True)["epochs"]) == 2


def test_a_released_checkpoint_is_resumed():
    in_process(f"{TRAIN} --out undisturbed")
    ResultsFolder.open("results").create()
    shutil.copytree(FIXTURES / "checkpoint", "results/checkpoints")
    result = in_process(TRAIN)
    assert (result.exit_code, "checkpoint of epoch 1" in result.stdout) == (0, True), result.output
    ours, theirs = (pd.read_parquet(f"{out}/epochs") for out in ("results", "undisturbed"))
    assert ours.train_loss.tolist() == pytest.approx(theirs.train_loss.tolist(), rel=1e-4)


def test_a_run_that_changes_its_processor_has_none():
    state = Checkpoint("float32", Curves("run"))
    for processor, recorded in ("A", "A"), ("A", "A"), ("B", None), ("B", None):
        state.continue_on(processor)
        state.epochs.append({})
        assert state.processor == recorded
