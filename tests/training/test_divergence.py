"""Runs whose loss or scores stop being finite, and what they leave behind."""

from math import inf, nan
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import in_process
from scorers import TinyScorer, batch_of, decoded
from taggers import CPU, TAGGERS, small_trainer

import raybeam
from raybeam.errors import NonFiniteScores
from raybeam.report import load_study
from raybeam.report.paper.tables import paper_cells
from raybeam.search.decoding import Scoring, n_best, require_finite
from raybeam.training.trainer import Trainer

TRAIN = "train recipe=fast hidden_dim=8 batch_size=4 --data corpus"
scorings = pytest.mark.parametrize("scoring", get_args(Scoring))


@pytest.fixture(autouse=True)
def beside_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "corpus", sentences=12)


def only_run(out="results"):
    (run,) = pd.read_parquet(f"{out}/runs").itertuples()
    return run


@scorings
@pytest.mark.parametrize("k", [1, 2, 9])
@pytest.mark.parametrize(("value", "labels"), [(nan, 3), (inf, 3), (-inf, slice(None))])
def test_one_bad_step_is_noticed_but_not_past_the_end(scoring, k, value, labels):
    scorer = TinyScorer.random(labels=5)
    X, task = batch_of([torch.randn(4, 5), torch.randn(2, 5)], [[0] * 4, [0] * 2])
    expected = decoded(scorer, (X, task), k, scoring)
    X[1, 2, labels] = value
    assert decoded(scorer, (X, task), k, scoring) == expected

    X[0, 1, labels] = value
    with pytest.raises(raybeam.InputError, match="TinyScorer gives scores that are NaN"):
        decoded(scorer, (X, task), k, scoring)
    with pytest.raises(NonFiniteScores):
        require_finite(n_best(scorer, X, task, beam_size=k, n=k, scoring=scoring).scores)


@scorings
def test_a_scorer_may_bar_some_moves_with_minus_infinity(scoring):
    X = torch.tensor([[-inf, 1.0, -inf], [0.0, -inf, 1.0]])
    assert decoded(TinyScorer.memoryless(3), batch_of([X], [[0, 0]]), 5, scoring) == [[1, 2]]


@scorings
@pytest.mark.parametrize("backend", [CPU, None], ids=["plain", "core"])
@pytest.mark.parametrize("model", TAGGERS)
def test_finite_weights_that_overflow_are_noticed(scoring, backend, model):
    trainer = small_trainer(backend=backend, model=model)
    trainer.decoder.evaluate(trainer.splits["dev"], 4, scoring)
    for parameter in trainer.parameters:
        parameter.data *= 1e30
    with pytest.raises(NonFiniteScores):
        trainer.decoder.evaluate(trainer.splits["dev"], 4, scoring)


@pytest.mark.parametrize(
    "keys",
    [
        "model=simplified",
        "model=simplified accumulate_scores=false",
        "model=main optimizer=sgd",
        "model=main --plain",
        "model=transformer",
    ],
)
def test_a_single_huge_update_diverges(keys):
    result = in_process(f"train recipe=fast hidden_dim=8 epochs=1 lr=1e30 {keys} --data corpus")
    assert (result.exit_code, only_run().status) == (1, "diverged")
    assert "decoding stopped being finite in epoch 1" in result.stdout
    assert not list(Path("results").glob("models/*"))


NAN_IN_DECODING = """
from raybeam.models.taggers import Simplified
class M(Simplified):
    def score(self, state, step):
        return super().score(state, step) * (1 if self.training or step != 1 else float("nan"))
"""


@pytest.mark.parametrize("accumulate", ["true", "false"])
def test_a_scorer_that_gives_nan_only_in_decoding_diverges(accumulate):
    Path("mine.py").write_text(NAN_IN_DECODING)
    in_process(f"{TRAIN} epochs=2 model=mine.py:M accumulate_scores={accumulate}")
    assert only_run().status == "diverged"
    assert pd.read_parquet("results/epochs").dev_accuracy.isna().tolist() == [True]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_run_that_diverges_late_keeps_its_best_model(when, monkeypatch):
    train_epoch = Trainer.train_epoch

    def spoil(trainer, epoch, moment):
        for parameter in trainer.parameters if (epoch, moment) == (3, when) else ():
            parameter.data *= 1e30

    def train_and_spoil(self, epoch, *rest):
        spoil(self, epoch, "before")
        statistics = yield from train_epoch(self, epoch, *rest)
        spoil(self, epoch, "after")
        return statistics

    monkeypatch.setattr(Trainer, "train_epoch", train_and_spoil)
    first, again = (in_process(f"{TRAIN} model=simplified epochs=4") for _ in range(2))
    run, dev = only_run(), pd.read_parquet("results/epochs").set_index("epoch").dev_accuracy
    assert (run.status, run.best_epoch, len(dev)) == ("diverged", dev.idxmax(), 3)
    assert pd.isna([run.dev_accuracy, run.test_accuracy]).all()
    model = f"results/models/{run.run_id}"
    for result in first, again:
        assert (result.exit_code, model in result.stdout) == (1, True)

    evals = pd.read_parquet("results/evals").set_index("split").accuracy
    assert evals["dev"] == dev.max()
    for split in "dev", "test":
        shown = in_process(f"evaluate {model} corpus --split {split}").stdout
        assert f"Accuracy: {evals[split]:.2%}" in shown
    cells = paper_cells(load_study("results")).query("note == '1 diverged'")
    assert len(cells) == cells["mean"].isna().sum() > 0


def test_a_stored_model_that_overflows_gives_no_output(monkeypatch):
    """Earlier releases recorded such a run as finished."""
    with monkeypatch.context() as patch:
        patch.setattr("raybeam.training.evaluation.require_finite", torch.Tensor.zero_)
        in_process("train recipe=fast model=simplified hidden_dim=8 epochs=1 lr=1e30 --data corpus")
    assert only_run().status == "finished"

    sentence = "the\tDET\nfox\tNOUN\nga\tPART\n"
    for command in "predict results", "predict results --stream", "predict results --n-best 2":
        result = in_process(command, input=sentence)
        assert (result.exit_code, result.stdout, "NaN" in result.stderr) == (2, "", True)
    for command in "evaluate results corpus", "explain results corpus --decoder last_step":
        result = in_process(command)
        assert (result.exit_code, "NaN" in result.stderr) == (2, True)
    with pytest.raises(raybeam.InputError, match="NaN"):
        raybeam.load_model("results").tag(["the", "fox"], ["DET", "NOUN"])
