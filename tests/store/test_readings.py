"""A model reads files as the last command that asked for its run did."""

import json
from pathlib import Path

import pytest
from corpora import rows_of
from launches import in_process

import raybeam
from raybeam.data.corpus import Sentence

KEYS = {"recipe": "fast", "hidden_dim": 8, "epochs": 1, "beam_size": 1}
WORDS, OTHERS = ("She", "barks"), ("He", "barks")
CONLLU = "{i}\t{word}\t_\t{pos}\t{label}\t_\t_\t_\t_\t_"
TEXT = 4 * [Sentence(WORDS, ("PRON", "VERB"), ("PRP", "VBZ"))]


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ud", "conllu", CONLLU)


def write(folder, ending, row):
    Path(folder).mkdir()
    for split, text in ("train", TEXT), ("dev", [s._replace(words=OTHERS) for s in TEXT]):
        Path(folder, f"{split}.{ending}").write_text(rows_of(row, sentences=text))


def train_from_memory(labels):
    train, dev = (4 * [{"words": words, "labels": labels}] for words in (WORDS, OTHERS))
    return raybeam.train(train=train, dev=dev, **KEYS)


def accuracy(file):
    result = in_process(f"evaluate results {file} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["accuracy"]


def test_upos_from_memory_has_its_column_in_conllu():
    assert train_from_memory(["PRON", "VERB"]).dev_accuracy == accuracy("ud/dev.conllu")
    assert "Supertag" not in in_process("predict results ud/dev.conllu").stdout


def test_a_reused_run_takes_over_the_label_and_keeps_it():
    first = train_from_memory(["PRP", "VBZ"])
    assert in_process("evaluate results ud/dev.conllu").exit_code == 2
    assert raybeam.train(data="ud", label="xpos", **KEYS).ended_at == first.ended_at
    for _ in "after the files", "after memory again":
        assert accuracy("ud/dev.conllu") == accuracy("ud") == first.dev_accuracy
        assert "Supertag" not in in_process("predict results ud/dev.conllu").stdout
        train_from_memory(["PRP", "VBZ"])


def test_a_reused_run_takes_over_the_columns():
    write("usual", "tsv", "{word}\t{label}")
    write("swapped", "tsv", "{label}\t{word}")
    for data, columns in ("usual", None), ("swapped", "word=2,label=1"), ("usual", None):
        run = raybeam.train(data=data, columns=columns, **KEYS)
        assert train_from_memory(["PRP", "VBZ"]).run_id == run.run_id
        assert accuracy(f"{data}/dev.tsv") == run.dev_accuracy
