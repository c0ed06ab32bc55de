"""How much of a split training has seen too, be it this run's or that of a stored model."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset

LARGE_OVERLAP = 0.1  # from this share on, it is stated beside a score
CHANCE_OVERLAP = 0.01  # up to this share, two texts have sentences such as "Thanks." in common


class Seen(NamedTuple):
    """Checksums of the sentences in the splits of a model's run, and of those that it came from."""

    train: frozenset[int] = frozenset()
    dev: frozenset[int] = frozenset()

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        splits = [dataset.splits[name].sentences for name in cls._fields]
        return dataset.once(("seen",), lambda: cls(*map(_checksums, splits)))

    @classmethod
    def union(cls, parts: Iterable[Self]) -> Self:
        return cls(*(frozenset().union(*sets) for sets in zip(*parts, strict=True)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        return cls(*(frozenset(arrays[name].tolist()) for name in cls._fields))

    def to_bytes(self) -> bytes:
        arrays = {name: np.array(sorted(own), np.uint32) for name, own in self._asdict().items()}
        return safetensors.numpy.save(arrays)

    def was_trained_on(self, sentence: Sentence) -> bool:
        return _checksum(sentence) in self.train

    def leak(self, split: Sequence[Sentence], train: Sequence[Sentence] = ()) -> float:
        """Return the share of a split's words that the model was trained on, and `train` lacks."""
        known = self.train and self.train - _checksums(train)
        leaked = sum(len(s.words) for s in split if known and _checksum(s) in known)
        return leaked / sum(len(s.words) for s in split)

    def dividing(self, corpus: Corpus) -> Corpus:
        """Where a held-out split leaks, let the sentences stay in the splits that they had.

        The corpus stays as it is if that would leave less than half of dev.
        """
        train, dev = corpus.splits["train"], corpus.splits["dev"]
        if not corpus.reading.hold_out or self.leak(dev, train) <= CHANCE_OVERLAP:
            return corpus
        held = (self.dev | _checksums(dev)) - self.train
        splits: dict[str, list[Sentence]] = {"train": [], "dev": []}
        for sentence in *train, *dev:
            splits["dev" if _checksum(sentence) in held else "train"].append(sentence)
        is_enough = 2 * len(splits["dev"]) >= len(dev)
        return replace(corpus, splits=corpus.splits | splits) if is_enough else corpus


def overlaps(dataset: Dataset) -> dict[str, float]:
    """Return the share of dev's and test's words that lie in sentences that training has too."""
    train = set(dataset.splits["train"].text)
    return {
        name: sum(len(words) for words in split.text if words in train) / int(split.lengths.sum())
        for name, split in dataset.splits.items()
        if name != "train"
    }


def is_copy(dataset: Dataset, split: str) -> bool:
    """Whether a split has the training sentences with their answers and no others, in any order."""
    train, other = (
        {(s.words, s.labels, s.heads) for s in dataset.splits[name].sentences}
        for name in ("train", split)
    )
    return train == other


def _checksums(sentences: Iterable[Sentence]) -> frozenset[int]:
    return frozenset(map(_checksum, sentences))


def _checksum(sentence: Sentence) -> int:
    return zlib.crc32("\n".join(sentence.words).encode(errors="surrogatepass"))
