"""Decoding a split, and having the task measure the result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.encoding import UNSEEN_LABEL, Ints
from raybeam.errors import InputError
from raybeam.runtime.backend import Backend
from raybeam.runtime.paths import PlainPath
from raybeam.search.decoding import Scoring, require_finite
from raybeam.search.guards import component_name, expect
from raybeam.tasks.base import Measures, Output, Prediction

Decoded = tuple[Ints, Prediction, Tensor]
"""A batch's sentence numbers, their n best outputs, and the scores of those: [batch, n]."""


@dataclass(frozen=True)
class Evaluation:
    beam_size: int
    scoring: Scoring
    outputs: list[Output]  # in the corpus's order
    measures: Measures


@dataclass(frozen=True)
class Decoder:
    """A trainer passes its own path, so that training and decoding share the core's memory."""

    path: PlainPath
    backend: Backend

    def search(
        self, split: DeviceSplit, beam_size: int, scoring: Scoring, n: int = 1
    ) -> Iterator[Decoded]:
        """Decode in batches, without waiting for the device."""
        path, pipeline, backend = self.path, self.path.pipeline, self.backend
        pipeline.model.eval()
        max_tokens = path.max_tokens(beam_size, int(split.lengths.max(initial=1)))
        everything = np.arange(len(split.lengths))
        for sentences in split.chunks(everything, max_tokens, backend.decoded_at_once(beam_size)):
            batch = without_answers(split.batch(sentences))
            task = pipeline.task(batch)
            outputs = path.n_best(batch, task, beam_size, n, scoring)
            prediction = getattr(task, "prediction", Prediction)(outputs.moves)
            if "task" in pipeline.config.plugins and pipeline.task_class.labels_each_word:
                self._check(prediction, f"The task {component_name(task)}'s prediction", batch, n)
            yield sentences, prediction, outputs.scores

    def outputs(
        self, split: DeviceSplit, batches: Iterable[Decoded]
    ) -> Iterator[tuple[int, list[Output], list[float]]]:
        """Yield each sentence's number, those of its n best that exist, and their scores."""
        task, names = self.path.pipeline.task_class, self.path.pipeline.vocabulary.labels

        def output(words: int, labels: list[int], heads: list[int] | None) -> Output:
            n = task.output_length(labels, words)
            return Output([names[label] for label in labels[:n]], heads and heads[:n])

        for sentences, found, scores in batches:
            require_finite(scores)
            heads = repeat(repeat(None)) if found.heads is None else found.heads.tolist()
            counts, lengths = (scores > -torch.inf).sum(1), split.lengths[sentences]
            columns = (x.tolist() for x in (sentences, lengths, counts, scores, found.labels))
            for i, length, count, own_scores, labels, own_heads in zip(
                *columns, heads, strict=False
            ):
                words = repeat(length, count)
                yield i, list(map(output, words, labels, own_heads)), own_scores

    def evaluate(self, split: DeviceSplit, beam_size: int, scoring: Scoring) -> Evaluation:
        # `list` queues every batch on the device before the first result is waited for.
        return self.measure(split, list(self.search(split, beam_size, scoring)), beam_size, scoring)

    def measure(
        self, split: DeviceSplit, batches: Iterable[Decoded], beam_size: int, scoring: Scoring
    ) -> Evaluation:
        best = {i: outputs[0] for i, outputs, _ in self.outputs(split, batches)}
        pipeline, outputs = self.path.pipeline, [best[i] for i in range(len(best))]
        measures = pipeline.task_class.measure(
            split.encoded.sentences, outputs, pipeline.vocabulary
        )
        return Evaluation(beam_size, scoring, outputs, measures)

    def _check(self, prediction: Prediction, who: str, batch: Batch, n: int) -> None:
        if not isinstance(prediction, Prediction):
            raise InputError(f"{who} must give a Prediction, not a {type(prediction).__name__}.")
        (sentences, words), known = batch.words.shape, len(self.path.pipeline.vocabulary.labels)
        for field in prediction[: 1 if prediction.heads is None else 2]:
            expect(who, field, "int64", batch={sentences}, n={n}, words={words})
        inside = torch.arange(words, device=batch.lengths.device) < batch.lengths.unsqueeze(1)
        if not all(0 <= label < known for label in prediction.labels[:, 0][inside].aminmax()):
            raise InputError(f"{who} must give labels from 0 to {known - 1}.")


def without_answers(batch: Batch) -> Batch:
    """Hide the gold labels and heads, so that no model or task can read them while decoding."""
    return replace(batch, labels=torch.full_like(batch.words, UNSEEN_LABEL), heads=None)
