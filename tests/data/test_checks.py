"""The checks of what was read, span labels, and users' text in the terminal."""

import random
import shlex
from pathlib import Path

import pytest
from corpora import ENTITIES, rows_of
from launches import in_process

from raybeam.data.corpus import Sentence
from raybeam.data.formats import read_sentences
from raybeam.data.reading import Reading
from raybeam.data.sources import load_corpus
from raybeam.data.spans import mark_spans, spans_of
from raybeam.errors import InputError, printable

HEADS = [s._replace(labels=("2", "0", *"2345"[: len(s.words) - 2])) for s in ENTITIES]
NESTED = [s._replace(labels=("B-PER|B-ORG", *s.labels[1:])) for s in ENTITIES]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def corpus_of(content, dev=None):
    Path("train").write_text(content)
    Path("dev").write_text(dev or content)


def complaints(capsys, columns=None):
    try:
        load_corpus(".", Reading.asked(None, columns))
    except InputError as error:
        return f"refused: {error}"
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "given", "cause", "right"),
    [
        (rows_of("{label}\t{word}"), None, "look like labels", "word=2,label=1"),
        (
            rows_of("{pos}\t{word}", sentences=ENTITIES * 2)[:-1].replace("VBD", "NN"),
            None,
            "look like labels",
            "word=2,label=1",
        ),
        (rows_of("{word}\t{label}\tO"), None, "look like entity tags", "word=1,label=2"),
        (rows_of("{word}\t{label}\t{word}\tO"), None, "look like entity tags", "word=1,label=2"),
        (rows_of("{word}\t{pos}\t{word}"), None, "repeat the words", "word=1,label=2"),
        (rows_of("{word}\t{pos}\t{n}:{i}"), None, "nearly all distinct", "word=1,label=2"),
        (
            rows_of("{word}\t{pos}\t{label}", sentences=HEADS),
            None,
            "point at words",
            "word=1,label=2",
        ),
        (
            rows_of("{i} {word} {pos} I-NP {label}"),
            "word=1,pos=2,label=5",
            "ids",
            "word=2,pos=3,label=5",
        ),
        (rows_of("{word}\t{i}0\t{i}5\t{label}"), None, "ids or offsets", "word=1,label=4"),
        (
            rows_of("{word}\t{word}\t{pos}\t{label}"),
            None,
            "repeat the words",
            "word=1,pos=3,label=4",
        ),
        (rows_of("s{n}_t{i}\t{word}\t{label}"), None, "look like ids", "word=2,label=3"),
        (rows_of("{n}\t{word}\t{label}", after=""), None, "ids", "word=2,label=3,sentence=1"),
        (
            rows_of("{word}\t{label}\t{n}", after=""),
            "word=1,label=2",
            "one sentence",
            "word=1,label=2,sentence=3",
        ),
    ],
    ids=lambda value: value[:25] if value else "",
)
def test_a_complaint_names_the_cause_and_the_right_columns(content, given, cause, right, capsys):
    """The file is refused, unless its columns were given."""
    corpus_of(content)
    (warning,) = complaints(capsys, given).splitlines()
    assert warning.startswith("raybeam: train:1: warning: " if given else "refused: train:1: ")
    assert cause in warning
    assert f"--columns {right} is right" in warning
    assert not complaints(capsys, right)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (rows_of("{word}\t{label}", after=""), "one sentence of 15 words"),
        ("a\tO\nb\tO\n", "the training split is one sentence"),
        (rows_of("{word}|{pos}|{label}", after=""), "every sentence has one word"),
        (rows_of("{word}\t{label}", sentences=NESTED), "'B-PER|B-ORG' hold several tags"),
        (rows_of('"{quoted}"\t{label}'), "in quotes"),
        ('""""\tO\na\tO\n\nb\tO\n', "in quotes"),
        (rows_of("en:{word}\t{label}"), "every word starts with 'en:'"),
        ("a\u00a0b\u00a0c\tO\n\nd\tO\n", "no-break spaces"),
        ("I do like it\tgood\nIt is no good\tbad\n", "whole sentences"),
    ],
    ids=lambda value: value[:25],
)
def test_a_complaint_names_a_cause_that_no_columns_mend(content, cause, capsys):
    corpus_of(content)
    assert cause in complaints(capsys)


