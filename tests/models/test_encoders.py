"""Pretrained encoders: from words to vectors, and from a run to its stored model."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from encoders import encoder_of, save_encoder, transformers
from launches import in_process, raiser
from safetensors.torch import load_file
from searches import LR, drive, search_plan
from torch.testing import assert_close

import raybeam
from raybeam.assets import registry
from raybeam.assets.encoders import stored_name
from raybeam.config.keys import Config
from raybeam.data.corpus import Corpus
from raybeam.data.encoding import Dataset
from raybeam.models.encoders import words as word_encoders
from raybeam.models.encoders.pieces import windows
from raybeam.models.encoders.words import WordEncoder
from raybeam.runtime.backend import Backend
from raybeam.store.older import with_path
from raybeam.training.trainer import Trainer

SMALL = {"hidden_dim": 8, "word_dim": 8, "label_dim": 4, "epochs": 2, "progress": False}
SMALL |= {"recipe": "fast"}
ODD_WORDS = ["\u200b", "fox", "", "[SEP]", "New York", "語\ud800", "a" * 90, "\x00"]
frozen_or_not = pytest.mark.parametrize("frozen", [False, True], ids=["fine-tuned", "frozen"])
either_kind = pytest.mark.parametrize("kind", ["bert", "gpt2"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return {kind: save_encoder(folder / kind, causal=kind == "gpt2") for kind in ("bert", "gpt2")}


@pytest.fixture(scope="module")
def corpus():
    splits = raybeam.load_corpus("toy").splits
    return Corpus("toy", {name: split[:12] for name, split in splits.items()})


@pytest.fixture(autouse=True)
def on_a_new_machine(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("raybeam.assets.cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(registry, "_registered", {})
    for kind, folder in saved.items():
        shutil.copytree(folder, kind)


@pytest.fixture
def train(corpus):
    def run(encoder="bert", frozen=False, **keys):
        return raybeam.train(data=corpus, encoder=encoder, freeze_encoder=frozen, **SMALL | keys)

    return run


def test_a_word_is_the_mean_of_its_pieces_in_the_library_s_own_model(saved):
    words, tokenizer = ["the", "fox", "ga"], transformers.AutoTokenizer.from_pretrained("bert")
    given = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained("bert")(**given).last_hidden_state[0]
    states = torch.nn.functional.layer_norm(states, [8])
    expected = torch.stack([states[1], states[2:5].mean(0), states[5:7].mean(0)])
    assert_close(encoder_of(saved["bert"])([["a", "long", "one"], words], False)[3:], expected)


@either_kind
def test_every_word_gets_pieces_and_a_vector(saved, kind):
    encoder = encoder_of(saved[kind])
    ids, owners = encoder.splitter.split(ODD_WORDS)
    assert owners.tolist() == sorted(owners)
    assert set(owners) == set(range(len(ODD_WORDS)))
    assert ids[owners == 1].tolist() == encoder.splitter.split(["fox"]).ids.tolist()
    assert (owners == 3).sum() >= 5, "[SEP] should be read as text"
    vectors = encoder([ODD_WORDS], False)
    assert vectors.shape == (len(ODD_WORDS), 8)
    assert vectors.isfinite().all()
    assert encoder.is_causal == (kind == "gpt2")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("size", [1, 2, 7, 8])
def test_windows_keep_each_piece_once(size, causal):
    for pieces in range(1, 40):
        everything, found = np.arange(pieces), list(windows(pieces, size, causal))
        assert np.concatenate([everything[kept] for _, kept in found]).tolist() == [*everything]
        for read, kept in found:
            assert read.start <= kept.start <= kept.stop <= read.stop <= read.start + size


def test_recomputing_activations_changes_no_gradient(saved, monkeypatch):
    def gradients():
        encoder = encoder_of(saved["bert"])
        encoder([["abc"] * 20, ["the"]], False)[:, 0].square().sum().backward()
        return [weight.grad for weight in encoder.parameters()]

    kept = gradients()
    monkeypatch.setattr(word_encoders, "MAX_PIECES", 0)
    assert_close(gradients(), kept)


def test_the_run_id_follows_the_weights_and_not_the_name(train, tmp_path):
    first = train(frozen=True, epochs=1).run_id
    shutil.move("bert", "renamed")
    assert train("renamed", frozen=True, epochs=1).run_id == first
    save_encoder(tmp_path / "renamed", seed=1)
    assert train("renamed", frozen=True, epochs=1).run_id != first


@frozen_or_not
def test_a_stored_model_works_without_its_original(train, corpus, tmp_path, frozen):
    run = train(frozen=frozen)
    words, postags, *_ = corpus.splits["dev"][0]
    expected = run.model.tag(words, postags)
    for folder in "bert", "cache":
        shutil.rmtree(folder)
    registry._registered.clear()
    shutil.move("results", "moved")

    (tmp_path / "dev.txt").write_text(
        "\n\n".join(
            "\n".join(map(" ".join, zip(*s[:3], strict=True))) for s in corpus.splits["dev"]
        )
    )
    measured = json.loads(in_process("evaluate moved dev.txt --json").stdout)
    assert measured["accuracy"] == run.dev_accuracy
    first = json.loads(in_process("predict moved dev.txt --n-best 3").stdout.splitlines()[0])
    assert (len(first["n_best"]), first["n_best"][0]["labels"]) == (3, expected)


def test_fine_tuning_changes_the_encoder_at_its_own_rate(train, tmp_path):
    def change(encoder_lr):
        run, name = train(encoder_lr=encoder_lr), "encoder.layer.0.output.dense.weight"
        weights = tmp_path / "results/models" / run.run_id / "model.safetensors"
        (tuned,) = (value for key, value in load_file(weights).items() if key.endswith(name))
        return (tuned - load_file("bert/model.safetensors")[name]).abs().max()

    assert change(1e-3) / change(1e-5) == pytest.approx(100, rel=0.1)


@frozen_or_not
def test_features_are_standardised_over_the_training_split(corpus, frozen):
    keys = {"encoder": stored_name("bert", Path()), "freeze_encoder": frozen}
    trainer = Trainer(Config.resolve(keys), Dataset.of(corpus), Backend(torch.device("cpu")))
    features, batch = trainer.pipeline.encoder, trainer.splits["train"].batch(np.arange(12))
    seen = []
    features.projection.register_forward_pre_hook(lambda _, given: seen.extend(given))
    features.eval()(batch)
    deviation, mean = torch.std_mean(seen[0], 0, correction=0)
    assert_close((mean, deviation), (torch.zeros(8), torch.ones(8)), atol=0.02, rtol=0)


def test_a_frozen_encoder_gives_the_mean_of_its_upper_layers(saved):
    given = transformers.AutoTokenizer.from_pretrained("bert")("the", return_tensors="pt")
    found = transformers.AutoModel.from_pretrained("bert")(**given, output_hidden_states=True)
    _, first, second = (torch.nn.functional.layer_norm(x[:, 1], [8]) for x in found.hidden_states)
    encoder = encoder_of(saved["bert"], upper_half=True)
    assert_close(encoder([["the"]], False), (first + second) / 2)


def test_a_fine_tuned_encoder_reads_a_split_once_for_all_beam_sizes(corpus):
    config = Config.resolve({"encoder": stored_name("bert", Path()), "beam_size": 1})
    trainer, reads = Trainer(config, Dataset.of(corpus), Backend(torch.device("cpu"))), []
    dev = trainer.splits["dev"]
    expected = [trainer.decoder.evaluate(dev, k, "log_softmax").outputs for k in (1, 2, 4, 8)]
    trainer.model.train()
    trainer.pipeline.encoder.encoder.register_forward_hook(lambda *_: reads.append(1))
    assert [way.outputs for way in trainer.evaluate_with_beams()] == expected
    assert len(reads) == 1


def test_frozen_runs_share_the_encodings_and_the_encoder(train, tmp_path, monkeypatch):
    first = train(frozen=True)
    monkeypatch.setattr(WordEncoder, "forward", raiser(AssertionError("encoded again")))
    second = train(frozen=True, model="simplified", seed=1)
    assert first.compute_path == second.compute_path == train(None).compute_path
    assert len(list(tmp_path.glob("results/encoders/*/model.safetensors"))) == 1
    stored = [
        key for file in tmp_path.glob("results/models/*/*.safetensors") for key in load_file(file)
    ]
    assert any("projection" in key for key in stored)
    assert not any("transformer" in key for key in stored)


def test_a_damaged_cache_changes_no_result(train, tmp_path):
    def weights(out):
        run = train(frozen=True, epochs=1, out=out)
        return (tmp_path / out / "models" / run.run_id / "model.safetensors").read_bytes()

    expected = weights("first")
    entries = {path: path.read_bytes() for path in tmp_path.glob("cache/encoders/*/*")}
    assert max(map(len, entries.values())) > 1000
    for path, whole in entries.items():
        half = len(whole) // 2
        path.write_bytes(whole[:half].ljust(len(whole), b"\0"))
    assert weights("second") == expected
    assert {path: path.read_bytes() for path in entries} == entries


@frozen_or_not
def test_an_interrupted_run_resumes_bit_for_bit(train, tmp_path, before_epoch, frozen):
    whole = train(frozen=frozen, out="whole")
    before_epoch[2] = raiser(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train(frozen=frozen)
    before_epoch[1] = raiser(AssertionError("started over"))
    train(frozen=frozen)
    cards = [tmp_path / f"{out}/models/{whole.run_id}/config.json" for out in ("whole", "results")]
    assert cards[0].read_text() == cards[1].read_text()  # they hold the weights' hashes


@frozen_or_not
def test_only_a_causal_encoder_streams(train, corpus, frozen):
    model = train("gpt2", frozen, model="simplified", lookahead=1).model
    stream = model.stream()
    for words, postags, *_ in corpus.splits["dev"][:3]:
        answers = [*map(stream.push, words, postags), stream.finish()]
        labels = {position: label for new in answers for position, label in new.items()}
        assert labels == dict(enumerate(model.tag(words, postags)))
    with pytest.raises(raybeam.InputError, match="bert reads a whole sentence"):
        train("bert", frozen, model="simplified", epochs=1).model.stream()


def test_a_run_goes_on_from_the_folders_copy_of_its_encoder(train):
    stored = train(frozen=True, epochs=1).encoder
    shutil.rmtree("bert")
    registry._registered.clear()
    assert train(stored, epochs=1).status == "finished"


@frozen_or_not
def test_no_stored_file_names_the_encoders_directory(train, tmp_path, frozen):
    shutil.move("bert", folder := tmp_path / "private/bert")
    run = train(str(folder), frozen, epochs=1)
    assert re.fullmatch("bert@[0-9a-f]{16}", run.encoder)
    stored = [path for path in Path("results").rglob("*") if path.is_file()]
    texts = [path.read_bytes() for path in stored if path.suffix != ".parquet"]
    assert not any(b"private" in text for text in texts)
    assert "private" not in pd.read_parquet("results/runs").to_csv()

    registry._registered.clear()
    shutil.rmtree("cache")
    again = train(f"{folder.parent}/{run.encoder}", frozen, epochs=1, out="other")
    assert (again.run_id, again.encoder) == (run.run_id, run.encoder)


def test_a_frozen_model_that_is_moved_finds_the_folder_that_it_was_trained_with(train, tmp_path):
    run = train(str(shutil.move("bert", tmp_path / "elsewhere/bert")), frozen=True, epochs=1)
    expected = run.model.tag(["the", "fox"], ["DET", "NOUN"])
    shutil.move(f"results/models/{run.run_id}", "model")
    registry._registered.clear()
    assert raybeam.load_model("model").tag(["the", "fox"], ["DET", "NOUN"]) == expected


@pytest.mark.parametrize("encoder", ["bert", {"choice": ["bert", "gpt2"]}], ids=["given", "drawn"])
def test_a_search_that_stored_its_encoders_paths_goes_on(monkeypatch, encoder):
    keys, name = LR | {"encoder": encoder, "epochs": 1}, stored_name

    def as_released(reference, start):
        return with_path(name(reference, start))

    with monkeypatch.context() as earlier:
        earlier.setattr("raybeam.assets.encoders.stored_name", as_released)
        assert drive(search_plan("results", keys, algorithm="optuna", samples=1)) == 1
    plan = search_plan("results", keys, algorithm="optuna", samples=2)
    assert len(plan.runs) == 1
    assert drive(plan) == 1


def test_a_parser_takes_an_encoder():
    rows = ["1\tthe\t_\tD\tD\t_\t2\tdet\t_\t_", "2\tfox\t_\tN\tN\t_\t0\troot\t_\t_", "", ""]
    Path("train.conllu").write_text("\n".join(rows) * 40)
    keys = SMALL | {"epochs": 10, "lr": 0.05}
    assert raybeam.train(data=".", task="parsing", encoder="bert", **keys).dev_accuracy == 1


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "pickled weights are never loaded"),
        ("model.safetensors", "cut short", "cannot be an encoder"),
        ("tokenizer.json", None, "has no tokenizer"),
        ("config.json", '{"model_type": "own", "auto_map": {"AutoConfig": "a.B"}}', "never runs"),
    ],
)
def test_a_folder_that_is_no_encoder_is_refused(train, tmp_path, file, content, message):
    path = tmp_path / "bert" / file
    path.write_text(content) if content else path.unlink()
    with pytest.raises(raybeam.InputError, match=message):
        train()


def test_without_transformers_one_line_says_what_to_install(monkeypatch):
    monkeypatch.setattr("raybeam.assets.encoders.library.find_spec", lambda _: None)
    result = in_process("train encoder=bert")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "pip install transformers" in result.stderr


@pytest.mark.integration
def test_a_sweep_under_ray_gives_what_single_runs_give(train, corpus):
    runs = raybeam.sweep(
        {"freeze_encoder": [False, True]}, data=corpus, out="swept", encoder="bert", **SMALL
    )
    alone = [train(frozen=frozen) for frozen in (False, True)]
    expected = {run.run_id: run.dev_accuracy for run in alone}
    assert runs.set_index("run_id").dev_accuracy.to_dict() == expected


@pytest.mark.integration
def test_a_real_encoder_by_its_name():
    """Dev has only words that training never saw, so the labels must come from the encoder."""

    def sentences(label, words):
        return [(["we", "saw", word], ["O", "O", label]) for word in words.split()]

    train = sentences("B-LOC", "paris berlin tokyo madrid") + sentences("O", "dogs rain it nothing")
    dev = sentences("B-LOC", "vienna lisbon") + sentences("O", "cats something")
    keys = {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "freeze_encoder": True}
    run = raybeam.train(data={"train": 20 * train, "dev": dev}, task="spans", epochs=8, **keys)
    assert run.encoder.startswith("sentence-transformers/all-MiniLM-L6-v2@")
    assert run.model.spans(["we", "saw", "vienna"]) == [(2, 3, "LOC", "vienna", 7, 13)]
