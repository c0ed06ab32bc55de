"""Decoding a split, and its accuracy: of labels, or of labelled arcs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.encoding import UNSEEN_LABEL, Ints
from raybeam.data.spans import span_f1, spans_of
from raybeam.errors import InputError
from raybeam.search.decoding import Scoring, n_best
from raybeam.search.guards import expect, guarded_n_best, piece_name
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
            batch = _without_answers(split.batch(sentences))
            scorer, task = backend.scorer(assembly.model), assembly.task(batch)
            search = guarded_n_best if assembly.config.own_pieces else n_best
            outputs = search(scorer, batch, task, beam_size=beam_size, n=n, scoring=scoring)
            prediction = prediction_of(task, outputs.moves)
            if "task" in assembly.config.own_pieces:
                self._check(prediction, f"The task {piece_name(task)}'s prediction", batch, n)
            yield sentences, prediction, outputs.scores

    def _check(self, prediction: Prediction, who: str, batch: Batch, n: int) -> None:
        if not isinstance(prediction, Prediction):
            raise InputError(f"{who} must give a Prediction, not a {type(prediction).__name__}.")
        (sentences, words), known = batch.words.shape, len(self.assembly.vocabulary.labels)
        for field in prediction[: 1 if prediction.heads is None else 2]:
            expect(who, field, "int64", batch={sentences}, n={n}, words={words})
        inside = torch.arange(words, device=batch.lengths.device) < batch.lengths.unsqueeze(1)
        if not all(0 <= label < known for label in prediction.labels[:, 0][inside].aminmax()):
            raise InputError(f"{who} must give labels from 0 to {known - 1}.")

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
            if gold.heads is None:
                raise InputError("The task predicts heads, so read the corpus with --label tree.")
            right, uas = right & (heads == gold.heads), float((heads == gold.heads).mean())
        if gold.spans is not None:
            names = np.array(self.assembly.vocabulary.labels, object)[labels]
            f1 = span_f1(gold.spans, spans_of(np.split(names, starts[1:])))
        correct = np.add.reduceat(right.astype(np.int64), starts)
        return Evaluation(beam_size, scoring, labels, correct, lengths, f1, uas)


def _without_answers(batch: Batch) -> Batch:
    """So that no piece can read them while it decodes."""
    return replace(batch, labels=torch.full_like(batch.labels, UNSEEN_LABEL), heads=None)
