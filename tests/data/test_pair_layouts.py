"""Pairs in the layouts of public corpora and tools."""

import json
import re
from itertools import product
from pathlib import Path

import pytest

from raybeam.data.formats import read_passages, read_sentences
from raybeam.data.pairs import joined, source_text
from raybeam.data.reading import DataRequest, Reading, Units
from raybeam.data.sources import load_corpus, load_requested
from raybeam.errors import InputError

STEMS = [
    "".join(parts) for parts in product(["ka", "lo", "mi", "su", "te"], "bdnr", ["a", "ol", "ius"])
]
WORDS = {"train": STEMS[:48], "dev": STEMS[48:]}
SPELT, PHRASES = ("{w}", "{phones}"), ("We saw {w}.", "Vidimos la {w}n, ayer.")
INFLECTED = "{w}\t{w}t\tN;PL\n{w}\t{w}n\tN;GEN;SG"

# The files by name, each with its header and its row; and the pair that a row should give.
LAYOUTS = {
    "two columns": ({"{s}.tsv": "{w}\t{phones}"}, SPELT),
    "commas and no header": ({"{s}.csv": "{w},{phones}"}, SPELT),
    "a lexicon": ({"{s}.dict": "{w} {phones}"}, SPELT),
    "CMUdict": ({"{s}.txt": (";;; # A lexicon\n;;;\n" * 60, "{w}(2)  {phones} # a name")}, SPELT),
    "Kaldi's probabilities": ({"{s}.txt": "{w} 1.0 {phones}"}, SPELT),
    "SCAN": ({"{s}.txt": "IN: {0} OUT: {1}"}, ("go to {w}", "I_GO I_{w}")),
    "SCAN with names": ({"{s}.tsv": ("source\ttarget\n", "{0}\t{1}")}, ("to {w}", "I_TO I_{w}")),
    "three bars": ({"{s}.txt": "{0} ||| {1}"}, PHRASES),
    "the names that pandas gives": ({"{s}.csv": ("0,1\n", "{w},{phones}")}, SPELT),
    "an id and languages": ({"{s}.tsv": ("id\ten\tes\n", "{n}\t{0}\t{1}")}, PHRASES),
    "a sentence": ({"{s}.tsv": ("sentence\ttranslation\n", "{0}\t{1}")}, PHRASES),
    "JSON Lines": ({"{s}.jsonl": '{{"id": {n}, "source": "{w}", "target": "{phones}"}}'}, SPELT),
    "lists of tokens": ({"{s}.json": '{{"src": "{w}", "tgt": {listed}}}'}, SPELT),
    "input_text": ({"{s}.csv": ("input_text,target_text\n", "{w},{phones}")}, SPELT),
    "the target first": ({"{s}.csv": ("Target;Source\n", "{phones};{w}")}, SPELT),
    "an index": ({"{s}.csv": (",input_text,target_text\n", "{n},{w},{phones}")}, SPELT),
    "an index and no names": ({"{s}.csv": (",0,1\n", "{n},{w},{phones}")}, SPELT),
    "numbered rows": ({"{s}.tsv": "{n}\t{w}\t{phones}"}, SPELT),
    "a title": ({"{s}.tsv": ("A lexicon\t\n\t\nsource\ttarget\n", "{w}\t{phones}")}, SPELT),
    "notes": ({"{s}.csv": ("Made,today\nBy,me\n,\nsource,target\n", "{w},{phones}")}, SPELT),
    "a title and no header": ({"{s}.tsv": ("A lexicon\t\n\t\n", "{w}\t{phones}")}, SPELT),
    "provenance": ({"{s}.csv": ("source,input,output\n", "wiki,{w},{phones}")}, SPELT),
    "an unknown header": ({"{s}.tsv": ("written\tspoken\n", "{w}\t{phones}")}, SPELT),
    "languages": ({"{s}.csv": ("English,Spanish\n", '{0},"{1}"')}, PHRASES),
    "sides of equal length": ({"{s}.tsv": "{0}\t{1}"}, ("We saw {w}.", "Ni vidis {w}n.")),
    "quoted speech": ({"{s}.tsv": "{0}\t{1}"}, ('"Go to {w}," he said.', '"Iru al {w}, jes."')),
    "a quoted target": ({"{s}.tsv": "{0}\t{1}"}, ("Go to {w}, now.", '"Iru al {w}, jes."')),
    "quoted for its commas": ({"{s}.tsv": '{0}\t"{1}"'}, PHRASES),
    "parallel files": ({"{s}.src": "{w}", "{s}.tgt": "{phones}"}, SPELT),
    "parallel files in folders": ({"{s}/source.txt": "{0}", "{s}/target.txt": "{1}"}, PHRASES),
}
# The same, with the --columns that the refusal suggests.
UNCLEAR = {
    "source=1,target=2": {"{s}.txt": "{0}\t{1}\tFree to use, item {n}"},
    "source=3,target=4": {"{s}.txt": "eng\tspa\t{0}\t{1}"},
    "source=2,target=3": {"{s}.txt": "s{n}\t{0}\t{1}"},
    "source=en,target=xx": {"{s}.en_US": "{0}", "{s}.xx_YY": "{1}"},
    "source=en,target=es": {"{s}.en": "{0}", "{s}.es": "{1}"},
    "source=eng,target=spa": {"{s}.jsonl": '{{"translation": {{"eng": "{0}", "spa": "{1}"}}}}'},
    "source=input,target=output": {"{s}.tsv": ("input\tsource\toutput\n", "{0}\turl{n}\t{1}")},
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filled(template, word, n=0, sides=()):
    phones = list(word.upper())
    return template.format(*sides, w=word, n=n, phones=" ".join(phones), listed=json.dumps(phones))


def save(files, pair=(), splits=WORDS, encode=str.encode):
    for (name, layout), (split, words) in product(files.items(), splits.items()):
        header, row = layout if isinstance(layout, tuple) else ("", layout)
        rows = [filled(row, w, n, [filled(x, w) for x in pair]) for n, w in enumerate(words)]
        (path := Path(name.format(s=split))).parent.mkdir(exist_ok=True)
        path.write_bytes(encode(header + "\n".join(rows) + "\n"))


def texts(corpus, split):
    units = Units.parse(corpus.reading.units)
    return [
        (source_text(s.words, units), joined(s.labels, units.target)) for s in corpus.splits[split]
    ]


def expected(pair, split):
    return [tuple(filled(side, word) for side in pair) for word in WORDS[split]]


def predicted(corpus, content):
    Path("new").write_text(content)
    passages = read_passages(Path("new"), corpus.reading.updated(Reading()), labelled=False)
    return [("".join(p.sentence.words), p.rewrite("x")) for p in passages if p.sentence]


def as_windows_saves(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("asked", "encode"), [(None, str.encode), ("pairs", as_windows_saves)])
def test_a_layout_gives_its_pairs_to_training_and_again_to_the_model(layout, asked, encode):
    files, pair = LAYOUTS[layout]
    save(files, pair, encode=encode)
    corpus = load_corpus(".", Reading(asked))
    assert {split: texts(corpus, split) for split in WORDS} == {s: expected(pair, s) for s in WORDS}

    reading = corpus.reading.updated(Reading())
    assert load_corpus(".", reading).splits == corpus.splits
    passages = read_passages(corpus.files["dev"][0], reading, labelled=False)
    pairs = [(p.sentence.words, p.rewrite("§").count("§")) for p in passages if p.sentence]
    assert pairs == [(s.words, 1) for s in corpus.splits["dev"]]


@pytest.mark.parametrize("columns", UNCLEAR)
def test_an_unclear_layout_is_refused_with_columns_that_work(columns):
    save(UNCLEAR[columns], PHRASES)
    with pytest.raises(InputError, match="--columns source=") as refusal:
        load_corpus(".")
    advised = re.search(r"--columns (\S+)\.", str(refusal.value))[1]
    assert advised == columns or "url" in str(UNCLEAR[columns])
    corpus = load_corpus(".", Reading(columns=columns))
    assert texts(corpus, "dev") == expected(PHRASES, "dev")
    assert predicted(corpus, "a b\n") == [("ab", "a b\tx")]


@pytest.mark.parametrize(
    ("header", "rows", "columns"),
    [
        ("", INFLECTED, None),
        ("", INFLECTED, "source=1+3,target=2"),
        ("", INFLECTED, "source=1+3"),
        ("", INFLECTED + "\n", None),
        ("", "{w}\tN;PL\t{w}t\n{w}\tN;GEN;SG\t{w}n", None),
        ("lemma\tform\ttags\n", INFLECTED, None),
        ("word\tform\tmsd\n", INFLECTED, None),
    ],
)
def test_a_lemma_and_its_features_make_a_source(header, rows, columns, capsys):
    save({"{s}.tsv": (header, rows)})
    Path("test.tsv").write_text("kaba\tN;PL\n")
    corpus = load_corpus(".", Reading(columns=columns))
    assert texts(corpus, "train")[:2] == [("kaba N;PL", "kabat"), ("kaba N;GEN;SG", "kaban")]
    assert corpus.reading.units == "characters,characters"
    assert ("test" in corpus.splits, "left out" in capsys.readouterr().err) == (False, True)
    assert predicted(corpus, header.replace("form\t", "") + "ab\tN;PL\n") == [
        ("ab N;PL", "ab\tN;PL\tx")
    ]


@pytest.mark.parametrize("rows", ["{w}\t{phones}", INFLECTED])
def test_a_stray_blank_line_makes_no_sentences_of_pairs(rows):
    save({"{s}.tsv": rows})
    clean, train = load_corpus(".").fingerprint(), Path("train.tsv")
    train.write_text(train.read_text().replace("\nloba", "\n\nloba", 1))
    assert load_corpus(".").fingerprint() == clean


def test_commas_after_the_words_are_not_taken_for_a_lexicon():
    save({"{s}.txt": "{w},{phones}"})
    assert texts(load_corpus("."), "dev") == expected(SPELT, "dev")


@pytest.mark.parametrize("asked", [Reading(), Reading("pairs"), Reading(columns="source=1+3")])
def test_spaces_may_divide_a_lemma_its_form_and_its_features(asked):
    save({"{s}.txt": INFLECTED.replace("\t", " ")})
    corpus = load_corpus(".", asked)
    assert texts(corpus, "train")[:2] == [("kaba N;PL", "kabat"), ("kaba N;GEN;SG", "kaban")]
    for content in "ab N;PL\n", "ab abt N;PL\n":
        assert predicted(corpus, content)[0][0] == "ab N;PL"


@pytest.mark.parametrize("header", ["de\tfr", "written\tspoken", "sentence1\tsentence2"])
def test_a_single_file_must_say_whether_odd_names_are_a_header(header):
    save({"{s}.tsv": (f"{header}\n", "{0}\t{1}")}, PHRASES, {"all": STEMS})
    with pytest.raises(InputError, match=r"all\.tsv:1: this row may be a header") as refusal:
        load_corpus("all.tsv")
    for columns, count in zip(
        re.findall(r"--columns (\S+)\.", str(refusal.value)), (60, 61), strict=True
    ):
        splits = load_corpus("all.tsv", Reading(columns=columns)).splits
        assert sum(map(len, splits.values())) == count


@pytest.mark.parametrize("first", ["a\tə", "aah\tAA1", "Go.\tVe."])
def test_a_short_first_pair_is_no_header(first):
    save({"{s}.tsv": (f"{first}\n", "{w}\t{phones}")}, splits={"all": STEMS})
    assert texts(load_corpus("all.tsv"), "train")[0] == tuple(first.split("\t"))


def test_a_few_pairs_of_words_are_not_taken_for_a_sentence():
    save({"{s}.tsv": "{w}\t{w}n"}, splits={"train": STEMS[:6], "dev": STEMS[6:9]})
    with pytest.raises(InputError, match="If these are pairs, give --columns source=1,target=2"):
        load_corpus(".")


def test_features_of_any_form_are_not_dropped():
    save({"{s}.tsv": "{w}\t{w}t\tplural\n{w}\t{w}n\tgenitive"})
    assert texts(load_corpus("."), "train")[1] == ("kaba genitive", "kaban")


@pytest.mark.parametrize(
    ("files", "covered"),
    [
        ({"{s}.tsv": "{0}\t{1}"}, {"{s}.tsv": "{0}"}),
        ({"{s}.tsv": "{0}\t{1}"}, {"{s}.tsv": "{0}\t"}),
        ({"{s}.dict": "{w} {phones}"}, {"{s}.dict": "{w}"}),
        ({"{s}.src": "{0}", "{s}.tgt": "{1}"}, {"{s}.src": "{0}"}),
        ({"{s}.json": '{{"source": "{0}", "target": "{1}"}}'}, {"{s}.json": '{{"source": "{0}"}}'}),
        ({"{s}.csv": ("source,target\n", '{0},"{1}"')}, {"{s}.csv": ("id,source\n", "{n},{0}")}),
    ],
)
def test_a_test_file_without_targets_is_left_out_with_a_note(files, covered, capsys):
    save(files, PHRASES)
    save(covered, PHRASES, {"test": STEMS[:5]})
    corpus = load_corpus(".")
    assert list(corpus.splits) == list(corpus.files) == ["train", "dev"]
    assert "the test split has no answers" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"test\.\w+:[12]: "):
        read_sentences(next(Path().glob("test.*")), corpus.reading.updated(Reading()))


