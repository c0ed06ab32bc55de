"""A stored model at work on sentences. It decodes on the CPU."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import exp, inf
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch

from raybeam.assets import registry
from raybeam.assets.plugins.files import PluginFile
from raybeam.config.keys import Precision
from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.corpus import Sentence
from raybeam.data.encoding import UNSEEN_LABEL
from raybeam.data.overlap import Seen
from raybeam.data.trees import word_off_the_tree
from raybeam.errors import InputError, printable, warn
from raybeam.inference.code import given_code
from raybeam.inference.gold import WAYS_FOR_MANY, WAYS_FOR_ONE, Gold, follow_gold
from raybeam.models.pipeline import Pipeline
from raybeam.models.state import from_tensors
from raybeam.runtime.backend import Backend
from raybeam.runtime.limits import check_decoding
from raybeam.search.decoding import Scoring
from raybeam.store.models.card import CONFIG, Card
from raybeam.store.models.choice import find_model
from raybeam.store.models.files import read_model
from raybeam.tasks.base import Output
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
    seen: Seen | None
    pipeline: Pipeline
    beam_size: int
    scoring: Scoring
    threads: int | None = None  # by default, as many as torch has
    _idle: list[Decoder] = field(default_factory=list)  # shared by all that `decoding` makes

    def __getstate__(self) -> dict[str, Any]:
        """multiprocessing moves the tensors that it sends, and the core keeps their addresses."""
        return vars(self) | {"pipeline": deepcopy(self.pipeline), "_idle": []}

    @classmethod
    def load(
        cls, location: str, sweep: str | None = None, code: Iterable[str | PluginFile] = ()
    ) -> Self:
        """Load a model that decodes as in training. Only the plug-ins in `code` may be run."""
        storage = find_model(location, sweep)
        card, vocabulary, seen, weights, encoder = read_model(storage)
        try:
            with (
                registry.using([encoder] if encoder else []),
                given_code(storage, card.config, vocabulary, code),
            ):
                pipeline = Pipeline.of(card.config, vocabulary)
            pipeline.model.load_state_dict(from_tensors(weights))
        except RuntimeError:
            raise InputError(f"{storage.location(CONFIG)} does not fit the weights.") from None
        search = card.config.beam_size, card.config.scoring
        return cls(storage.location(), card, seen, pipeline, *search)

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
        doubts, found = self.pipeline.task_class.doubts, dict[str, str]()
        vocabulary, reading = self.pipeline.vocabulary, self.card.reading
        for sentence, labels in zip(sentences, outputs, strict=True):
            if own := doubts(sentence, labels, vocabulary, reading):
                found = {**own, **found}
        return found

    def known_share(self, tags: Sequence[str]) -> float:
        """Return the share of these POS tags that the model was trained with."""
        return sum(map(set(self.pipeline.vocabulary.postags).__contains__, tags)) / len(tags)

    def check_memory(self, words: int) -> None:
        check_decoding(self.card.config, self.pipeline.vocabulary, self.beam_size, words)

    def encode(self, sentences: Sequence[Sentence]) -> DeviceSplit:
        if self.needs_postags and sentences and not any(s.has_postags for s in sentences):
            raise InputError(f"The model needs POS tags, and got none. {WITHOUT_POS}")
        sentences = self.pipeline.vocabulary.with_placeholder_pos(sentences)
        self.check_memory(max((len(sentence.words) for sentence in sentences), default=0))
        return DeviceSplit(self.pipeline.encode(sentences), CPU)

    def batch_of(self, sentence: Sentence) -> Batch:
        return self.encode([sentence]).batch(np.array([0]))

    def best(self, sentences: Sequence[Sentence]) -> list[Output]:
        """Return each sentence's output, which is quicker than to return its beam."""
        return [outputs[0] for outputs, _ in self._decoded(sentences, n=1)]

    def beams(self, sentences: Sequence[Sentence], n: int) -> list[list[Hypothesis]]:
        """Return the first n of each sentence's final beam, best first."""
        has_own_moves = hasattr(self.card.config.component("task").load(), "prediction")
        beams = (_weighted(*found) for found in self._decoded(sentences, self.beam_size))
        return [(_distinct(beam) if has_own_moves else beam)[:n] for beam in beams]

    def evaluate(self, sentences: Sequence[Sentence]) -> Evaluation:
        with self._as_trained(sentences) as (decoder, split):
            return decoder.evaluate(split, self.beam_size, self.scoring)

    def final_beams(self, sentences: Sequence[Sentence]) -> list[list[Output]]:
        """Return the beams whose first outputs `evaluate` measures."""
        with self._as_trained(sentences) as (decoder, split):
            batches = decoder.search(split, self.beam_size, self.scoring, n=self.beam_size)
            beams = {i: outputs for i, outputs, _ in decoder.outputs(split, batches)}
        return [beams[i] for i in range(len(beams))]

    def follow_gold(self, sentences: Sequence[Sentence], rows: Iterable[int]) -> dict[int, Gold]:
        """Follow the oracle in these rows, except where it would meet a label that is unknown."""
        rows = [i for i in sorted(rows) if self._knows_labels(sentences[i])]
        if not rows:
            return {}
        with self._as_trained([sentences[i] for i in rows]) as (decoder, split):
            if encoder := self.pipeline.encoder:
                split = DeviceSplit(encoder.for_decoding_often(split.encoded), CPU)
            found = follow_gold(decoder, split, self.beam_size, self.scoring, WAYS_FOR_MANY)
            return {rows[i]: gold for i, gold in found}

    def score(self, sentence: Sentence) -> float:
        """Return the best score of the moves that give the sentence's labels, and its heads."""
        if not sentence.words:
            return -inf if sentence.labels else 0.0
        if not self._knows_labels(sentence) or word_off_the_tree(sentence.heads):
            return -inf
        with self._decoder("float32") as decoder:
            split = self.encode([sentence])
            ((_, gold),) = follow_gold(decoder, split, self.beam_size, self.scoring, WAYS_FOR_ONE)
        if (gold.output.heads is None) == bool(sentence.heads):
            raise InputError("Give heads to a parser, and to no other model.")
        is_given = gold.output == (list(sentence.labels), list(sentence.heads) or None)
        return gold.score if is_given else -inf

    def _knows_labels(self, sentence: Sentence) -> bool:
        return UNSEEN_LABEL not in self.pipeline.vocabulary.label_ids(sentence.labels)

    def _decoded(
        self, sentences: Sequence[Sentence], n: int
    ) -> list[tuple[list[Output], list[float]]]:
        """Return each sentence's n best outputs, and their scores."""
        found: list[Any] = [None if s.words else ([Output([])], [0.0]) for s in sentences]
        filled = [i for i, sentence in enumerate(sentences) if sentence.words]
        split = self.encode([sentences[i] for i in filled])
        with self._decoder("float32") as decoder:
            batches = decoder.search(split, self.beam_size, self.scoring, n)
            for i, outputs, scores in decoder.outputs(split, batches):
                found[filled[i]] = outputs, scores
        return found

    @contextmanager
    def _as_trained(self, sentences: Sequence[Sentence]) -> Iterator[tuple[Decoder, DeviceSplit]]:
        """Decode in the run's own precision, which reproduces the accuracy that it stored."""
        with self._decoder(self.card.precision_used) as decoder, decoder.backend.arithmetic():
            split = self.encode(sentences)
            if encoder := self.pipeline.encoder:
                split = DeviceSplit(encoder.with_encodings(split.encoded), CPU)
            yield decoder, split

    @contextmanager
    def _decoder(self, precision: Precision) -> Iterator[Decoder]:
        """Lend the last decoder again, if it fits. Threads that call at once each get their own."""
        threads, decoder = self.threads or torch.get_num_threads(), None
        with suppress(IndexError):
            decoder = self._idle.pop()
        wanted = precision, threads
        if not decoder or (decoder.backend.precision, decoder.backend.threads) != wanted:
            backend = Backend.choose(self.card.config, CPU, threads=threads)
            if backend.notice:
                warn(backend.notice)
            backend = replace(backend, precision=precision)
            decoder = Decoder(backend.path(self.pipeline), backend)
        yield decoder
        self._idle.append(decoder)


def _weighted(outputs: list[Output], scores: list[float]) -> list[Hypothesis]:
    odds = [exp(score - scores[0]) for score in scores]
    total, beam = sum(odds), zip(outputs, scores, odds, strict=False)
    return [Hypothesis(x.labels, score, odd / total, x.heads) for x, score, odd in beam]


def _distinct(beam: Iterable[Hypothesis]) -> list[Hypothesis]:
    """A parser can reach one tree by different moves. Such hypotheses pool their weight."""
    merged: dict[object, Hypothesis] = {}
    for one in beam:
        output = *one.labels, *(one.heads or ())
        first = merged.get(output)
        merged[output] = replace(first, weight=first.weight + one.weight) if first else one
    return list(merged.values())
