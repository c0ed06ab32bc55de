"""Vocabularies and batches."""

import numpy as np
import pytest
import torch

from raybeam.data.batching import DeviceSplit, minibatches
from raybeam.data.corpus import Sentence
from raybeam.data.encoding import UNKNOWN, UNSEEN_LABEL, Ragged, Split, Vocabulary


def test_rare_words_are_unknown_and_rare_labels_are_kept():
    train = [Sentence(("a", "b", "a"), ("X", "Y", "Y"), ("p", "q", "q"))]
    vocabulary = Vocabulary.of(train, min_count=2, spelling=False)
    ids = vocabulary.input_ids([Sentence(("a", "b", "c"), ("X", "Y", "Z"), ())])
    assert ids["words"].ids.tolist() == [1, UNKNOWN, UNKNOWN]
    assert ids["postags"].ids.tolist() == [UNKNOWN, 1, UNKNOWN]
    assert vocabulary.label_ids("qpr") == [1, 0, UNSEEN_LABEL]


def test_minibatches_hold_every_sentence_once_among_its_like():
    lengths = np.random.default_rng(0).integers(1, 30, size=1000)
    first, second = (minibatches(lengths, 16, np.random.default_rng(seed)) for seed in (0, 1))
    assert sorted(np.concatenate(first)) == list(range(1000))
    assert max(np.ptp(lengths[batch]) for batch in first) <= 1
    assert {frozenset(batch) for batch in first} != {frozenset(batch) for batch in second}
    assert not (np.diff([lengths[batch[0]] for batch in first]) >= 0).all()


def split_of(lengths):
    sentences = [Sentence(("a",) * n, (), ()) for n in lengths]
    return Split(sentences, {"words": Ragged(np.arange(lengths.sum()), lengths)})


def test_chunks_bound_the_padded_tokens():
    lengths = np.array([2, 50, 4, 5, 1, 3])
    split = DeviceSplit(split_of(lengths), torch.device("cpu"))
    chunks = split.chunks(np.arange(6), max_tokens=10)
    assert [lengths[chunk].tolist() for chunk in chunks] == [[50], [5, 4], [3, 2, 1]]


@pytest.mark.parametrize(("size", "tokens"), [(2, [0, 3, 4, 5]), (9, list(range(7)))])
def test_a_sample_is_evenly_spaced(size, tokens):
    assert split_of(np.array([1, 2, 3, 1])).sample(size).ids["words"].ids.tolist() == tokens
