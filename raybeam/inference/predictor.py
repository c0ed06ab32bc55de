"""A stored model at work on sentences. It decodes on the CPU, in float32."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Self

import numpy as np
import torch

from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.corpus import Sentence
from raybeam.errors import InputError
from raybeam.inference.choice import find_model
from raybeam.search.decoding import Scoring
from raybeam.training.backend import Backend
from raybeam.training.evaluation import Decoder, Evaluation
from raybeam.training.model_files import Card, read_model

CPU = Backend(torch.device("cpu"))
WITHOUT_POS = "Give them, or train a model that does without, by adding pos_dim=0 to its command."


@dataclass(frozen=True)
class Hypothesis:
    labels: list[str]
    score: float
    weight: float  # its share of the final beam: the softmax of the scores


@dataclass(frozen=True)
class Predictor:
    location: str
    card: Card
    decoder: Decoder
    beam_size: int
    scoring: Scoring

    @classmethod
    def load(cls, location: str, sweep: str | None = None) -> Self:
        """It decodes as it was trained."""
        storage = find_model(location, sweep)
        card, vocabulary, network = read_model(storage)
        decoder = Decoder(network, vocabulary, CPU)
        return cls(storage.location(), card, decoder, card.config.beam_size, card.config.scoring)

    def decoding(self, beam_size: int | None = None, scoring: Scoring | None = None) -> Self:
        if beam_size is not None and beam_size < 1:
            raise InputError(f"The beam size must be at least 1, not {beam_size}.")
        return replace(self, beam_size=beam_size or self.beam_size, scoring=scoring or self.scoring)

    @property
    def needs_postags(self) -> bool:
        return bool(self.card.config.pos_dim and self.decoder.vocabulary.postags)

    def encode(self, sentences: Sequence[Sentence]) -> DeviceSplit:
        if self.needs_postags and not all(sentence.has_postags for sentence in sentences):
            raise InputError(f"The model needs POS tags, and got none. {WITHOUT_POS}")
        return DeviceSplit(self.decoder.vocabulary.encode(sentences), CPU.device)

    def batch_of(self, sentence: Sentence) -> Batch:
        return self.encode([sentence]).batch(np.array([0]))

    def beams(self, sentences: Sequence[Sentence], n: int) -> list[list[Hypothesis]]:
        """The first n of each sentence's final beam, best first."""
        beams = [[Hypothesis([], 0.0, 1.0)] for _ in sentences]  # as they stay without words
        filled = [i for i, sentence in enumerate(sentences) if sentence.words]
        split, names = self.encode([sentences[i] for i in filled]), self.decoder.vocabulary.labels
        k = self.beam_size
        for rows, outputs in self.decoder.search(split, k, self.scoring, n=k):
            tensors = outputs.moves, outputs.scores, outputs.scores.double().softmax(1)
            for row, *beam in zip(rows, *(t[:, :n].tolist() for t in tensors), strict=True):
                beams[filled[row]] = [
                    Hypothesis([names[move] for move in moves if move >= 0], score, weight)
                    for moves, score, weight in zip(*beam, strict=True)
                    if score > -inf
                ]
        return beams

    def evaluate(self, sentences: Sequence[Sentence]) -> Evaluation:
        """With the run's own arithmetic, so as to give what it recorded."""
        backend = replace(CPU, precision=self.card.precision_used)
        with backend.arithmetic():
            decoder = replace(self.decoder, backend=backend)
            return decoder.evaluate(self.encode(sentences), self.beam_size, self.scoring)
