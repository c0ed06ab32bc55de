"""A corpus as numbers: a few flat arrays, cheap to send to a trial."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.pairs import LengthLimit
from raybeam.data.reading import Reading
from raybeam.data.spans import Span, mark_spans, spans_of
from raybeam.data.spelling import count_features
from raybeam.data.trees import projective

Ints = NDArray[np.int64]

MIN_COUNT = 2  # how often training must see a POS tag or a character, and by default a word
UNKNOWN = 0  # the id of a word or POS tag that it saw less often
UNSEEN_LABEL = -2  # differs from every prediction, and from the -1 that pads predictions


@dataclass(frozen=True)
class EncodedSplit:
    """One split as arrays. For trees, a fourth row of `ids` holds the heads made projective."""

    ids: Ints  # [3, tokens]: words, POS tags and labels, sentence after sentence
    lengths: Ints  # [sentences]
    spans: frozenset[Span] | None = None  # the gold ones, if the labels mark spans
    heads: Ints | None = None  # [tokens]; the gold heads, which may not be projective
    text: Sequence[tuple[str, ...]] | None = None  # each sentence's words
    encodings: NDArray[np.floating] | None = None  # [tokens, width]; an encoder's vectors
    targets: "EncodedSplit | None" = None  # of pairs: one row of labels, each target with its end
    limit: LengthLimit | None = None  # of pairs
    pieces: Ints | None = None  # [sentences]; their lengths for a fine-tuned encoder

    def sample(self, size: int) -> "EncodedSplit":
        """At most `size` sentences, evenly spaced."""
        sentences = len(self.lengths)
        kept = np.zeros(sentences, bool)
        kept[np.arange(size) * sentences // size] = True
        tokens = kept.repeat(self.lengths)
        heads = None if self.heads is None else self.heads[tokens]
        text = None if self.text is None else list(compress(self.text, kept))
        encodings = None if self.encodings is None else self.encodings[tokens]
        ids, lengths = self.ids[:, tokens], self.lengths[kept]
        targets = self.targets and self.targets.sample(size)
        return EncodedSplit(ids, lengths, None, heads, text, encodings, targets, self.limit)


@dataclass(frozen=True)
class Vocabulary:
    """Symbols in the order of their ids. Words and POS tags count from 1, labels from 0."""

    words: list[str]
    postags: list[str]
    labels: list[str]
    characters: list[str] = field(default_factory=list)
    limit: LengthLimit | None = None  # only pairs have one
    features: dict[str, int] = field(default_factory=dict)  # of spelling, from 1, with their counts

    @classmethod
    def of(cls, train: Sequence[Sentence], pairs: bool = False) -> Self:
        return cls(
            words=_frequent((sentence.words for sentence in train), MIN_COUNT),
            postags=_frequent(
                (sentence.postags for sentence in train if sentence.has_postags), MIN_COUNT
            ),
            labels=_frequent((sentence.labels for sentence in train), min_count=1),
            characters=_frequent(("".join(sentence.words) for sentence in train), MIN_COUNT),
            limit=LengthLimit.of(train) if pairs else None,
        )

    @property
    def needs_postags(self) -> bool:
        """A corpus whose only POS tag is a placeholder, such as `-X-` or `_`, really has none."""
        return len(self.postags) > 1

    def with_placeholder_pos(self, sentences: Sequence[Sentence]) -> Sequence[Sentence]:
        """If training had a placeholder for POS tags, give it to text that lacks it."""
        if len(self.postags) != 1 or any(self.postags[0] in s.postags for s in sentences):
            return sentences
        return [s._replace(postags=(self.postags[0],) * len(s.words)) for s in sentences]

    def encode(self, sentences: Sequence[Sentence]) -> EncodedSplit:
        return self._encode_pairs(sentences) if self.limit else self._encode_words(sentences)

    def _encode_pairs(self, pairs: Sequence[Sentence]) -> EncodedSplit:
        """The id after the last label's stands for the end of a target."""
        label_ids, end = self._ids[2], len(self.labels)
        rows = [[*(label_ids.get(x, UNSEEN_LABEL) for x in pair.labels), end] for pair in pairs]
        ids = np.array([[label for row in rows for label in row]], np.int64)
        targets = EncodedSplit(ids, np.array(list(map(len, rows)), np.int64))
        sources = self._encode_words([pair._replace(labels=()) for pair in pairs])
        return replace(sources, spans=None, targets=targets, limit=self.limit)

    def _encode_words(self, sentences: Sequence[Sentence]) -> EncodedSplit:
        word_ids, pos_ids, label_ids = self._ids
        labels = [s.labels or [None] * len(s.words) for s in sentences]
        ids = [
            [word_ids.get(word, UNKNOWN) for s in sentences for word in s.words],
            [pos_ids.get(pos, UNKNOWN) for s in sentences for pos in s.postags],
            [label_ids.get(label, UNSEEN_LABEL) for row in labels for label in row],
        ]
        lengths = [len(sentence.words) for sentence in sentences]
        spans = spans_of(s.labels for s in sentences) if mark_spans(self.labels) else None
        heads = None
        if any(s.heads for s in sentences):
            heads = np.array([head for s in sentences for head in s.heads])
            ids.append([head for s in sentences for head in projective(s.heads)])
        text = [tuple(map(sys.intern, map(str, s.words))) for s in sentences]  # each pickled once
        arrays = np.array(ids, np.int64), np.array(lengths, np.int64)
        return EncodedSplit(*arrays, spans, heads, text)

    def with_word_ids(self, split: EncodedSplit) -> EncodedSplit:
        """Give this vocabulary's word ids to a split that another has encoded."""
        ids, word_ids = split.ids.copy(), self._ids[0]
        ids[0] = [word_ids.get(word, UNKNOWN) for words in split.text or () for word in words]
        return replace(split, ids=ids)

    @cached_property
    def _ids(self) -> list[dict[str | None, int]]:
        firsts = (self.words, 1), (self.postags, 1), (self.labels, 0)
        return [{name: i for i, name in enumerate(names, first)} for names, first in firsts]


