import json

import numpy as np
import pytest
import torch

from raybeam.data.batching import DeviceSplit, minibatches
from raybeam.data.corpus import Sentence
from raybeam.data.encoding import UNKNOWN, UNSEEN_LABEL, EncodedSplit, Vocabulary
from raybeam.data.sources import load_corpus
from raybeam.errors import InputError

WORDS = ["#", "NA", "a b", "x\u2028y", "né\u00a0e", '"']
ROW = {"words": WORDS, "postags": list("ABCDEF"), "supertags": ["S\\NP"] * 6}
LINE = json.dumps(ROW, ensure_ascii=False).encode()


def corpus_in(folder, train, names=("train.jsonl", "dev.jsonl")):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_bytes(train if name == names[0] else LINE)
    return load_corpus(str(folder))


@pytest.mark.parametrize(
    "content",
    [
        LINE + b"\n" + LINE,
        b"\xef\xbb\xbf" + LINE + b"\r\n" + LINE + b"\r\n",
        b"\n\n" + LINE + b"\n \t\n\n" + LINE + b"\n\n",
        LINE + b"\r" + json.dumps({"id": 2, **ROW}).encode(),
    ],
    ids=["no last newline", "bom and crlf", "blank lines", "cr, escapes and other keys"],
)
def test_files_as_people_save_them(content, tmp_path):
    corpus = corpus_in(tmp_path / "saved", content)
    assert [list(sentence.words) for sentence in corpus.splits["train"]] == [WORDS, WORDS]
    assert corpus.fingerprint() == corpus_in(tmp_path / "clean", (LINE + b"\n") * 2).fingerprint()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[:-9], "not valid JSON"),
        (b"[", "Each line must hold one whole sentence"),
        (b"[1, 2]", "expected one JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"words": ["a"], "postags": ["b"]}', 'no "supertags"'),
        (b'{"words": "a", "postags": ["b"], "supertags": ["c"]}', '"words" must be a list'),
        (b'{"words": ["a"], "postags": [null], "supertags": ["c"]}', '"postags" must be a list'),
        (b'{"words": ["a", "b"], "postags": ["b"], "supertags": ["c"]}', "2 words, 1 postags"),
        (b'{"words": [], "postags": [], "supertags": []}', "no words"),
        (b'{"words": ["caf\xe9"]}', "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(line, cause, tmp_path):
    with pytest.raises(InputError, match=rf"train\.jsonl:3: .*{cause}"):
        corpus_in(tmp_path, LINE + b"\n\n" + line + b"\n")


def test_splits_are_found_by_their_usual_names(tmp_path):
    names = "en-Train.jsonl", "valid.JSONL", "ccg_test.jsonl", "latest.jsonl", "._dev.jsonl"
    assert list(corpus_in(tmp_path, LINE, names).splits) == ["train", "dev", "test"]


@pytest.mark.parametrize(
    ("content", "names", "message"),
    [
        (LINE, ["train.jsonl"], "no dev split"),
        (LINE, ["train.jsonl", "dev.jsonl", "valid.jsonl"], "dev.jsonl and valid.jsonl"),
        (LINE, ["train_dev.jsonl"], "more than one split"),
        (b"\n", ["train.jsonl", "dev.jsonl"], "train.jsonl: the file holds no sentences"),
    ],
)
def test_a_bad_folder_is_refused(content, names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        corpus_in(tmp_path, content, names)


def test_the_toy_corpus_never_changes():
    """Its fingerprint is part of the id of every run on it."""
    assert load_corpus("toy").fingerprint() == "f6b3121e8027bea6"


def test_rare_words_are_unknown_and_rare_labels_are_kept():
    vocabulary = Vocabulary.of([Sentence(("a", "b", "a"), ("X", "Y", "Y"), ("p", "q", "q"))])
    encoded = vocabulary.encode([Sentence(("a", "b", "c"), ("X", "Y", "Z"), ("q", "p", "r"))])
    assert encoded.ids.tolist() == [
        [1, UNKNOWN, UNKNOWN],
        [UNKNOWN, 1, UNKNOWN],
        [1, 0, UNSEEN_LABEL],
    ]


def test_minibatches_hold_every_sentence_once_among_its_like():
    lengths = np.random.default_rng(0).integers(1, 30, size=1000)
    first, second = (minibatches(lengths, 16, np.random.default_rng(seed)) for seed in (0, 1))
    assert sorted(np.concatenate(first)) == list(range(1000))
    assert max(np.ptp(lengths[batch]) for batch in first) <= 1
    assert {frozenset(batch) for batch in first} != {frozenset(batch) for batch in second}
    assert not (np.diff([lengths[batch[0]] for batch in first]) >= 0).all()


def test_chunks_bound_the_padded_tokens():
    lengths = np.array([2, 50, 4, 5, 1, 3])
    split = DeviceSplit(EncodedSplit(np.zeros((3, 65), np.int64), lengths), torch.device("cpu"))
    chunks = split.chunks(np.arange(6), max_tokens=10)
    assert [lengths[chunk].tolist() for chunk in chunks] == [[50], [5, 4], [3, 2, 1]]


@pytest.mark.parametrize(("size", "tokens"), [(2, [0, 3, 4, 5]), (9, list(range(7)))])
def test_a_sample_is_evenly_spaced(size, tokens):
    split = EncodedSplit(np.tile(np.arange(7), (3, 1)), np.array([1, 2, 3, 1]))
    assert split.sample(size).ids[0].tolist() == tokens
