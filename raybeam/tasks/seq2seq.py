"""`task=seq2seq`: writing the target of each source in a corpus of pairs.

As a `Sentence`, a pair has the source's symbols as its words, and the target's as its labels.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.data.corpus import Sentence, targets_by_source, without_outliers
from raybeam.data.encoding import Ragged, Vocabulary
from raybeam.data.pairs import joined, pair_of, source_text
from raybeam.data.reading import Reading, Units
from raybeam.errors import InputError, quoted
from raybeam.tasks.base import Measures, Output, Prediction, Sentences, TaskBase, lookup_table
from raybeam.tasks.edit_distance import EditDistance

SPARE_MOVES = 4
"""How far the length limit lies beyond what any ordinary pair needs."""


class Seq2Seq(EditDistance, TaskBase):
    """The moves are the targets' symbols and then the end. An output costs its edit distance."""

    labels_each_word = False

    def __init__(self, batch: Batch, labels: Sequence[str], limit: Mapping[str, int]) -> None:
        per_symbol, extra = limit["per_symbol"], limit["extra"]
        super().__init__(
            batch.labels,
            torch.full_like(batch.lengths, batch.labels.shape[1]),  # each has its end move in it
            moves=len(labels) + 1,
            end_move=len(labels),
            limit=batch.words.shape[1] * per_symbol + extra,
            limits=(batch.lengths * per_symbol + extra).where(batch.lengths > 0, 0),
        )

    def prediction(self, moves: Tensor) -> Prediction:
        return Prediction(moves.masked_fill(moves == self.end_move, -1))

    @staticmethod
    def learn(train: Sentences) -> dict[str, Any]:
        """Allow outputs half as long again as is usual, and then what any ordinary pair needs."""
        train = without_outliers(train)
        usual = sum(len(s.labels) for s in train) / sum(len(s.words) for s in train)
        per_symbol = math.ceil(1.5 * usual)
        excess = max(len(s.labels) - per_symbol * len(s.words) for s in train)
        return {"limit": {"per_symbol": per_symbol, "extra": max(excess, 0) + 1 + SPARE_MOVES}}

    @staticmethod
    def encode(sentences: Sentences, vocabulary: Vocabulary) -> dict[str, Ragged]:
        end = len(vocabulary.labels)
        return {"labels": Ragged.of([*vocabulary.label_ids(s.labels), end] for s in sentences)}

    @staticmethod
    def move_names(labels: Sequence[str]) -> list[str]:
        return [label.replace(" ", "␣") for label in labels] + ["<end>"]

    @staticmethod
    def most_steps(words: int, vocabulary: Vocabulary) -> int:
        limit = vocabulary.notes["limit"]
        return words * limit["per_symbol"] + limit["extra"]

    @staticmethod
    def output_length(labels: list[int], words: int) -> int:
        return len(labels) - labels.count(-1)

    @staticmethod
    def measure(gold: Sentences, outputs: Sequence[Output], vocabulary: Vocabulary) -> Measures:
        """A source is one token, which is correct if the output is any of its targets."""
        tokens, correct = np.zeros((2, len(gold)), np.int64)
        edits = symbols = 0
        for i, distance, target in _nearest_targets(gold, outputs):
            tokens[i], correct[i] = 1, distance == 0
            edits, symbols = edits + distance, symbols + len(target)
        counts = {"correct": correct, "tokens": tokens}
        rate = {"edit_rate": edits / max(symbols, 1)}
        return Measures(counts, rate, "exact match", "sources", tie_break="edit_rate")

    @staticmethod
    def look_up(train: Sentences, sentences: Sentences) -> list[Output]:
        target = lookup_table((pair.words, pair.labels) for pair in train)
        return [Output(list(target(pair.words))) for pair in sentences]

    @staticmethod
    def confusions(gold: Sentences, outputs: Sequence[Output]) -> Iterator[tuple[str, str]]:
        """The stretches that differ. One of the two is empty where symbols are added or lost."""
        for row, _, target in _nearest_targets(gold, outputs):
            found = outputs[row].labels
            for kind, i, j, m, n in SequenceMatcher(None, target, found, False).get_opcodes():
                if kind != "equal":
                    yield " ".join(target[i:j]), " ".join(found[m:n])

    @staticmethod
    def read(given: Sequence[Any], postags: Sequence[Any] | None, reading: Reading) -> Sentences:
        """A source is a string, or a list of its symbols. Either is split as in training."""
        if postags is not None or isinstance(given, str):
            raise InputError('Give sources alone, as in tag("cat") or beams(["cat", "dog"]).')
        units, pairs = Units.parse(str(reading.units)), []
        for source in given:
            if not (isinstance(source, Iterable) and all(isinstance(x, str) for x in source)):
                raise InputError(f"A source is a string, not {quoted(source)}.")
            text = source if isinstance(source, str) else joined(list(source), units.source)
            pairs.append(pair_of(text, "", units))
        return pairs

    @staticmethod
    def doubts(
        sentence: Sentence, labels: Sequence[str], vocabulary: Vocabulary, reading: Reading
    ) -> Mapping[str, str]:
        doubts = {}
        if len(labels) == Seq2Seq.most_steps(len(sentence.words), vocabulary):
            doubts["cut"] = (
                f"The output for {quoted(_source(sentence, reading))} never ended, and is cut at "
                f"{len(labels):,} symbols. The model may need more training."
            )
        if unknown := vocabulary.unknown(sentence.words):
            doubts["unknown"] = (
                f"Training saw {quoted(unknown[0])} seldom or never, so in "
                f"{quoted(_source(sentence, reading))} it is read as an unknown symbol."
            )
        return doubts

    @staticmethod
    def headings(
        sentence: Sentence, steps: int, reading: Reading
    ) -> tuple[str, list[tuple[str, str]]]:
        gold = chain(Seq2Seq.move_names(sentence.labels), repeat(""))
        return _source(sentence, reading), [(f"step {n + 1}", next(gold)) for n in range(steps)]


def edit_distance(output: Sequence[str], target: Sequence[str]) -> int:
    """Return the fewest insertions, deletions and substitutions that turn one into the other."""
    if list(output) == list(target):
        return 0
    row = column = np.arange(len(target) + 1)
    symbols = np.array(target, object)
    for symbol in output:
        row = np.minimum(row + 1, np.append(row[0] + 1, row[:-1] + (symbols != symbol)))
        row = np.minimum.accumulate(row - column) + column
    return int(row[-1])


def _nearest_targets(
    gold: Sentences, outputs: Sequence[Output]
) -> Iterator[tuple[int, int, Sequence[str]]]:
    """Yield each pair's number, its output's distance from its nearest target, and that target.

    A pair that only lists a further target of its source is left out.
    """
    targets = targets_by_source(gold)
    for i, (pair, output) in enumerate(zip(gold, outputs, strict=True)):
        if pair.labels == (listed := targets[pair.words])[0]:
            yield i, *min((edit_distance(output.labels, target), target) for target in listed)


def _source(pair: Sentence, reading: Reading) -> str:
    return source_text(pair.words, Units.parse(str(reading.units)))
