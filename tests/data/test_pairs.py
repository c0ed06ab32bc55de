"""Pairs of a source and a target, from files and from memory."""

import gzip
import unicodedata

import pandas as pd
import pytest

from raybeam.data.formats import read_passages
from raybeam.data.in_memory import request_of
from raybeam.data.reading import DataRequest, Reading
from raybeam.data.sources import load_corpus
from raybeam.errors import InputError
from raybeam.tasks.corpora import load_datasets
from tests.corpora import ENTITIES, rows_of

PAIRS = [("été", "e t e"), ("#1", "n ɛ̃"), ("à la", "a l a"), ("h", ""), ("한", "h a n")]
TEXT = "".join(f"{source}\t{target}\n" for source, target in PAIRS)
SEQ2SEQ, TAGGING = ["seq2seq"], ["tagging"]


@pytest.fixture
def folder(tmp_path):
    def save(train, dev=None, suffix="tsv"):
        for split, text in ("train", train), ("dev", dev or train):
            content = text if isinstance(text, bytes) else text.encode()
            (tmp_path / f"{split}.{suffix}").write_bytes(content)
        return str(tmp_path)

    return save


def dataset(source, tasks=SEQ2SEQ, **reading):
    (loaded,) = load_datasets([DataRequest(source, Reading(**reading))], tasks).values()
    return loaded


def test_sources_are_decomposed_characters_and_targets_are_tokens(folder):
    corpus = load_corpus(folder(TEXT))
    assert corpus.reading.units == "characters,tokens"
    assert [(pair.words, pair.labels) for pair in corpus.splits["train"]] == [
        (("e", "\u0301", "t", "e", "\u0301"), ("e", "t", "e")),
        (("#", "1"), ("n", "ɛ̃")),
        (("a", "\u0300", " ", "l", "a"), ("a", "l", "a")),
        (("h",), ()),
        (("\u1112", "\u1161", "\u11ab"), ("h", "a", "n")),
    ]


@pytest.mark.parametrize(
    ("text", "suffix", "columns"),
    [
        ("\ufeff" + TEXT.replace("\n", "\r\n") + "\r\n\t\r\n", "tsv", None),
        (TEXT.replace("\n", "\n\n"), "txt", None),
        (TEXT.replace("\n", " \t\t\n").replace("\t", " \t"), "txt", None),
        (TEXT.replace("e t", "e  t").rstrip("\n"), "txt", None),
        ("".join(f"{unicodedata.normalize('NFD', s)}\t{t}\n" for s, t in PAIRS), "txt", None),
        ("".join(f'"{s}"\t"{t}"\n' for s, t in PAIRS), "txt", None),
        (gzip.compress(TEXT.encode(), mtime=0), "gz", None),
        ("Word\tIPA\n" + TEXT, "txt", None),
        ("id,target,source\n" + "".join(f"7,{t},{s}\n" for s, t in PAIRS), "csv", None),
        ("".join(f"{t}\t12\t{s}\n" for s, t in PAIRS), "txt", "source=-1,target=1"),
        ("fr\tsaid\n" + TEXT, "txt", "source=fr,target=said"),
    ],
)
def test_a_file_as_people_save_it_is_the_same_corpus(folder, tmp_path, text, suffix, columns):
    clean = load_corpus(folder(TEXT)).fingerprint()
    for path in tmp_path.iterdir():
        path.unlink()
    assert dataset(folder(text, suffix=suffix), columns=columns).fingerprint == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("chat ʃ a", "train.tsv:6: expected 2 columns between tabs.*found 1"),
        ("chat\tʃ a\t12", "train.tsv:6: expected 2 columns between tabs.*found 3"),
        ("\tʃ a", "train.tsv:6: the source is empty"),
        ("a\t" + "b" * 5001, "train.tsv:6: a source or target may have at most 5,000 characters"),
    ],
)
def test_a_bad_line_is_named(folder, line, message):
    with pytest.raises(InputError, match=message):
        dataset(folder(TEXT + line))


