"""Finding a corpus's splits, downloading EWT, and `raybeam data`."""

import hashlib
import json
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from corpora import sentence_of, write_toy
from launches import in_process

from benchmarks.writers import WRITERS, written
from raybeam.data import ewt
from raybeam.data.reading import DataRequest, Reading
from raybeam.data.sources import load_corpus, load_requested


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(names):
    """Each file's one word is its own name."""
    for name in names.split():
        path = Path("c", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        suffix = path.suffix[1:] if path.suffix[1:] in WRITERS else "tsv"
        path.write_text(written([sentence_of([name])], suffix))


def origins(corpus):
    return [" ".join(s.words[0] for s in sentences) for sentences in corpus.splits.values()]


@pytest.mark.parametrize(
    ("splits", "others"),
    [
        ("en-Train.jsonl VALID.tsv ccg_test.auto", "latest.tsv ._dev.tsv train.py dev.tsv~"),
        ("eng.train eng.testa eng.testb", "README.train.md"),
        ("wnut17train.conll emerging.dev.conll emerging.test.annotated", ""),
        ("en_ewt-ud-train.conllu en_ewt-ud-dev.conllu", "en_ewt-ud-train.txt en_ewt-ud-dev.txt"),
        ("myTrainSet.txt devset.txt", "device.txt"),
        ("train/a.tsv dev/b.tsv", ""),
    ],
)
def test_splits_are_found_by_their_usual_names(splits, others):
    make(f"{splits} {others}")
    assert origins(load_corpus("c")) == splits.split()


@pytest.mark.parametrize("root", ["c", "c/ccgbank_1_1", "c/ccgbank_1_1/data/AUTO"])
def test_ccgbank(root, capsys):
    names = [f"ccgbank_1_1/data/AUTO/{n:02}/wsj_{n:02}01.auto" for n in range(25)]
    make(" ".join([*names, "ccgbank_1_1/data/PARG/02/wsj_0201.parg"]))
    assert origins(load_corpus(root)) == [" ".join(names[2:22]), names[0], names[23]]
    assert not capsys.readouterr().err
    Path("c", names[7]).parent.rename("elsewhere")
    assert "lacks these sections of CCGbank: 07." in in_process(f"data {root}").stderr


def test_splits_can_be_named_outright():
    make("train.tsv dev.tsv valid.tsv test.tsv a.tsv")
    assert origins(load_requested(DataRequest("c", dev="valid.tsv")))[1] == "valid.tsv"
    assert origins(load_requested(DataRequest("c", dev="test.tsv"))) == ["train.tsv", "test.tsv"]
    only = DataRequest(None, train="c/a.tsv", dev="c/dev.tsv")
    assert origins(load_requested(only)) == ["a.tsv", "dev.tsv"]


def test_a_dev_split_can_be_held_out():
    Path("all.tsv").write_text(written(map(sentence_of, "abcdefgh"), "tsv"))
    assert origins(load_corpus("all.tsv", Reading(hold_out=0.25))) == ["a b c e f g", "d h"]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("train.tsv", "", "only one training sentence"),
        ("dev.tsv", "", "no train split"),
        ("train.tsv dev.tsv valid.jsonl", "", "dev.tsv and valid.jsonl"),
        ("train_dev.tsv", "", "more than one split"),
        ("train.tsv dev.tsv", "--hold-out 0.1", "leave out --hold-out"),
        ("train.tsv", "--hold-out 10", "a share such as 0.1"),
        ("train.tsv", "--dev nope.tsv", "nope.tsv: No such file"),
        ("train.tsv dev.tsv", "--columns word=0,label=1", "counting from 1"),
        ("train.tsv dev.tsv", "--columns word=1,label=4", "train.tsv:1: the rows have 3 columns"),
        ("train.tsv dev.tsv", "--columns word=1", "add label=N"),
        ("train.tsv dev.tsv", "--label pos", "Did you mean xpos?"),
        ("train.tsv dev.tsv", "--label upos --format jsonl", "--label for CoNLL-U"),
        ("train.tsv dev.tsv", "--format text", "plain text has no labels"),
    ],
)
def test_a_bad_folder_or_option_exits_with_2(names, options, message):
    make(names)
    result = in_process(f"data c {options}")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_splits_must_agree_on_having_pos_tags():
    make("train.tsv")
    Path("c/dev.tsv").write_text("a\tO\n")
    assert "dev.tsv:1: the file has no POS tags, but c/train.tsv" in in_process("data c").stderr


def test_splits_must_agree_on_their_columns_unless_those_are_given():
    make("train.tsv")
    Path("c/dev.tsv").write_text("EU NNP B-NP B-ORG\n")
    assert "dev.tsv:1: the rows have 4 columns, but 3 in c/train" in in_process("data c").stderr
    named = "--train c/train.tsv --dev c/dev.tsv"
    assert in_process(f"data {named} --columns word=1,label=-1").exit_code == 0


def test_the_format_is_no_part_of_the_fingerprint(tmp_path):
    folders = [write_toy(tmp_path / suffix, 20, suffix) for suffix in WRITERS]
    assert len({load_corpus(str(f), Reading(label="relation")).fingerprint() for f in folders}) == 1


def test_the_toy_corpus_never_changes():
    """Its fingerprint is part of the id of every run on it."""
    assert load_corpus("toy").fingerprint() == "f6b3121e8027bea6"


def test_data_shows_what_was_read():
    Path("train").write_text("a\tO\n[/b]\tB-x\na\tO\n")
    Path("dev").write_text("a\tO\nb\tO\nc\tO\nd\tB-y\n")
    lines = [" ".join(line.split()) for line in in_process("data .").stdout.splitlines()]
    assert {"train 1 3 2 train", "[/b] B-x", "O 66.7%"} <= set(lines)
    assert "lacks 75.00% as words and 25.00% as labels" in lines[-2]
    counts = json.loads(in_process("data . --json").stdout)
    assert counts["dev"] == {"sentences": 1, "tokens": 4, "labels": 2}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A stand-in for the treebank, served on the loopback interface."""
    (tmp_path / "mirror").mkdir()
    for split in ewt.SHA256:
        content = written(map(sentence_of, "abcdefg"), "conllu").encode()
        (tmp_path / f"mirror/en_ewt-ud-{split}.conllu").write_bytes(content)
        monkeypatch.setitem(ewt.SHA256, split, hashlib.sha256(content).hexdigest())
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="mirror"))
    monkeypatch.setenv("RAYBEAM_EWT_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("RAYBEAM_CACHE", "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    with server:
        yield server
        server.shutdown()


def test_ewt_is_downloaded_once_and_checked(mirror):
    assert origins(load_corpus("ud-ewt-small")) == ["a g", "a c e g", "a c e g"]
    mirror.shutdown()
    mirror.server_close()
    assert origins(load_corpus("ud-ewt")) == ["a b c d e f g"] * 3

    os.truncate("cache/ud-ewt/en_ewt-ud-dev.conllu", 50)
    offline = in_process("data ud-ewt")
    assert offline.exit_code == 2
    assert "en_ewt-ud-dev.conllu is not the file of release r2.16" in offline.stderr
    assert f"in cache/ud-ewt:\n  {ewt.URL}/en_ewt-ud-train.conllu" in offline.stderr


def test_a_download_with_another_hash_is_not_kept(mirror):
    Path("mirror/en_ewt-ud-train.conllu").write_text("<html>Please log in</html>")
    result = in_process("data ud-ewt")
    assert (result.exit_code, "does not match" in result.stderr) == (2, True)
    assert not list(Path("cache/ud-ewt").iterdir())
