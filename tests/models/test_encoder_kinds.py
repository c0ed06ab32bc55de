"""Encoders whose files, tokenizers or layers are unlike BERT's and GPT-2's."""

import shutil
from pathlib import Path

import encoders
import pytest
from encoders import KINDS, encoder_of, transformers

import raybeam
from raybeam.assets import registry
from raybeam.assets.encoders import stored_name
from raybeam.assets.encoders.files import EncoderFiles

WORDS = ["the", "fox"]
DATA = {"train": [(WORDS, ["D", "N"]), (["a", "dog"], ["D", "N"])], "dev": [(WORDS, ["D", "N"])]}
ODD_WORDS = ["\u200b", "", "<mask>", "[SEP]", "<image_soft_token>", "New York", "語\ud800"]
every_kind = pytest.mark.parametrize("save", KINDS, ids=lambda save: save.__name__)
frozen_or_not = pytest.mark.parametrize("frozen", [False, True], ids=["fine-tuned", "frozen"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("raybeam.assets.cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(registry, "_registered", {})
    return tmp_path / "encoder"


def train(frozen, encoder="encoder"):
    keys = {"recipe": "fast", "hidden_dim": 8, "word_dim": 8, "epochs": 1, "progress": False}
    return raybeam.train(data=DATA, encoder=encoder, freeze_encoder=frozen, **keys)


def scores(model):
    return [hypothesis.score for hypothesis in model.beams([WORDS])[0]]


def first_row(folder):
    splitter = encoder_of(folder).splitter
    return next(splitter.rows(splitter.split(WORDS), 100, causal=False))


@every_kind
@frozen_or_not
def test_it_trains_and_its_model_needs_only_the_results_folder(folder, save, frozen):
    save(folder)
    run = train(frozen)
    expected = scores(run.model)
    for gone in folder, "cache":
        shutil.rmtree(gone)
    registry._registered.clear()
    assert scores(raybeam.load_model("results")) == expected


@every_kind
def test_it_reads_the_pieces_of_its_own_tokenizer_and_any_word(folder, save):
    save(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids, owners = first_row(folder)
    assert ids.tolist()[-len(expected := tokenizer.encode(" the fox")) :] == expected
    words = [tokenizer.decode(ids[owners == word].tolist()).strip(" ▁") for word in (0, 1)]
    assert words == WORDS
    assert encoder_of(folder)([ODD_WORDS, WORDS], bfloat16=True).isfinite().all()


def test_a_word_that_is_spelt_as_a_special_token_is_not_that_token(folder):
    encoders.japanese_bert(folder)
    assert 3 not in encoder_of(folder).splitter.split(["[SEP]"]).ids


def test_an_added_word_without_an_embedding_is_unknown_and_a_piece_without_one_is_refused(folder):
    encoders.save_encoder(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["fox"])
    tokenizer.save_pretrained(folder)
    assert encoder_of(folder).splitter.split(["fox"]).ids.tolist() == [tokenizer.unk_token_id]
    transformers.BertTokenizer(vocab=tokenizer.get_vocab()).save_pretrained(folder)
    with pytest.raises(raybeam.InputError, match="more pieces than its embeddings"):
        encoder_of(folder)


def test_without_sentencepiece_the_message_names_it(folder, monkeypatch):
    encoders.deberta_v3(folder)
    monkeypatch.setattr("raybeam.assets.encoders.library.find_spec", lambda n: n != "sentencepiece")
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", None)
    with pytest.raises(raybeam.InputError, match="pip install sentencepiece"):
        encoder_of(folder)


@pytest.mark.parametrize(("named", "expected"), [(1, 1), (None, 0)])
def test_qwen_leads_with_the_token_of_its_configuration_or_an_end_of_text(folder, named, expected):
    encoders.qwen(folder, bos_token_id=named)
    ids, owners = first_row(folder)
    assert (ids[0], owners[:2].tolist()) == (expected, [-1, 0])


@frozen_or_not
def test_a_model_that_was_trained_without_a_leading_token_gets_none(folder, monkeypatch, frozen):
    encoders.qwen(folder)
    with monkeypatch.context() as earlier:
        earlier.setattr("raybeam.assets.encoders.with_tokenizers_needs", EncoderFiles.collect)
        old = train(frozen)
        expected = scores(old.model)
    new = train(frozen)
    assert new.run_id != old.run_id
    assert scores(new.model) != expected
    assert train(frozen, old.encoder).run_id == old.run_id

    for model in f"results/models/{old.run_id}", "alone":
        shutil.copytree(f"results/models/{old.run_id}", "alone", dirs_exist_ok=True)
        registry._registered.clear()
        assert scores(raybeam.load_model(model)) == expected


def test_an_encoder_keeps_its_hash_whatever_else_its_folder_holds(folder):
    folder.mkdir()
    files = {"config.json": '{"model_type": "bert"}', "model.safetensors": "weights"}
    files |= {
        "vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n",
        "special_tokens_map.json": "{}",
    }
    for name, text in (files | {"dict.txt": "a 1", "trainer_state.json": "{}"}).items():
        (folder / name).write_text(text)
    assert stored_name("encoder", Path()) == "encoder@56040316b9387acd"
