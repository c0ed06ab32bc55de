"""A stored model at work on sentences. It decodes on the CPU, in float32."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self
from unicodedata import east_asian_width

import numpy as np
import torch

from raybeam.assets import registry
from raybeam.assets.plugins.files import PluginFile
from raybeam.config.keys import Precision
from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.corpus import Sentence
from raybeam.errors import InputError, printable, quoted
from raybeam.inference.code import given_code
from raybeam.models.pipeline import Pipeline
from raybeam.models.state import from_tensors
from raybeam.runtime.backend import Backend
from raybeam.runtime.limits import check_decoding
from raybeam.search.decoding import Scoring
from raybeam.store.model_card import CONFIG, Card
from raybeam.store.model_files import read_model
from raybeam.store.models.choice import find_model
from raybeam.training.evaluation import Decoder, Evaluation

CPU = torch.device("cpu")
WITHOUT_POS = "Give them, or train a model that does without, by adding pos_dim=0 to its command."


@dataclass(frozen=True)
class Hypothesis:
    labels: list[str]
    score: float
    weight: float  # its share of the final beam: the softmax of the scores
    heads: list[int] | None = None  # a parser's: counting from 1, and 0 for the root


@dataclass(frozen=True)
class Predictor:
    location: str
    card: Card
    pipeline: Pipeline
    beam_size: int
    scoring: Scoring

    @classmethod
    def load(
        cls, location: str, sweep: str | None = None, code: Iterable[str | PluginFile] = ()
    ) -> Self:
        """Load a model that decodes as in training. Only the plug-ins in `code` may be run."""
        storage = find_model(location, sweep)
        card, vocabulary, weights, encoder = read_model(storage)
        try:
            with (
                registry.using([encoder] if encoder else []),
                given_code(storage, card.config, vocabulary, code),
            ):
                pipeline = Pipeline.of(card.config, vocabulary)
            pipeline.model.load_state_dict(from_tensors(weights))
        except RuntimeError:
            raise InputError(f"{storage.location(CONFIG)} does not fit the weights.") from None
        return cls(storage.location(), card, pipeline, card.config.beam_size, card.config.scoring)

    def decoding(self, beam_size: int | None = None, scoring: Scoring | None = None) -> Self:
        if beam_size is not None and not (isinstance(beam_size, Integral) and beam_size >= 1):
            raise InputError(f"The beam size must be a whole number, at least 1, not {beam_size}.")
        if beam_size is not None and beam_size >= 2**31:
            raise InputError(f"beam_size must be less than {2**31:,}.")
        beam_size = beam_size and int(beam_size)  # NumPy's integers would overflow in estimates
        if not scoring and (beam_size or 1) > self.card.config.beam_size == 1:
            scoring = "log_softmax"  # without a beam, training never compared two prefixes' scores
        return replace(self, beam_size=beam_size or self.beam_size, scoring=scoring or self.scoring)

    @property
    def needs_postags(self) -> bool:
        return bool(self.card.config.pos_dim and self.pipeline.vocabulary.needs_postags)

    def doubt_postags(self, tags: Sequence[str], source: str) -> str | None:
        """Describe a foreign tag set or a wrong column, which would silently lower the accuracy."""
        if not (self.needs_postags and tags) or (share := self.known_share(tags)) >= 0.5:
            return None
        if share:
            return f"The model knows only {share:.0%} of the POS tags in {source}."
        found = f"has others, such as {tags[0]!r}" if any(tags) else "has none"
        known = printable(", ".join(self.pipeline.vocabulary.postags[:3]))
        return f"The model needs POS tags such as {known}, and {source} {found}. {WITHOUT_POS}"

    def doubts(
        self, sentences: Sequence[Sentence], outputs: Iterable[Sequence[str]]
    ) -> dict[str, str]:
        """Say why the task thinks that some of these outputs may be wrong, once for each kind."""
        task, found = self.pipeline.task_class, dict[str, str]()
        for sentence, labels in zip(sentences, outputs, strict=True):
            found = {
                **task.doubts(sentence, labels, self.pipeline.vocabulary, self.card.reading),
                **found,
            }
        return found

    def known_share(self, tags: Sequence[str]) -> float:
        """Return the share of these POS tags that the model was trained with."""
        return sum(map(set(self.pipeline.vocabulary.postags).__contains__, tags)) / len(tags)

    def check_memory(self, words: int) -> None:
        check_decoding(self.card.config, self.pipeline.vocabulary, self.beam_size, words)

    def encode(self, sentences: Sequence[Sentence]) -> DeviceSplit:
        if self.needs_postags and sentences and not any(s.has_postags for s in sentences):
            raise InputError(f"The model needs POS tags, and got none. {WITHOUT_POS}")
        self._check_characters(sentences)
        sentences = self.pipeline.vocabulary.with_placeholder_pos(sentences)
        self.check_memory(max((len(sentence.words) for sentence in sentences), default=0))
        return DeviceSplit(self.pipeline.encode(sentences), CPU)

    def batch_of(self, sentence: Sentence) -> Batch:
        return self.encode([sentence]).batch(np.array([0]))

    def beams(self, sentences: Sequence[Sentence], n: int) -> list[list[Hypothesis]]:
        """Return the first n of each sentence's final beam, best first."""
        beams = [[Hypothesis([], 0.0, 1.0)] for _ in sentences]  # for empty sentences
        filled = [i for i, sentence in enumerate(sentences) if sentence.words]
        split, decoder = self.encode([sentences[i] for i in filled]), self._decoder("float32")
        batches = decoder.search(split, self.beam_size, self.scoring, n=self.beam_size)
        for i, outputs, scores in decoder.outputs(split, batches):
            beam = zip(outputs, scores.tolist(), scores.double().softmax(0).tolist(), strict=False)
            found = (Hypothesis(x.labels, score, weight, x.heads) for x, score, weight in beam)
            beams[filled[i]] = _distinct(found)[:n]
        return beams

    def evaluate(self, sentences: Sequence[Sentence]) -> Evaluation:
        """Evaluate in the run's own precision, which reproduces the accuracy that it stored."""
        decoder = self._decoder(self.card.precision_used)
        with decoder.backend.arithmetic():
            split = self.encode(sentences)
            if encoder := self.pipeline.encoder:
                split = DeviceSplit(encoder.with_encodings(split.encoded), CPU)
            return decoder.evaluate(split, self.beam_size, self.scoring)

    def _check_characters(self, sentences: Sequence[Sentence]) -> None:
        """A model of Chinese characters would take a whole line of them for one unknown word."""
        known = self.pipeline.vocabulary.words
        if known and sum(len(word) == 1 and _is_wide(word) for word in known) > 0.9 * len(known):
            words = [word for sentence in sentences for word in sentence.words]
            runs = [word for word in words if sum(map(_is_wide, word)) > 1]
            if len(runs) > len(words) / 2:
                raise InputError(
                    f"The model reads one character at a time, but was given {quoted(runs[0])} as "
                    "a word. Split the text into characters, with spaces between them."
                )

    def _decoder(self, precision: Precision) -> Decoder:
        backend = replace(Backend.choose(self.card.config, CPU), precision=precision)
        return Decoder(backend.path(self.pipeline), backend)


def _is_wide(character: str) -> bool:
    return east_asian_width(character) in ("W", "F")


def _distinct(beam: Iterable[Hypothesis]) -> list[Hypothesis]:
    """A parser can reach one tree by different moves. Such hypotheses pool their weight."""
    merged: dict[object, Hypothesis] = {}
    for one in beam:
        output = *one.labels, *(one.heads or ())
        first = merged.get(output)
        merged[output] = replace(first, weight=first.weight + one.weight) if first else one
    return list(merged.values())
