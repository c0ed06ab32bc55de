"""Sentences in memory give the corpus that the same content gives from files."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from corpora import ENTITIES, write_toy

from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.in_memory import holds_several, request_of
from raybeam.data.sources import load_corpus, load_requested
from raybeam.errors import InputError


def records(text):
    return [{"id": 7, "tokens": s.words, "pos": s.postags, "ner_tags": s.labels} for s in text]


def word_rows(text):
    rows = [(n, *word) for n, s in enumerate(text) for word in zip(*s[:3], strict=True)]
    return pd.DataFrame(rows, columns=["Sentence #", "Word", "POS", "Tag"])


def ids_only_at_the_start(text):
    frame = word_rows(text)
    return frame.assign(**{"Sentence #": frame["Sentence #"].drop_duplicates()})


SHAPES = {
    "sentences": list,
    "lists by role": lambda text: [tuple(map(list, s[:3])) for s in text],
    "arrays by role": lambda text: (list(map(np.array, s[:3])) for s in text),
    "tuples by word": lambda text: [list(zip(*s[:3], strict=True)) for s in text],
    "dicts": records,
    "a dict of columns": lambda text: pd.DataFrame(records(text)).to_dict("list"),
    "a sentence a row": lambda text: pd.DataFrame(records(text)),
    "arrays in cells": lambda text: pd.DataFrame(records(text)).map(np.array),
    "text in cells": lambda text: pd.DataFrame(records(text)).drop(columns="id").map(" ".join),
    "a word a row": word_rows,
    "ids only at the start": ids_only_at_the_start,
    "ids as the index": lambda text: word_rows(text).set_index("Sentence #").astype("category"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_has_the_fingerprint_of_the_files(shape, tmp_path):
    files = load_corpus(str(write_toy(tmp_path / "corpus", sentences=20)))
    names = {"train": "train", "dev": "validation", "test": "test"}
    corpus = request_of({names[split]: SHAPES[shape](s) for split, s in files.splits.items()})
    assert corpus.fingerprint() == files.fingerprint()


def test_two_words_are_told_from_words_and_labels():
    short = Sentence(("Dogs", "bark"), ("", ""), ("N", "V"))
    pairs, lists = [("Dogs", "N"), ("bark", "V")], (["Dogs", "bark"], ["N", "V"])
    for sentences in (
        [pairs],
        [lists],
        [list(map(list, pairs)), [["Go", "V"]]],
        [list(lists), [["Go"], ["V"]]],
    ):
        assert request_of(sentences, dev=sentences).splits["train"][0] == short


def test_columns_a_held_out_share_and_a_file_among_the_splits(tmp_path):
    frame = word_rows(ENTITIES).set_axis(["n", "w", "p", "l"], axis=1)
    columns = {"sentence": "n", "word": "w", "pos": "p", "label": "l"}
    held = request_of(frame, columns=columns, hold_out=0.3)
    assert held.splits == {"train": ENTITIES[:2], "dev": ENTITIES[2:]}
    folder = write_toy(tmp_path / "corpus", sentences=3)
    mixed = request_of(train=ENTITIES, dev=folder / "dev.jsonl")
    assert mixed.splits["dev"] == load_corpus("toy").splits["dev"][:3]


def test_a_path_is_never_a_built_in_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(Path("toy"), sentences=3)
    assert len(load_requested(request_of(Path("toy"))).splits["train"]) == 3


def test_class_numbers_get_the_names_that_a_dataset_has_for_them():
    class Dataset(list):
        features = {"tags": SimpleNamespace(feature=SimpleNamespace(names=["O", "B-LOC"]))}  # noqa: RUF012

    text = Dataset([{"tokens": ["to", "Oslo"], "tags": [0, 1]}] * 2)
    assert request_of(text, dev=text).splits["dev"][0].labels == ("O", "B-LOC")


GOOD = (["a", "b", "c", "d"], ["A", "B", "A", "B"])


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ([GOOD, (["a", "b"], ["A"]), GOOD], "<train>:2: .*found 2 in 'words', 1 in"),
        ([GOOD, ("a b", "A B")], "<train>:2: a sentence is"),
        ([GOOD, ([1, 2], ["A", "B"])], "<train>:2: expected a list of strings.* in 'words'"),
        ([GOOD, ([], [])], "<train>:2: .*found 0 in 'words'"),
        ([[("a", "A"), ("b",)], [("c", "C")]], "<train>:1: the words differ"),
        ([[["a", "b"], ["A", "B"]]], "cannot tell the words from the labels"),
        ([], "<train>:1: there are no sentences"),
        (3, "expected sentences or a DataFrame"),
        (word_rows(ENTITIES).replace("Oslo", None), "<train>:4: column 'Word' is empty.*na_filter"),
        (word_rows(ENTITIES).replace("I-PER", None), "<train>:2: column 'Tag' is empty"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "cannot tell which of 'a', 'b' holds the words"),
        ({"train": [GOOD], "eval": [GOOD]}, "not 'eval'"),
        ({"train": [GOOD], "dev": [GOOD]}, "The dev split is given twice"),
        (Corpus("mine", {}), "mine is read already"),
        (["toy", "ud-ewt"], "Only a sweep takes several corpora"),
    ],
)
def test_bad_data_is_refused_with_its_place(train, message):
    with pytest.raises(InputError, match=message):
        request_of(train, dev=[GOOD])


def test_a_list_of_corpora_is_told_from_a_list_of_sentences():
    assert holds_several(["toy", Path("x"), {"train": [GOOD]}, word_rows(ENTITIES)])
    assert not any(map(holds_several, ([GOOD], records(ENTITIES), ENTITIES, [], "toy")))
