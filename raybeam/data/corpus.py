"""A corpus as text."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from raybeam.data.reading import Reading
from raybeam.data.spans import has_optional_ends

NO_POS = ""  # each word's tag where a file has none


class Sentence(NamedTuple):
    """Sequences of the same length, except that a pair's `labels` are its target.

    In text that is yet to be tagged, `labels` is empty.
    """

    words: tuple[str, ...]
    postags: tuple[str, ...]
    labels: tuple[str, ...]
    heads: tuple[int, ...] = ()  # of a tree: counting from 1, and 0 for the root

    @property
    def has_postags(self) -> bool:
        return any(self.postags)


@dataclass(frozen=True)
class Corpus:
    name: str
    splits: dict[str, list[Sentence]]  # train, dev and, if there is one, test
    reading: Reading = field(default_factory=Reading)
    files: dict[str, list[Path]] = field(default_factory=dict)  # the files of each split
    misfit: str | None = None  # names a training label that breaks the scheme of its spans

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(text):,} {split}" for split, text in self.splits.items())
        return f"<Corpus {self.name}: {sizes} sentences>"

    def fingerprint(self) -> str:
        """A hash of the content alone: paths, file formats and line endings play no part."""
        digest = hashlib.sha256()
        for split, sentences in sorted(self.splits.items()):
            digest.update(json.dumps([split, len(sentences)]).encode())
            for sentence in sentences:
                digest.update(json.dumps(sentence if sentence.heads else sentence[:3]).encode())
        if self.reading.units and _are_irregular(self.splits):
            digest.update(b"irregular pairs")
        labels = {label for sentence in self.splits.get("train", ()) for label in sentence.labels}
        if not (self.reading.units or self.misfit) and has_optional_ends(labels):
            digest.update(b"optional ends")  # stored runs without this mark required every end
        return digest.hexdigest()[:16]

    def counts(self) -> dict[str, dict[str, int]]:
        """Each split's number of sentences, tokens and distinct labels."""
        return {
            split: {
                "sentences": len(sentences),
                "tokens": sum(len(sentence.words) for sentence in sentences),
                "labels": len({label for sentence in sentences for label in sentence.labels}),
            }
            for split, sentences in self.splits.items()
        }


def targets_by_source(pairs: Iterable[Sentence]) -> dict[tuple[str, ...], list[tuple[str, ...]]]:
    targets: dict[tuple[str, ...], dict[tuple[str, ...], None]] = {}
    for pair in pairs:
        targets.setdefault(pair.words, {})[pair.labels] = None
    return {source: list(distinct) for source, distinct in targets.items()}


def without_outliers(pairs: Sequence[Sentence]) -> list[Sentence]:
    """Leave out the pairs whose targets are far longer than those of 99 in 100."""
    usual = sorted(len(pair.labels) for pair in pairs)[(len(pairs) - 1) * 99 // 100]
    return [pair for pair in pairs if len(pair.labels) <= 2 * usual + 32]


def _are_irregular(splits: dict[str, list[Sentence]]) -> bool:
    """Whether several targets or outliers change a result, so that runs of 0.3.0 do not fit."""
    measured = (targets_by_source(splits[name]) for name in splits.keys() - {"train"})
    has_several = any(len(listed) > 1 for targets in measured for listed in targets.values())
    return has_several or len(without_outliers(splits["train"])) < len(splits["train"])
