"""`spelling=true`: its features, and the sparse updates of their table."""

import unicodedata

import numpy as np
import pytest
import torch
from launches import assert_same_results, raiser

import raybeam
from raybeam.config.keys import Config
from raybeam.data.corpus import Corpus
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.data.spelling import count_features, features_of
from raybeam.runtime.backend import Backend
from raybeam.training.trainer import Trainer

CORPUS = Corpus("few", {split: text[:12] for split, text in load_corpus("toy").splits.items()})
KEYS = {"spelling": True, "min_count": 1, "word_dim": 6, "hidden_dim": 8, "precision": "float32"}


def trainer_of(plain=False, **keys):
    config = Config.resolve(KEYS | keys)
    return Trainer(
        config, Dataset.of(CORPUS), Backend.choose(config, torch.device("cpu"), plain=plain)
    )


def test_the_features_that_stored_models_depend_on():
    assert features_of(unicodedata.normalize("NFD", "Zoë-Marian2")) == [
        "word zoë-marian2",
        *("prefix1 z", "prefix2 zo", "prefix3 zoë", "prefix4 zoë-"),
        *("suffix1 2", "suffix2 n2", "suffix3 an2", "suffix4 ian2", "suffix5 rian2"),
        *("part zoë", "part marian2", "shape4 LuLlLlPdLuLlLlLlLlNd", "shape1 LuLlPdLuLlNd"),
    ]
    assert {len(features_of(word)) for word in ("", " ", "-", "字", "a" * 999)} == {14}
    counts = count_features({"Cat": 2, "cat": 1, "hat": 1}, min_count=2)
    assert (counts["word cat"], counts["suffix2 at"], "word hat" in counts) == (3, 4, False)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_an_update_moves_only_its_sentences_rows_and_alike_on_both_paths(optimizer):
    tables = []
    for plain in False, True:
        trainer = trainer_of(plain, optimizer=optimizer)
        table = trainer.model.features["spelling"].embedding.weight
        first = table.detach().clone()
        torch.manual_seed(0)
        trainer.update(np.array([0]), 0.1)
        tables.append(table.detach() - first)
    names = np.array(["unseen", *trainer.pipeline.vocabulary.features])
    own = {feature for word in CORPUS.splits["train"][0].words for feature in features_of(word)}
    moved = set(names[tables[0].any(1).numpy()])
    assert moved <= own
    assert len(moved) > len(own) / 2
    torch.testing.assert_close(*tables, rtol=1e-3, atol=1e-5)


def test_clipping_counts_and_scales_the_sparse_gradient():
    trainer = trainer_of(optimizer="sgd", weight_decay=0, clip_norm=0.01)
    first = torch.nn.utils.parameters_to_vector(trainer.parameters).detach()
    trainer.update(np.arange(12), 1.0)
    step = torch.nn.utils.parameters_to_vector(trainer.parameters).detach() - first
    assert step.norm() == pytest.approx(0.01, rel=1e-3)


def test_a_resumed_run_gives_the_same_bits(tmp_path, before_epoch):
    keys = KEYS | {"data": CORPUS, "epochs": 3, "progress": False}
    raybeam.train(out=tmp_path / "whole", **keys)
    before_epoch[3] = raiser(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        raybeam.train(out=tmp_path / "resumed", **keys)
    raybeam.train(out=tmp_path / "resumed", **keys)
    assert_same_results(tmp_path / "resumed", tmp_path / "whole")
