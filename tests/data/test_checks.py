"""The checks of what was read, span labels, and users' text in the terminal."""

import hashlib
import json
import random
import re
import shlex
from pathlib import Path

import pytest
from corpora import ENTITIES, rows_of, sentence_of
from launches import in_process

from benchmarks.writers import written
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.formats import read_passages, read_sentences
from raybeam.data.reading import Reading
from raybeam.data.sources import load_corpus
from raybeam.data.spans import mark_spans, nearly_mark_spans, spans_of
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
    ("content", "cause", "right"),
    [
        (rows_of("{label}\t{word}"), "look like labels", "word=2,label=1"),
        (
            rows_of("{pos}\t{word}", sentences=ENTITIES * 2)[:-1].replace("VBD", "NN"),
            "look like labels",
            "word=2,label=1",
        ),
        (rows_of("{word}\t{label}\tO"), "look like entity tags", "word=1,label=2"),
        (rows_of("{word}\t{label}\t{word}\tO"), "look like entity tags", "word=1,label=2"),
        (rows_of("{word}\t{pos}\t{word}"), "repeat the words", "word=1,label=2"),
        (rows_of("{word}\t{pos}\t{n}:{i}"), "nearly all distinct", "word=1,label=2"),
        (
            rows_of("{word}\t{pos}\t{label}", sentences=HEADS),
            "point at words",
            "word=1,label=2",
        ),
        (rows_of("{word}\t{i}0\t{i}5\t{label}"), "ids or offsets", "word=1,label=4"),
        (
            rows_of("{word}\t{word}\t{pos}\t{label}"),
            "repeat the words",
            "word=1,pos=3,label=4",
        ),
        (rows_of("s{n}_t{i}\t{word}\t{label}"), "look like ids", "word=2,label=3"),
        (rows_of("{n}\t{word}\t{label}", after=""), "ids", "word=2,label=3,sentence=1"),
        (rows_of("{label}|{word}", between=" ", after=""), "like labels", "word=label,label=word"),
    ],
    ids=lambda value: value[:25] if value else "",
)
@pytest.mark.parametrize("file_format", [None, "given"])
def test_a_refusal_names_the_cause_and_columns_that_work(
    content, cause, right, file_format, capsys
):
    corpus_of(content)
    file_format = file_format and ("stagged" if "|" in content else "columns")
    with pytest.raises(InputError, match=f"train:1: .*{cause}.*--columns {right} is right"):
        load_corpus(".", Reading(file_format))
    train = load_corpus(".", Reading(columns=right)).splits["train"]
    assert [s.words for s in train[:3]] == [s.words for s in ENTITIES]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (rows_of("{word}\t{label}", after=""), "one sentence of 15 words"),
        (rows_of("{word}|{pos}|{label}", after=""), "every sentence has one word"),
        (rows_of("{word}\t{label}", sentences=NESTED), "'B-PER|B-ORG' hold several tags"),
        (rows_of("'{word}'\t{label}"), "in quotes"),
        ('""""\tO\n"\tO\n\nb\tO\n', "in quotes"),
        (written([sentence_of("_" * 9)] * 2, "conllu"), "every word is _"),
        (written([sentence_of("1234")] * 2, "auto"), "look like ids"),
        (rows_of("en:{word}\t{label}"), "every word starts with 'en:'"),
        ("a\u00a0b\u00a0c\tO\n\nd\tO\n", "no-break spaces"),
        ("I do like it\tgood\nIt is no good\tbad\n", "whole sentences"),
    ],
    ids=lambda value: value[:25],
)
def test_a_complaint_names_a_cause_that_no_columns_mend(content, cause, capsys):
    corpus_of(content)
    refusal = complaints(capsys)
    assert cause in refusal
    assert not complaints(capsys, re.search(r"as it is, give --columns (\S+)\.$", refusal)[1])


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


def sentence_rows(row):
    return "".join(row.format(n, *map(" ".join, s[:3])) + "\n" for n, s in enumerate(ENTITIES))


