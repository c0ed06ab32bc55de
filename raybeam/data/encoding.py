"""A corpus as a run gets it: its sentences, its vocabulary, and the ids of both."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from itertools import chain, compress, repeat
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.reading import Reading
from raybeam.data.spelling import count_features
from raybeam.errors import InputError

Ints = NDArray[np.int64]
T = TypeVar("T")

MIN_COUNT = 2  # how often training must see a POS tag or a character, and by default a word
UNKNOWN = 0  # the id of a word or POS tag that it saw less often
UNSEEN_LABEL = -2  # differs from every prediction, and from the -1 that pads predictions


class Ragged(NamedTuple):
    """A row of ids for each sentence."""

    ids: Ints  # [the sum of the lengths]
    lengths: Ints  # [sentences]

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> Self:
        rows = list(rows)
        return cls(*(np.fromiter(x, np.int64) for x in (chain.from_iterable(rows), map(len, rows))))

    @classmethod
    def looked_up(cls, rows: Sequence[Sequence[str]], ids: Mapping[str, int]) -> Self:
        found = map(ids.get, chain.from_iterable(rows), repeat(UNKNOWN))
        return cls(*(np.fromiter(x, np.int64) for x in (found, map(len, rows))))


@dataclass(frozen=True)
class Split:
    sentences: Sequence[Sentence]
    ids: Mapping[str, Ragged] = field(default_factory=dict)  # by `Batch`'s fields, once encoded
    encodings: NDArray[np.floating] | None = None  # [tokens, width]; an encoder's vectors

    @cached_property
    def text(self) -> list[tuple[str, ...]]:
        return [sentence.words for sentence in self.sentences]

    @cached_property
    def lengths(self) -> Ints:  # [sentences]
        return np.fromiter(map(len, self.text), np.int64)

    def sample(self, size: int) -> "Split":
        """Return at most `size` sentences, evenly spaced."""
        kept = np.zeros(len(self.sentences), bool)
        kept[np.arange(size) * len(kept) // size] = True
        ids = {name: Ragged(x[kept.repeat(n)], n[kept]) for name, (x, n) in self.ids.items()}
        encodings = None if self.encodings is None else self.encodings[kept.repeat(self.lengths)]
        return Split(list(compress(self.sentences, kept)), ids, encodings)


@dataclass(frozen=True)
class Vocabulary:
    """Symbols in the order of their ids. Words and POS tags count from 1, labels from 0."""

    words: list[str]
    postags: list[str]
    labels: list[str]
    characters: list[str] = field(default_factory=list)
    features: dict[str, int] = field(default_factory=dict)  # of spelling, from 1, with their counts
    notes: dict[str, Any] = field(default_factory=dict)  # what the task has learned of the corpus

    @classmethod
    def of(cls, train: Sequence[Sentence], min_count: int, spelling: bool) -> Self:
        words = Counter(word for sentence in train for word in sentence.words)
        return cls(
            words=[word for word, count in words.items() if count >= min_count],
            postags=_frequent((s.postags for s in train if s.has_postags), MIN_COUNT),
            labels=_frequent((sentence.labels for sentence in train), min_count=1),
            characters=_frequent(("".join(sentence.words) for sentence in train), MIN_COUNT),
            features=count_features(words, min_count) if spelling else {},
        )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        own = {key: stored[key] for key in stored.keys() & {f.name for f in fields(cls)}}
        return cls(**own, notes={key: stored[key] for key in stored if key not in own})

    def extended(self, other: Self) -> Self:
        """Add the symbols that only `other` has, after these, so that every id keeps its meaning.

        A feature keeps its larger count, since the two corpora may share sentences.
        """
        lists = "words", "postags", "labels", "characters"
        joined = {key: [*dict.fromkeys(getattr(self, key) + getattr(other, key))] for key in lists}
        features = dict(Counter(self.features) | Counter(other.features))
        return replace(self, **joined, features=features)  # type: ignore[arg-type]

    def with_notes(self, notes: dict[str, Any]) -> Self:
        if taken := notes.keys() & {f.name for f in fields(self)}:
            raise InputError(
                f"A task cannot note {min(taken)}, since the vocabulary has that name."
            )
        return replace(self, notes=notes)

    def to_json(self) -> bytes:
        """The notes stand beside the lists."""
        stored = asdict(self)
        notes = stored.pop("notes")
        return json.dumps(stored | notes, indent=0).encode()

    @property
    def needs_postags(self) -> bool:
        """A corpus whose only POS tag is a placeholder, such as `-X-` or `_`, really has none."""
        return len(self.postags) > 1

    def with_placeholder_pos(self, sentences: Sequence[Sentence]) -> Sequence[Sentence]:
        """If training had a placeholder for POS tags, give it to text that lacks it."""
        if len(self.postags) != 1 or any(self.postags[0] in s.postags for s in sentences):
            return sentences
        return [s._replace(postags=(self.postags[0],) * len(s.words)) for s in sentences]

    def input_ids(self, sentences: Sequence[Sentence]) -> dict[str, Ragged]:
        words, postags, _ = self._ids
        return {
            "words": Ragged.looked_up([s.words for s in sentences], words),
            "postags": Ragged.looked_up([s.postags for s in sentences], postags),
        }

    def unknown(self, words: Iterable[str]) -> list[str]:
        return [word for word in words if word not in self._ids[0]]

    def label_ids(self, labels: Iterable[str]) -> list[int]:
        ids = self._ids[2]
        return [ids.get(label, UNSEEN_LABEL) for label in labels]

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        firsts = (self.words, 1), (self.postags, 1), (self.labels, 0)
        return [{name: i for i, name in enumerate(names, first)} for names, first in firsts]


@dataclass(frozen=True)
class Dataset:
    """A corpus that can no longer change, and is quick to send to a trial."""

    name: str
    fingerprint: str
    splits: dict[str, Split]
    reading: Reading = field(default_factory=Reading)
    of_files: bool = False  # as opposed to sentences in memory
    misfit: str | None = None  # the corpus's

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        splits = {name: Split(list(map(_interned, own))) for name, own in corpus.splits.items()}
        of_files = any(map(Path.exists, corpus.files.get("train", ())))
        return cls(
            corpus.name, corpus.fingerprint(), splits, corpus.reading, of_files, corpus.misfit
        )

    def vocabulary(self, min_count: int = MIN_COUNT, spelling: bool = False) -> Vocabulary:
        keys = min_count, spelling
        return self.once(keys, lambda: Vocabulary.of(self.splits["train"].sentences, *keys))

    def once(self, key: Hashable, derive: Callable[[], T]) -> T:
        """Remember what is derived from the corpus, for all the runs that ask for it."""
        if key not in (derived := vars(self).setdefault("_derived", {})):
            derived[key] = derive()
        return derived[key]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was derived, since a trial needs little of it."""
        return vars(replace(self))


def _interned(sentence: Sentence) -> Sentence:
    """Equal strings become one object, which is pickled once."""
    words, postags, labels = (tuple(map(sys.intern, map(str, part))) for part in sentence[:3])
    return Sentence(words, postags, labels, tuple(sentence.heads))


def _frequent(sequences: Iterable[Sequence[str]], min_count: int) -> list[str]:
    """Return the symbols seen at least `min_count` times, in order of first appearance."""
    counts = Counter(chain.from_iterable(sequences))
    return [symbol for symbol, count in counts.items() if count >= min_count]
