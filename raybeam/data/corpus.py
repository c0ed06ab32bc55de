"""A corpus as text."""

import hashlib
import json
from dataclasses import dataclass
from typing import NamedTuple


class Sentence(NamedTuple):
    """Three sequences of the same length."""

    words: tuple[str, ...]
    postags: tuple[str, ...]
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Corpus:
    name: str
    splits: dict[str, list[Sentence]]  # train, dev and, if there is one, test

    def fingerprint(self) -> str:
        """A hash of the content alone: paths, file formats and line endings play no part."""
        digest = hashlib.sha256()
        for split, sentences in sorted(self.splits.items()):
            digest.update(json.dumps([split, len(sentences)]).encode())
            for sentence in sentences:
                digest.update(json.dumps(sentence).encode())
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