def test_splits_may_be_called_trn_and_tst():
    save(
        {"xx.{s}": "{w}\t{phones}"},
        splits={"trn": STEMS[:40], "dev": STEMS[40:55], "tst": STEMS[55:]},
    )
    assert list(map(len, load_corpus(".").splits.values())) == [40, 15, 5]


def test_a_sources_file_that_is_named_alone_finds_its_targets():
    save({"{s}.src": "{w}", "{s}.tgt": "{phones}"})
    corpus = load_requested(DataRequest(None, train="train.src", dev="dev.src"))
    assert read_sentences(Path("dev.src"), corpus.reading) == corpus.splits["dev"]
    assert texts(corpus, "dev") == expected(SPELT, "dev")


def test_two_words_with_a_space_are_refused_with_columns_that_work():
    save({"{s}.txt": "{w} {w}n"})
    with pytest.raises(InputError, match="If these are pairs, give --columns source=1,target=2"):
        load_corpus(".")
    corpus = load_corpus(".", Reading(columns="source=1,target=2"))
    assert texts(corpus, "dev") == expected(("{w}", "{w}n"), "dev")


def test_parallel_files_must_be_equally_long():
    save({"{s}.src": "{w}", "{s}.tgt": "{phones}"})
    Path("dev.tgt").write_text("A B\n")
    with pytest.raises(InputError, match=r"dev\.src:2: dev\.tgt ends before this line"):
        load_corpus(".")


@pytest.mark.parametrize(
    "rows", ["{w}\t{phones}\n{w}\t{phones} H", "{w}\t{phones}\n{w}(2)\t{phones} H"]
)
def test_a_held_out_split_keeps_a_sources_targets_together(rows):
    save({"{s}.tsv": rows}, splits={"all": STEMS})
    corpus = load_corpus("all.tsv")
    assert [source for source, _ in texts(corpus, "dev")] == [w for w in STEMS[9::10] for _ in "12"]
    assert len(corpus.splits["train"]) == 2 * 54
