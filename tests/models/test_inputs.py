"""The input layer: the words' text, `min_count`, characters, dropout and lookahead."""

from itertools import product

import numpy as np
import pytest
import torch
from launches import raiser
from taggers import (
    CPU,
    SMALL,
    TAGGERS,
    config_of,
    search_arguments,
    small_trainer,
    train_and_record,
    trained,
)
from torch.testing import assert_close

import raybeam
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import UNKNOWN, Dataset
from raybeam.data.sources import load_corpus
from raybeam.errors import InputError
from raybeam.runtime.backend import Backend
from raybeam.runtime.graphs import without_capture
from raybeam.runtime.host import Capacity
from raybeam.runtime.limits import check_training
from raybeam.runtime.memory import weight_count
from raybeam.spaces.space import Grid, Space
from raybeam.spaces.syntax import load_space
from raybeam.store.folder import ResultsFolder

ALL_KEYS = {"char_dim": 6, "dropout": 0.3, "lookahead": 2, "min_count": 1}


@pytest.fixture(scope="module")
def corpus():
    return Corpus("toy", {name: split[:30] for name, split in load_corpus("toy").splits.items()})


def train(path, corpus, **keys):
    folder, dataset = ResultsFolder.open(str(path)), Dataset.of(corpus)
    folder.create()
    run = Run(config_of(SMALL | {"epochs": 2} | keys), dataset.name, dataset.fingerprint)
    row = train_and_record(run, dataset, folder, Backend.choose(run.config, CPU.device))
    assert row["status"] == "finished", row["traceback"]
    return path / "models" / run.id


def dataset_of(*sentences):
    rows = [Sentence(tuple(words), ("X",) * len(words), ("L",) * len(words)) for words in sentences]
    return Dataset.of(Corpus("given", {"train": rows[:1], "dev": rows}))


def embedded(trainer, rows, split="dev"):
    return trainer.model.eval().embed(trainer.splits[split].batch(np.array(rows)))


def test_a_batch_has_its_sentences_words(corpus):
    trainer, sentences = small_trainer(Dataset.of(corpus)), corpus.splits["train"]
    for split in "train", "train_sample":
        text = trainer.splits[split].batch(np.array([7, 2])).text
        assert text == [sentences[7].words, sentences[2].words]
    assert trainer.pipeline.sizes.vocabulary.labels == Dataset.of(corpus).vocabulary().labels


def test_text_is_never_replayed_in_a_cuda_graph():
    trainer = small_trainer(backend=CPU, char_dim=3)
    trainer.replay_with(without_capture)
    with pytest.raises(InputError, match="cannot be read with --cuda-graphs"):
        trainer.update(np.arange(3), lr=0.1)
    backend = Backend.choose(trainer.config, torch.device("cuda"), cuda_graphs=True)
    assert (backend.cuda_graphs, "no CUDA graphs" in backend.notice) == (False, True)


@pytest.mark.parametrize(("min_count", "known"), [(1, "abc"), (2, "ab"), (3, "a"), (4, "")])
def test_min_count(min_count, known):
    shared = dataset_of("abacab", "cbad")
    trainer = small_trainer(shared, min_count=min_count)
    assert trainer.pipeline.vocabulary.words == list(known)
    ids = trainer.splits["dev"].batch(np.array([1])).words[0].tolist()
    assert ids == [known.find(word) + 1 for word in "cbad"]
    assert small_trainer(shared).splits["dev"].batch(np.array([1])).words.tolist() == [
        [UNKNOWN, 2, 1, UNKNOWN]
    ]


def test_characters_tell_unknown_words_apart_whatever_else_is_in_the_batch():
    odd = ["", "\0", "😀", "\udc80", "a" * 10 + "b" * 100_000 + "c" * 10, "a" * 10 + "c" * 10]
    trainer = small_trainer(dataset_of(["abc", "cab"], ["ba"], ["ab", "ba", *odd]), char_dim=9)
    alone, among = embedded(trainer, [1])[0, 0], embedded(trainer, [2, 0])[:, 0]
    assert among.isfinite().all()
    assert_close(among[1], alone)
    assert not torch.allclose(among[0], among[1])
    assert_close(among[2:5], among[3:6])  # every unseen character is the unknown one
    assert_close(among[-2], among[-1])


