"""A corpus as text."""

import hashlib
import json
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
