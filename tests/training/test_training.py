"""One run, and what it leaves in the results folder."""

import json
import sys
import threading
from dataclasses import replace

import pandas as pd
import pytest
import torch
from taggers import CPU, SMALL, config_of, train_and_record
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from raybeam.config.run import Run
from raybeam.data.batching import DeviceSplit
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.inference.predictor import Predictor
from raybeam.runtime.backend import Backend
from raybeam.search.entry import LOSSES
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import TABLES
from raybeam.training.evaluation import Decoder
from raybeam.training.trainer import Trainer


@pytest.fixture(scope="module")
def toy():
    return Dataset.of(Corpus("toy", {k: v[:100] for k, v in load_corpus("toy").splits.items()}))


def train(path, dataset, **keys):
    folder = ResultsFolder.open(str(path))
    folder.create()
    run = Run(config_of(SMALL | {"epochs": 3} | keys), dataset.name, dataset.fingerprint)
    return train_and_record(run, dataset, folder, Backend.choose(run.config, CPU.device))


def test_the_same_seed_gives_the_same_numbers(toy, tmp_path):
    def numbers(name, seed):
        run_id = train(tmp_path / name, toy, seed=seed)["run_id"]
        epochs = pd.read_parquet(tmp_path / name / "epochs")
        weights = (tmp_path / name / "models" / run_id / "model.safetensors").read_bytes()
        return epochs.train_loss.tolist(), epochs.dev_accuracy.tolist(), weights

    first, other = numbers("a", seed=0), numbers("b", seed=1)
    torch.set_num_threads(2)
    assert numbers("c", seed=0) == first != other


def test_the_best_epoch_is_kept_and_tested_once(toy, tmp_path, monkeypatch):
    train_epoch, evaluate_split, evaluated = Trainer.train_epoch, Trainer.evaluate, []

    def spoil_the_last_epoch(self, epoch, *rest):
        result = yield from train_epoch(self, epoch, *rest)
        if epoch == 3:
            self.model.W.bias.data[0] = 1000
        return result

    monkeypatch.setattr(Trainer, "train_epoch", spoil_the_last_epoch)
    monkeypatch.setattr(
        Trainer, "evaluate", lambda t, s, *rest: evaluated.append(s) or evaluate_split(t, s, *rest)
    )
    row = train(tmp_path, toy, model="simplified", lr=0.05, accumulate_scores=False)

    dev = pd.read_parquet(tmp_path / "epochs").set_index("epoch").dev_accuracy
    assert (row["best_epoch"], row["dev_accuracy"]) == (dev.idxmax(), dev.max())
    assert row["best_epoch"] < 3
    assert evaluated.count("test") == 1

    pipeline = Predictor.load(f"{tmp_path}/models/{row['run_id']}").pipeline
    assert pipeline.vocabulary == toy.vocabulary()
    for stored in pd.read_parquet(tmp_path / "evals").itertuples():
        split = DeviceSplit(pipeline.encode(toy.splits[stored.split].sentences), CPU.device)
        again = Decoder(CPU.path(pipeline), CPU).evaluate(
            split, pipeline.config.beam_size, "last_step"
        )
        assert again.measures.counts["correct"].tolist() == stored.correct.tolist()
        assert (
            again.measures.metrics["accuracy"] == stored.accuracy == row[f"{stored.split}_accuracy"]
        )


def test_a_run_without_a_beam_is_also_decoded_as_table_1_asks(toy, tmp_path):
    train(tmp_path, toy, model="simplified", beam_size=1, strategy="reset", lr=0.05, batch_size=4)
    last = pd.read_parquet(tmp_path / "evals").query("checkpoint == 'last'")
    assert set(zip(last.epoch, last.split, last.decoder, strict=True)) == {
        (3, "dev", "log_softmax")
    }
    accuracy = last.set_index("decode_beam_size").accuracy
    assert list(accuracy.index) == [1, 2, 4, 8]
    assert accuracy[1] == pd.read_parquet(tmp_path / "epochs").dev_accuracy.iloc[-1] != accuracy[8]


