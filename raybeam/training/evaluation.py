"""Decoding a split, and its accuracy: of labels, or of labelled arcs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from raybeam.data.batching import DeviceSplit
from raybeam.data.encoding import Ints
from raybeam.data.spans import span_f1, spans_of
from raybeam.search.decoding import Scoring, n_best
from raybeam.search.guards import Guard, expect, piece_name
from raybeam.tasks.prediction import Prediction, prediction_of
from raybeam.training.assembly import Assembly
from raybeam.training.backend import Backend


@dataclass(frozen=True)
class Evaluation:
    beam_size: int
    scoring: Scoring
    predicted: Ints  # [tokens]; label ids, in the corpus's order
    correct: Ints  # [sentences]
    tokens: Ints  # [sentences]
    f1: float | None  # where the labels mark spans
    uas: float | None  # where there are heads; accuracy is then LAS

    @property
    def accuracy(self) -> float:
        return float(self.correct.sum() / self.tokens.sum())


@dataclass(frozen=True)
class Decoder:
    assembly: Assembly
    backend: Backend

    def search(
        self, split: DeviceSplit, beam_size: int, scoring: Scoring, n: int = 1
    ) -> Iterator[tuple[Ints, Prediction, Tensor]]:
        """Sentences of similar length at a time: their numbers, n best outputs, and scores."""
        assembly, backend = self.assembly, self.backend
        assembly.model.eval()
        max_tokens = backend.max_tokens(assembly, beam_size, int(split.lengths.max(initial=1)))
        everything = np.arange(len(split.lengths))
        for sentences in split.chunks(everything, max_tokens, backend.decoded_at_once(beam_size)):
            batch = split.batch(sentences)
            scorer, task = backend.scorer(assembly.model), assembly.task(batch)
            guard = Guard(scorer, task) if assembly.config.own_pieces else None
            searched = (guard.scorer, batch, guard.task) if guard else (scorer, batch, task)
            outputs = n_best(*searched, beam_size=beam_size, n=n, scoring=scoring)
            prediction = prediction_of(task, outputs.moves)
            shape = {"batch": {len(sentences)}, "n": {n}, "words": {batch.words.shape[1]}}
            expect(f"The task {piece_name(task)}'s prediction", prediction.labels, "int64", **shape)
            yield sentences, prediction, outputs.scores

    def evaluate(self, split: DeviceSplit, beam_size: int, scoring: Scoring) -> Evaluation:
        """A gold label that training never saw counts as an error."""
        gold, lengths = split.encoded, split.lengths
        starts = lengths.cumsum() - lengths
        labels, heads = np.empty((2, lengths.sum()), np.int64)
        for sentences, prediction, _ in list(self.search(split, beam_size, scoring)):  # then wait
            position = np.arange(prediction.labels.shape[2])
            inside = position < lengths[sentences, None]
            tokens = (starts[sentences, None] + position)[inside]
            for flat, found in zip((labels, heads), prediction, strict=True):
                if found is not None:
                    flat[tokens] = found[:, 0].cpu().numpy()[inside]

        right, f1, uas = labels == gold.ids[2], None, None
        if prediction.heads is not None:
            right, uas = right & (heads == gold.heads), float((heads == gold.heads).mean())
        if gold.spans is not None:
            names = np.array(self.assembly.vocabulary.labels, object)[labels]
            f1 = span_f1(gold.spans, spans_of(np.split(names, starts[1:])))
        correct = np.add.reduceat(right.astype(np.int64), starts)
        return Evaluation(beam_size, scoring, labels, correct, lengths, f1, uas)