def test_dropout_is_for_training_alone():
    trainer = small_trainer(dropout=0.5, word_dim=200)
    batch, _ = search_arguments(trainer)
    whole, dropped = trainer.model.eval().embed(batch), trainer.model.train().embed(batch)
    assert whole.all()
    assert (dropped == 0).float().mean() == pytest.approx(0.5, abs=0.03)
    assert_close(dropped, 2 * whole * (dropped != 0))


def test_lookahead_shows_the_next_words_and_no_padding():
    trainer = small_trainer(model="simplified", lookahead=3)
    batch, _ = search_arguments(trainer)
    model = trainer.model
    x = model.embed(batch)
    alone = torch.cat([model.word(batch.words.T), model.pos(batch.postags.T)], dim=2)
    for row, length in enumerate(batch.lengths):
        words = torch.cat([alone[:length, row], torch.zeros(3, alone.shape[2])])
        assert_close(
            x[:length, row], torch.stack([words[t : t + 4].flatten() for t in range(length)])
        )


def test_main_is_trained_once_whatever_the_lookahead():
    configs = [point.config for point in load_space("lookahead").points()]
    assert len(configs) == 30
    assert {config.lookahead for config in configs if config.model == "main"} == {0}
    with pytest.raises(InputError, match="model=simplified"):
        Space("train", [Grid({"lookahead": [2]})]).points()


@pytest.mark.parametrize("lookahead", [1, 3, 50])
def test_a_stream_waits_for_its_lookahead(corpus, tmp_path, lookahead):
    keys = ALL_KEYS | {"model": "simplified", "lookahead": lookahead, "epochs": 1}
    model = raybeam.load_model(train(tmp_path, corpus, **keys))
    greedy, wide = model.stream(beam_size=1), model.stream()
    for words, postags, *_ in corpus.splits["dev"][:4]:
        settled = list(map(list, map(greedy.push, words, postags)))
        assert settled == [[i - lookahead] if i >= lookahead else [] for i in range(len(words))]
        greedy.finish()
        answers = [*map(wide.push, words, postags), wide.finish()]
        labels = {position: label for new in answers for position, label in new.items()}
        assert labels == dict(enumerate(model.tag(words, postags)))


def test_a_run_with_every_key_resumes_bit_for_bit(corpus, tmp_path, before_epoch):
    whole = train(tmp_path / "whole", corpus, model="simplified", **ALL_KEYS)
    before_epoch[2] = raiser(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", corpus, model="simplified", **ALL_KEYS)
    torch.manual_seed(1)
    resumed = train(tmp_path / "cut", corpus, model="simplified", **ALL_KEYS)
    assert (resumed / "config.json").read_text() == (whole / "config.json").read_text()  # hashes


@pytest.mark.parametrize(
    ("model", "task"), [*product(TAGGERS, ["tagging", "parsing"]), ("transformer", "tagging")]
)
def test_every_model_trains_its_input_layer_and_counts_its_weights(model, task):
    tree = Sentence(("ab", "b", "ca"), ("X", "Y", "X"), ("p", "root", "q"), (2, 0, 2))
    dataset = Dataset.of(Corpus("trees", {"train": [tree] * 2, "dev": [tree]}))
    trainer = small_trainer(dataset, model=model, task=task, hidden_dim=16, **ALL_KEYS)
    trained(trainer, 1)
    assert trainer.model.features.characters.embedding.weight.grad.any()
    counted = weight_count(trainer.config, dataset)
    assert counted == sum(parameter.numel() for parameter in trainer.model.parameters())


@pytest.mark.parametrize("key", ["char_dim", "lookahead"])
def test_a_size_that_cannot_fit_is_named(key):
    run = Run(Config.resolve({"model": "simplified", key: 10**9}), "given", "")
    with pytest.raises(InputError, match=f"{key}=1000000000 is too large"):
        check_training([run], {"": dataset_of("abab")}, Capacity(2**33, "here"))