def test_what_a_run_leaves(toy, tmp_path):
    for _ in range(2):  # a second attempt replaces the first
        row = train(tmp_path, replace(toy, name="../<b>*"), model="simplified")
    runs, epochs, evals = (pd.read_parquet(tmp_path / t) for t in ("runs", "epochs", "evals"))
    assert (len(runs), epochs.epoch.tolist(), list(evals.split)) == (1, [1, 2, 3], ["dev", "test"])
    empty = "preset patience vectors encoder encoder_lr init own_keys dev_f1 test_f1 dev_uas"
    empty += " test_uas dev_edit_rate test_edit_rate tie_break error traceback plugin_check"
    assert " ".join(runs.columns[runs.isna().any()]) == empty
    assert list(epochs.columns[epochs.isna().any()]) == ["dev_f1", "dev_uas", "dev_edit_rate"]
    tokens = toy.splits["train"].lengths.sum()
    assert (epochs.tokens_per_second * epochs.train_seconds).tolist() == pytest.approx([tokens] * 3)

    model = tmp_path / "models" / row["run_id"]
    names = sorted(path.name for path in model.iterdir())
    assert names == ["config.json", "model.safetensors", "seen.safetensors", "vocabulary.json"]
    assert json.loads((model / "config.json").read_text())["format"] == 1

    (curves,) = (tmp_path / "tensorboard").iterdir()
    assert curves.name.startswith("simplified-continue-log_neighbors-k4-epochs=3")
    events = EventAccumulator(str(curves)).Reload()
    points = [point.value for point in events.Scalars("accuracy/dev")]
    assert points == pytest.approx(epochs.dev_accuracy.tolist())
    (hparams,) = events.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(hparams).hparams["beam_size"].number_value == 4


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_that_is_not_finite_ends_the_run(loss, toy, tmp_path):
    keys = {"optimizer": "sgd", "lr": 1e30, "strategy": "reset", "update_rule": "on_cost_increase"}
    row = train(tmp_path, toy, loss=loss, **keys)
    assert row["status"] == "diverged", row.get("traceback")
    assert pd.read_parquet(tmp_path / "runs").dev_accuracy.isna().all()
    assert len(pd.read_parquet(tmp_path / "epochs")) == 1


def test_one_label_one_word_no_test_split_and_a_label_that_training_lacks(tmp_path):
    seen, unseen = Sentence(("a",), ("X",), ("p",)), Sentence(("a",) * 3, ("X",) * 3, tuple("pqq"))
    row = train(tmp_path, Dataset.of(Corpus("odd", {"train": [seen], "dev": [seen, unseen]})))
    assert (row["status"], row["dev_accuracy"]) == ("finished", 0.5)
    assert pd.read_parquet(tmp_path / "runs").test_accuracy.isna().all()


def test_an_empty_folder_has_every_column(tmp_path):
    ResultsFolder.open(str(tmp_path)).create()
    for table, schema in TABLES.items():
        assert list(pd.read_parquet(tmp_path / table).columns) == schema.names


def test_a_reader_never_sees_half_a_write(tmp_path):
    folder = ResultsFolder.open(str(tmp_path))
    folder.create()

    def write():
        for n in range(1, 150):
            folder.table("epochs").write("a", [{"run_id": str(n), "epoch": e} for e in range(n)])

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        epochs = pd.read_parquet(tmp_path / "epochs")
        assert (epochs.run_id == str(len(epochs))).all()
    assert len(pd.read_parquet(tmp_path / "epochs")) == 149


def test_an_exit_that_no_plugin_caused_is_not_the_runs_failure(toy, tmp_path, before_epoch):
    before_epoch[2] = sys.exit
    with pytest.raises(SystemExit):
        train(tmp_path, toy, model="simplified")
    assert pd.read_parquet(tmp_path / "runs").empty
