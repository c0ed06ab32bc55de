"""A model reads files as the last command that asked for its run did."""

import json
from pathlib import Path

import pytest
from corpora import rows_of
from launches import in_process

import raybeam
from raybeam.data.corpus import Sentence

KEYS = {"recipe": "fast", "hidden_dim": 8, "epochs": 1, "beam_size": 1}
WORDS = ("She", "barks")
CONLLU = "{i}\t{word}\t_\t{pos}\t{label}\t_\t_\t_\t_\t_"
TEXT = 4 * [Sentence(WORDS, ("PRON", "VERB"), ("PRP", "VBZ"))]


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ud", "conllu", CONLLU)


def write(folder, ending, row):
    Path(folder).mkdir()
    for split in "train", "dev":
        Path(folder, f"{split}.{ending}").write_text(rows_of(row, sentences=TEXT))


def train_from_memory(labels):
    text = 4 * [{"words": WORDS, "labels": labels}]
    return raybeam.train(data={"train": text, "dev": text}, **KEYS)


def accuracy(file):
    result = in_process(f"evaluate results {file} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["accuracy"]


def test_upos_from_memory_has_its_column_in_conllu():
    assert train_from_memory(["PRON", "VERB"]).dev_accuracy == accuracy("ud/dev.conllu")
    assert "Supertag" not in in_process("predict results ud/dev.conllu").stdout