@pytest.mark.parametrize(
    ("row", "right"),
    [
        ("{i} {word} {pos} I-NP {label}", "word=2,pos=3,label=5"),
        ("{i}\t{word}\t{label}\t{label}", "word=2,label=3"),
        ("{word} {word} {pos} B-NP {label}", "word=1,pos=3,label=5"),
        ("{i}\t{word}\t{label}\t-\t{pos}", "word=2,label=3"),
    ],
)
def test_a_refusal_suggests_the_right_columns(row, right):
    corpus_of(rows_of(row))
    with pytest.raises(InputError, match=rf"--columns {right}\. "):
        load_corpus(".")


@pytest.mark.parametrize(
    ("header", "right"),
    [("", "word=2,label=3,sentence=1"), ("doc\tword\ttag\n", "word=word,label=tag,sentence=doc")],
)
def test_a_long_file_without_breaks_is_told_its_sentence_column(header, right):
    corpus_of(header + rows_of("{n}\t{word}\t{label}", after="", sentences=ENTITIES * 700))
    with pytest.raises(InputError, match=f"over 5,000 words.*--columns {right} is right"):
        load_corpus(".")


def test_a_table_is_refused_until_the_user_says_how_to_read_it(capsys):
    corpus_of("line id,word,tag\n" + rows_of('{n},"{quoted}",{label}', after=""))
    right = "word=word,label=tag,sentence=line id"
    with pytest.raises(InputError, match=f"train:2: .*one sentence.*{shlex.quote(right)}"):
        load_corpus(".")
    assert not complaints(capsys, right)
    assert "one sentence of 15 words" in complaints(capsys, "word=word")


def test_ordinary_corpora_raise_no_alarm(capsys):
    rng = random.Random(0)

    def generated(words, labels):
        lengths = [rng.randint(1, 12) for _ in range(40)]
        return [
            Sentence(rng.choices(words, k=n), ["X"] * n, rng.choices(labels, k=n)) for n in lengths
        ]

    names = [f"w{n}" for n in range(300)]
    for sentences in [
        load_corpus("toy").splits["train"][:50],
        generated(names, "0000000123"),
        generated(names, list(map(str, range(17)))),
        generated(names, ["O", "B-Work of art", "I-Work of art"]),
        generated(names, ["Case=Nom|Number=Sing", "Case=Acc|Number=Plur"]),
        generated("ACGT", "abcdefghijkl"),
    ]:
        corpus_of(rows_of("{word}\t{pos}\t{label}", sentences=sentences))
        assert not complaints(capsys)


def test_a_stray_label_is_named_with_its_line(capsys):
    clean = rows_of("{word} {label}")
    stray = clean.replace("grew O", "grew 0")
    for train, dev, place in (stray, clean, "train:12"), (clean, stray, "dev:12"):
        corpus_of(train, dev)
        assert f"except for '0' ({place})" in complaints(capsys)
    read_sentences(Path("dev"), Reading())
    assert "'0' (dev:12)" in capsys.readouterr().err


@pytest.mark.parametrize(
    "labels",
    ["B-a I-a E-a S-a O S-b", "B-a I-a L-a U-a O U-b", "B-a M-a E-a S-a O S-b", "B M E S O S"],
)
def test_every_scheme_marks_the_same_spans(labels):
    assert mark_spans(labels.split())
    assert {span[1:3] for span in spans_of([labels.split()])} == {(0, 2), (3, 3), (5, 5)}


def test_other_labels_mark_no_spans():
    assert not mark_spans(["E", "L", "S"])
    assert spans_of([["B-a", "MISC", "I-a", "LOC"]]) == {(0, 0, 0, "a"), (0, 2, 2, "a")}


def test_no_escape_character_reaches_the_terminal():
    Path("train\x1b[2J").write_text("a\x1b[31m\tB-\x1b]0;x\x07\nb\t\x9b1m\n")
    Path("dev").write_text("a\tO\n")
    shown = in_process("data .", color=True)
    Path("dev").write_text("a\tO\nb\tO\n\x1b[2J\n")
    refused = in_process("data .", color=True)
    assert r"a\x1b[31m" in shown.stdout
    assert r"'\x9b1m' (train\x1b[2J:2)" in shown.stderr
    assert r"'\x1b[2J'" in refused.stderr
    assert not set("\x1b\x07\x9b") & set(shown.output + refused.output)
    assert printable("né\u00a0e 👩\u200d🔬\n\u202e") == "né\u00a0e 👩\u200d🔬\\n\\u202e"
