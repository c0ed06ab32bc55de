"""`vectors=FILE`: files as people have them, run ids, and models that need no file."""

import gzip
import os

import numpy as np
import pytest
from cores import outcome, paths
from launches import in_process
from taggers import TAGGERS, config_of, small_trainer
from torch.testing import assert_close

from raybeam.assets import registry, vector_files
from raybeam.assets.vectors import WordVectors
from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.inference.predictor import Predictor

CLEAN = "the 0.5 -1.0\n. . . 0.25 2e-3\nroute 66 1.0 0.0\n7 3.0 4.0\né\xa0\x85 -0.5 0.5\n"


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def config(tmp_path):
    def from_file(content, name="v.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return config_of({"vectors": name})

    return from_file


def run_id(config):
    return Run(config, "toy", "").id


def test_words_get_their_own_vector_or_that_of_their_lowercase_form(config):
    vectors = registry.find(config(CLEAN + "the 9 9\nTHE 8 8\n").vectors, WordVectors)
    words = ["the", "The", "THE", ". . .", "route 66", "7", "é\xa0\x85", "route", ""]
    expected = [[0.5, -1], [0.5, -1], [8, 8], [0.25, 2e-3], [1, 0], [3, 4], [-0.5, 0.5]]
    np.testing.assert_allclose(vectors.look_up(words), expected + [[0, 0]] * 2, rtol=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        "5 2\n" + CLEAN.replace("\n", " \n"),  # as fastText and word2vec write it
        "\ufeff5 2\r\n" + CLEAN.replace("\n", "\r\n") + "\r\n\r\n",
        "\ufeff" + CLEAN.rstrip("\n"),
        CLEAN.replace("the ", "the\t").replace(" 3.0 4.0", "  3   +4.00"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_the_run_id_has_the_content_alone(config, content):
    assert run_id(config(content, "other.vec")) == run_id(config(CLEAN))


def test_other_content_is_another_run(config):
    changed = CLEAN, CLEAN.replace("the", "a"), CLEAN.replace("3.0", "3.1")
    assert len({run_id(config_of({})), *(run_id(config(text)) for text in changed)}) == 4


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_a_word_may_be_a_space_or_end_in_a_number(config, header):
    text = header + "  0.25 0.50\nApollo 1 0.75 1.00\nWeb 2.0 1.25 1.50\n"
    vectors = registry.find(config(text).vectors, WordVectors)
    assert vectors.look_up([" ", "Apollo 1", "Web 2.0"]).ravel().tolist() == [
        n / 4 for n in range(1, 7)
    ]


def test_the_coverage_counts_the_words_that_get_a_vector(config):
    vectors = registry.find(config(CLEAN).vectors, WordVectors)
    assert (vectors.coverage(["the", "The", "7", "cat"]), vectors.coverage(["/c/en/the"])) == (
        0.75,
        0,
    )


def test_a_word_that_is_cut_within_a_character_does_no_harm(config):
    vectors = registry.find(config(b"a\xc3 1 2\nb 3 4\n").vectors, WordVectors)
    assert vectors.look_up(["b"]).tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "v.txt: there are no word vectors"),
        ("3 2\n", "v.txt: there are no word vectors"),
        ("just some text\n", "v.txt:1: expected a word and then its numbers"),
        ("a 1.0 2.0\n\nb 1.0", "v.txt:3: expected a word and 2 numbers.*not 1"),
        ("a 1.0 2.0\nb 1.0 2.0 3.0\n", "v.txt:2: expected a word and 2 numbers.*not 3"),
        ("a 1 2\nb 3 4 5\n", "v.txt:2: expected a word and 2 numbers.*not 3"),
        ("2 3\na 1.0 2.0\n", "v.txt:2: expected a word and 3 numbers, as line 1"),
        ("a 1.0\nb\n", "v.txt:2: expected a word and 1 number"),
        ("a 1 2\nb 1 0,5\n", "v.txt:2: '0,5' is not a number"),
        ("a 1 2\nb nan 2\n", "v.txt:2: 'nan' is not a number"),
        ("a 1 2\nb 1 1e99\n", "v.txt:2: '1e99' is not a number within ±65,504"),
        ("a 1 2\rb 3 4\r", "v.txt:1: each line must end with LF"),
        (CLEAN.encode("utf-16"), "v.txt:1: this is not text"),
        (b"1 2\na " + np.float32([1, 2]).tobytes(), "v.txt:2: this is word2vec's binary format"),
        (b"1 2\na " + np.float32([0.3, 0.7]).tobytes(), "v.txt:2: this is word2vec's binary"),
        ("2000 2\n" + CLEAN, "v.txt:1: the header promises 2,000 words, but the file ends after 5"),
        ("0.1 0.2 0.3\n-0.4 0.5 0.6\n", "v.txt:1: the lines start with numbers"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "v.txt: not a whole compressed file"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(config, content, message):
    with pytest.raises(InputError, match=message):
        config(content)


@pytest.mark.parametrize(("name", "message"), [("no.txt", "No such file"), (".", "directory")])
def test_what_is_no_file_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        config_of({"vectors": name})


def test_a_large_file_is_parsed_once_until_it_or_the_cache_changes(config, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYBEAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("raybeam.assets.vectors.CACHED_FROM_BYTES", 0)
    monkeypatch.setattr(vector_files, "LINES_AT_ONCE", 2)
    parsed, read = [], vector_files.read_vectors
    monkeypatch.setattr(vector_files, "read_vectors", lambda path: parsed.append(1) or read(path))
    first = config(CLEAN)
    assert (config_of({"vectors": "v.txt"}), len(parsed)) == (first, 1)

    (entry,) = (tmp_path / "cache/vectors").glob("?" * 16)
    whole = entry.read_bytes()
    for damaged in whole[:32] + bytes(4) + whole[36:], b"":
        entry.write_bytes(damaged)
        assert config_of({"vectors": "v.txt"}) == first
    assert len(parsed) == 3
    assert registry.find(first.vectors, WordVectors).look_up(["7"]).tolist() == [[3, 4]]
    (tmp_path / "v.txt").write_text(CLEAN.replace("the", "she"))
    os.utime("v.txt", (0, 0))
    assert config_of({"vectors": "v.txt"}) != first


@pytest.mark.parametrize("model", TAGGERS)
@pytest.mark.parametrize("lookahead", [0, 1])
def test_the_core_skips_their_gradient_and_agrees_with_the_plain_path(config, model, lookahead):
    name = config("".join(f"{word} {i} -1 0.5\n" for i, word in enumerate("abcde"))).vectors
    trainer = small_trainer(model=model, vectors=name, char_dim=8, lookahead=lookahead)
    assert trainer.model.trained_dim() == 16 + 19 * trainer.config.lookahead
    plain, *cores = (outcome(trainer, path) for path in paths(trainer))
    for found in cores:
        assert_close(found, plain, rtol=1e-4, atol=1e-4)


def test_unseen_words_are_tagged_by_their_vectors_without_the_file(config, tmp_path):
    """No word occurs twice, so only its vector tells its label."""
    config("".join(f"w{i} {i % 2} {1 - i % 2}\n" for i in range(200)))
    (tmp_path / "data").mkdir()
    for split, numbers in ("train", range(100)), ("dev", range(100, 150)):
        lines = (f"w{i}\t{('even', 'odd')[i % 2]}\n\n" for i in numbers)
        (tmp_path / "data" / f"{split}.tsv").write_text("".join(lines))
    keys = "recipe=fast model=simplified hidden_dim=4 epochs=3 batch_size=8 vectors=v.txt"
    assert in_process(f"train {keys} --data data --columns word=1,label=2").exit_code == 0

    (tmp_path / "v.txt").unlink()
    registry._registered.clear()
    assert in_process("predict results", input="w190\n\nW191\n").stdout.split()[1::2] == [
        "even",
        "odd",
    ]
    assert not any(
        "vectors" in name for name in Predictor.load("results").pipeline.model.state_dict()
    )


def test_vectors_for_no_word_of_the_corpus_are_refused_and_a_coverage_is_stated(tmp_path):
    train = "train recipe=fast model=simplified hidden_dim=4 epochs=1 vectors=v.txt --data data"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.tsv").write_text("The\tD\nfox\tN\n\n" * 9)
    (tmp_path / "v.txt").write_text("/c/en/the 0.5 1.5\n/c/en/fox 0.25 1.0\n")
    for command in train, train.replace("train", "sweep quickstart --dry-run"):
        refused = in_process(command)
        assert refused.exit_code == 2
        assert "for no word of data. Its words are such as '/c/en/the'" in refused.stderr
    (tmp_path / "v.txt").write_text("the 0.5 1.5\ncat 0.25 1.0\n")
    assert "v.txt covers 50.0% of the words of data." in in_process(train).stdout