def test_the_training_split_decides_the_units_for_all(folder):
    words = "".join(f"word{n}\tWORD{n}\n" for n in range(60))
    corpus = load_corpus(folder(words, dev="a b\tA B\n"))
    assert corpus.reading.units == "characters,characters"
    assert corpus.splits["dev"][0].labels == ("A", " ", "B")
    assert dataset(folder(TEXT), units="tokens,auto").reading.units == "tokens,tokens"
    with pytest.raises(InputError, match="--units takes"):
        Reading(units="letters")


def test_short_phrases_of_new_words_are_characters_and_sentences_are_tokens(folder):
    text = "".join(f"x{n} y{n}\tit is x{n} y{n}\n" for n in range(100))
    assert load_corpus(folder(text)).reading.units == "characters,tokens"


def test_sides_of_equal_length_are_pairs_only_where_the_task_wants_them(folder):
    source = folder("a b c\tc b a\nb c\tc b\n")
    assert dataset(source).reading.units == "tokens,tokens"
    assert dataset(source, TAGGING).reading.units is None


def test_the_wrong_kind_of_corpus_names_the_way_out(folder):
    with pytest.raises(InputError, match=r"holds pairs.*Use task=seq2seq.*--format columns"):
        dataset(folder(TEXT), TAGGING)
    for row in "{word}\t{label}", "{word} {pos} {label}", "{word}\t{pos}\t{label}":
        with pytest.raises(InputError, match=r"train.tsv:1: .*use task=tagging"):
            dataset(folder(rows_of(row)))
    assert dataset(folder(rows_of("{word}\t{label}")), format="pairs").reading.units
    with pytest.raises(InputError, match=r"toy has a label for each word.*task=tagging"):
        dataset("toy")
    with pytest.raises(InputError, match=r"dev.tsv:1: expected a source, a tab and a target"):
        dataset(folder(TEXT, dev="a\t\nb\t\n"))


def test_one_tagged_sentence_is_not_taken_for_pairs(folder):
    text = rows_of("{word}\t{label}", sentences=ENTITIES[:1]).replace("PER", "Work of art")
    assert load_corpus(folder(text)).splits["train"][0].words == ENTITIES[0].words


def test_a_model_reads_as_its_corpus_was_read(tmp_path):
    (path := tmp_path / "words").write_text("a b\n\nc\tgold\n")
    reading = Reading(units="characters,characters").updated(Reading())
    passages = list(read_passages(path, reading, labelled=False))
    assert passages[0].sentence.words == ("a", " ", "b")
    assert [p.rewrite(["x", "y"]) for p in passages] == ["a b\txy", "", "c\tgold\txy"]
    with pytest.raises(InputError, match="This model labels words"):
        Reading().updated(Reading("pairs"))


@pytest.mark.parametrize(
    ("pairs", "options"),
    [
        (PAIRS, {}),
        ([[source, target.split()] for source, target in PAIRS], {}),
        ([{"src": source, "tgt": target} for source, target in PAIRS], {}),
        (pd.DataFrame(PAIRS, columns=["word", "pronunciation"]), {}),
        (pd.DataFrame(PAIRS), {"format": "pairs"}),
        (
            pd.DataFrame(PAIRS, columns=["a", "b"])[["b", "a"]],
            {"units": "auto", "columns": "source=a,target=1"},
        ),
    ],
)
def test_pairs_in_memory_are_the_same_corpus(folder, pairs, options):
    corpus = request_of(train=pairs, dev=pairs, **options)
    assert corpus.fingerprint() == load_corpus(folder(TEXT)).fingerprint()
    assert corpus.reading.units == "characters,tokens"


def test_a_bad_pair_in_memory_is_named():
    with pytest.raises(InputError, match=r"<train>:2: a pair is two strings.*None"):
        request_of([("a", "b"), ("c", None)], hold_out=0.5)
