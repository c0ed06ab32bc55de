"""Token accuracy, and span F1 where the labels mark spans."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.encoding import Ints, Vocabulary
from raybeam.data.spans import span_f1, spans_of
from raybeam.models.taggers import Tagger
from raybeam.search.decoding import Outputs, Scoring, n_best
from raybeam.tasks.tagging import Tagging
from raybeam.training.backend import Backend


@dataclass(frozen=True)
class Evaluation:
    beam_size: int
    scoring: Scoring
    predicted: Ints  # [tokens]; label ids, in the corpus's order
    correct: Ints  # [sentences]
    tokens: Ints  # [sentences]
    f1: float | None

    @property
    def accuracy(self) -> float:
        return float(self.correct.sum() / self.tokens.sum())


@dataclass(frozen=True)
class Decoder:
    model: Tagger
    vocabulary: Vocabulary
    backend: Backend

    def task(self, batch: Batch) -> Tagging:
        return Tagging(batch.labels, batch.lengths, self.model.sizes.labels)

    def search(
        self, split: DeviceSplit, beam_size: int, scoring: Scoring, n: int = 1
    ) -> Iterator[tuple[Ints, Outputs]]:
        """Sentences of similar length at a time: their numbers, and their n best outputs."""
        model, backend = self.model, self.backend
        limits = backend.max_tokens(model, beam_size), backend.decoded_at_once(beam_size)
        scorer = backend.scorer(model)
        for sentences in split.chunks(np.arange(len(split.lengths)), *limits):
            batch = split.batch(sentences)
            task = self.task(batch)
            yield sentences, n_best(scorer, batch, task, beam_size=beam_size, n=n, scoring=scoring)

    def evaluate(self, split: DeviceSplit, beam_size: int, scoring: Scoring) -> Evaluation:
        """A gold label that training never saw counts as an error."""
        gold, lengths = split.encoded, split.lengths
        starts, predicted = lengths.cumsum() - lengths, np.empty(lengths.sum(), np.int64)
        for sentences, outputs in list(self.search(split, beam_size, scoring)):  # then wait, once
            labels = outputs.moves[:, 0].cpu().numpy()  # [batch, words]
            position = np.arange(labels.shape[1])
            inside = position < lengths[sentences, None]
            predicted[(starts[sentences, None] + position)[inside]] = labels[inside]

        correct = np.add.reduceat((predicted == gold.ids[2]).astype(np.int64), starts)
        f1 = None
        if gold.spans is not None:
            names = np.array(self.vocabulary.labels, object)[predicted]
            f1 = span_f1(gold.spans, spans_of(np.split(names, starts[1:])))
        return Evaluation(beam_size, scoring, predicted, correct, lengths, f1)