@dataclass(frozen=True)
class Dataset:
    """All that a run needs of a corpus."""

    name: str
    fingerprint: str
    vocabulary: Vocabulary
    splits: dict[str, EncodedSplit]
    reading: Reading = field(default_factory=Reading)
    of_files: bool = False  # as opposed to sentences in memory
    misfit: str | None = None  # the corpus's

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        vocabulary = Vocabulary.of(corpus.splits["train"], pairs=bool(corpus.reading.units))
        encoder = replace(vocabulary)  # a copy, so that no look-up tables are sent to trials
        splits = {split: encoder.encode(text) for split, text in corpus.splits.items()}
        dataset = cls(corpus.name, corpus.fingerprint(), vocabulary, splits, corpus.reading)
        of_files = any(map(Path.exists, corpus.files.get("train", ())))
        return replace(dataset, of_files=of_files, misfit=corpus.misfit)

    def with_inputs(self, min_count: int, spelling: bool) -> "Dataset":
        """Return the dataset whose vocabulary has what training sees so often."""
        if (min_count, spelling) == (MIN_COUNT, False):
            return self
        if (min_count, spelling) not in self._by_inputs:
            counts = Counter(word for words in self.splits["train"].text or () for word in words)
            words = [word for word, count in counts.items() if count >= min_count]
            features = count_features(counts, min_count) if spelling else {}
            encoder = replace(self.vocabulary, words=words, features=features)
            splits = {name: encoder.with_word_ids(split) for name, split in self.splits.items()}
            changed = replace(self, vocabulary=replace(encoder), splits=splits)
            self._by_inputs[min_count, spelling] = changed
        return self._by_inputs[min_count, spelling]

    @cached_property
    def _by_inputs(self) -> dict[tuple[int, bool], "Dataset"]:
        return {}


def _frequent(sequences: Iterable[Sequence[str]], min_count: int) -> list[str]:
    """The symbols seen at least `min_count` times, in order of first appearance."""
    counts = Counter(symbol for sequence in sequences for symbol in sequence)
    return [symbol for symbol, count in counts.items() if count >= min_count]