@pytest.mark.parametrize(
    ("content", "right"),
    [
        ("Wort\tKlasse\n" + rows_of("{word}\t{label}"), "word=Wort,label=Klasse"),
        ("token\tentity\n" + rows_of("{word}\t{label}"), "word=token,label=entity"),
        ("TOKEN\tNE-LIT\n" + rows_of("{word}\t{label}", "# a:b = c"), "word=TOKEN,label=NE-LIT"),
        ("word\tpos\n" + rows_of("{word}\t{label}"), "word=word,label=pos"),
        (
            "sent\tword\ttarget\n" + rows_of("{n}\t{word}\t{label}", after=""),
            "word=word,label=target,sentence=sent",
        ),
        (rows_of("{i}\t{word}\t{label}").replace("LOC", "LOC\tQ1\tA town"), "word=2,label=3"),
        (
            rows_of("{i}\t{word}\t_\t_\t_\t_\t_\t_\t0\t0\t{label}\t_"),
            "word=2,label=11",
        ),
        (rows_of("doc 0 {word} {label} Speaker#1"), "word=3,label=4"),
        (sentence_rows("{3}\t{1}"), "word=2,label=1"),
        (sentence_rows("{1}\t{3}\tgreeting"), "word=1,label=2"),
        ("id\tsaid\tslots\n" + sentence_rows("{0}\t{1}\t{3}"), "word=said,label=slots"),
    ],
    ids=lambda value: value[:20],
)
def test_following_the_advice_gives_the_sentences(content, right):
    corpus_of(content)
    with pytest.raises(InputError, match=rf"train:\d: .*--columns {right}[. ]"):
        load_corpus(".")
    train = load_corpus(".", Reading(columns=right)).splits["train"]
    assert [(s.words, s.labels) for s in train] == [(s.words, s.labels) for s in ENTITIES]


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": [{"text": "a"}], "spans": [{"start": 0, "end": 1}], "answer": "accept"},
        {"entities": [{"start_offset": 0, "end_offset": 1}], "relations": []},
    ],
)
def test_offsets_are_refused_without_advice_that_would_misread_them(record):
    corpus_of("".join(json.dumps({"text": f"a b{n}"} | record) + "\n" for n in range(30)))
    with pytest.raises(InputError, match=r"train:1: .*offsets into a text are not read\.$"):
        load_corpus(".")


def test_columns_are_believed_in_conllu_except_for_trees():
    corpus_of(rows_of("{i}\t{word}\t_\t{pos}" + "\t_" * 6))
    reading = Reading(columns="word=FORM,label=UPOS")
    assert load_corpus(".", reading).splits["train"][0].labels == ENTITIES[0].postags
    with pytest.raises(InputError, match="leave the label out"):
        load_corpus(".", Reading(columns=reading.columns, label="tree"))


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


def test_one_sentence_to_be_tagged_is_no_sign_of_anything(capsys):
    def tagged(content):
        Path("a.tsv").write_text(content)
        return list(read_passages(Path("a.tsv"), Reading().updated(Reading()), labelled=False))

    assert tagged("".join(f"{n}\tCD\n" for n in range(200)))[0].sentence.words[-1] == "199"
    with pytest.raises(InputError, match=r"look like labels.*--columns word=2,label=1"):
        tagged(rows_of("{label}\t{word}"))
    assert not capsys.readouterr().err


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
    [
        *("B-a I-a E-a S-a O S-b", "B-a I-a L-a U-a O U-b", "B-a M-a E-a S-a O S-b", "B M E S O S"),
        *("a-B a-I a-I a-B O b-B", "B_a I_a I_a B_a O B_b", "a_B a_I a_E a_S O b_S"),
    ],
)
def test_every_scheme_marks_the_same_spans(labels):
    assert mark_spans(labels.split())
    assert {span[1:3] for span in spans_of([labels.split()])} == {(0, 2), (3, 3), (5, 5)}


@pytest.mark.parametrize(
    ("usual", "odd", "misfit"),
    [
        ("B-a I-a O B-a", "O B-a E-a", "train:18: the label 'E-a' marks the end"),
        ("B-a I-a O B-a", "S-a B-a E-a", "train:18: the label 'E-a' marks the end"),
        ("B-a E-a O S-a", "O B-a I-a", "train:18: the label 'I-a' is the last of its span"),
        ("B-a E-a O S-a", "O O E-a", "train:18: the label 'E-a' continues a span that nothing"),
        ("B-a E-a O B-a", "B-a I-a I-a", "train:18: the label 'I-a' is the last of its span"),
        ("B-a E-a O B-a", "B-a I-a E-a", None),
        ("I-a E-a I-a O", "I-a I-a O", None),
        ("B-a I-a O B-a", "O I-a S-a", None),
    ],
)
def test_a_label_that_breaks_the_scheme_is_named_with_its_line(usual, odd, misfit):
    corpus_of("\n".join("".join(f"w {x}\n" for x in s.split()) for s in [usual] * 3 + [odd]))
    found = load_corpus(".").misfit
    assert found.startswith(misfit) if misfit else found is None


def test_only_spans_whose_ends_became_optional_have_new_fingerprints():
    def is_of_content_alone(labels):
        sentence = Sentence(("a", "b"), ("", ""), tuple(labels.split()))
        content = json.dumps(["train", 1]) + json.dumps(sentence[:3])
        plain = hashlib.sha256(content.encode()).hexdigest()[:16]
        return Corpus("c", {"train": [sentence]}).fingerprint() == plain

    assert list(map(is_of_content_alone, ["B-a I-a", "E-a S-a", "E N", "B-a E-a"])) == [1, 1, 1, 0]


def test_other_labels_mark_no_spans():
    assert not mark_spans(["E", "L", "S"])
    assert not nearly_mark_spans(["NOUN-M", "ADJ-M", "NOUN-F", "O"])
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
