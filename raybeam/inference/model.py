"""A trained model, as a user's program sees it."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from raybeam.assets.plugins.files import PluginFile
from raybeam.assets.plugins.objects import PluginObject
from raybeam.data.corpus import Sentence
from raybeam.data.pairs import pair_of
from raybeam.data.prose import SPACED, Splitter
from raybeam.data.reading import Units
from raybeam.data.spans import Mention, mentions, require_span_labels
from raybeam.errors import InputError
from raybeam.inference.predictor import Hypothesis, Predictor
from raybeam.inference.stream import Stream
from raybeam.tasks.base import are_strings

Code = str | os.PathLike[str] | Callable[..., object]


class Model:
    """Made by `load_model`. The beam size is by default the one that it was trained with."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def location(self) -> str:
        """The model's folder."""
        return self._predictor.location

    def __fspath__(self) -> str:
        """So a model can be given wherever its folder can, as in `init=model`."""
        return self.location

    @property
    def needs_postags(self) -> bool:
        return self._predictor.needs_postags

    def split(self, text: str) -> list[str]:
        """Return the words of running text, divided as the training corpus has them."""
        if self._predictor.card.reading.units or not isinstance(text, str):
            raise InputError("split takes a string, and is for models that label words.")
        is_split = self._splitter.is_split([text], if_unclear=False)
        return SPACED.findall(text) if is_split else self._splitter.split(text)

    def tag(
        self,
        words: Sequence[str],
        postags: Sequence[str] | None = None,
        *,
        beam_size: int | None = None,
    ) -> list[str]:
        """Return a label for each word of one sentence, or the target's symbols for a source."""
        given = self._read([words], None if postags is None else [postags])
        (output,) = self._predictor.decoding(beam_size).best(given)
        self._doubt(given, [output.labels])
        return output.labels

    def spans(
        self,
        words: Sequence[str],
        postags: Sequence[str] | None = None,
        *,
        beam_size: int | None = None,
    ) -> list[Mention]:
        """Return the spans of one sentence, which is running text or a list of words."""
        require_span_labels(self._predictor.pipeline.vocabulary.labels)
        split = self.split(words) if isinstance(words, str) else words
        given = self._read([split], None if postags is None else [postags])
        (output,) = self._predictor.decoding(beam_size).best(given)
        self._doubt(given, [output.labels])
        return mentions(split, output.labels, words if isinstance(words, str) else " ".join(words))

    def beams(
        self,
        sentences: Sequence[Sequence[str]],
        postags: Sequence[Sequence[str]] | None = None,
        *,
        beam_size: int | None = None,
    ) -> list[list[Hypothesis]]:
        """Return each sentence's final beam, best first. Batching many sentences is faster."""
        predictor, given = self._predictor.decoding(beam_size), self._read(sentences, postags)
        beams = predictor.beams(given, n=predictor.beam_size)
        self._doubt(given, (beam[0].labels for beam in beams))
        return beams

    def score(
        self,
        words: Sequence[str],
        labels: Sequence[str],
        postags: Sequence[str] | None = None,
        *,
        heads: Sequence[int] | None = None,
        beam_size: int | None = None,
    ) -> float:
        """Return what `beams` would score this output, or -inf if the model cannot produce it."""
        predictor = self._predictor.decoding(beam_size)
        (sentence,) = self._read([words], None if postags is None else [postags])
        if isinstance(labels, str) and (units := predictor.card.reading.units):
            labels = pair_of("", labels, Units.parse(units)).labels
        if not are_strings(labels):
            raise InputError('Give the labels as a list, such as ["NOUN", "VERB"].')
        n = len(sentence.words)
        if predictor.pipeline.task_class.labels_each_word and len(labels) != n:
            raise InputError("Give one label for each word.")
        if heads is not None and not (len(heads) == n and set(heads) <= set(range(n + 1))):
            raise InputError("Give one head for each word, counting from 1, and 0 for the root.")
        tree = () if heads is None else tuple(map(int, heads))
        return predictor.score(sentence._replace(labels=tuple(labels), heads=tree))

    def stream(self, *, beam_size: int | None = None) -> Stream:
        """Return a Stream, which tags words as they arrive."""
        return Stream(self._predictor.decoding(beam_size), self._check_postags)

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter.of(self._predictor.pipeline.vocabulary)

    def _read(
        self, sentences: Sequence[Sequence[str]], postags: Sequence[Sequence[str]] | None
    ) -> Sequence[Sentence]:
        task, reading = self._predictor.pipeline.task_class, self._predictor.card.reading
        return task.read(sentences, postags, reading)

    def _doubt(self, given: Sequence[Sentence], outputs: Iterable[Sequence[str]]) -> None:
        if self.needs_postags:
            self._check_postags([tag for sentence in given for tag in sentence.postags])
        for doubt in self._predictor.doubts(given, outputs).values():
            warnings.warn(doubt, stacklevel=3)

    def _check_postags(self, tags: Sequence[str]) -> None:
        """Only warn, since a short sentence may well have none but rare tags."""
        if doubt := self._predictor.doubt_postags(tags, "the input"):
            warnings.warn(doubt, stacklevel=4)  # at the line that called the public method


def load_model(
    location: str | os.PathLike[str],
    *,
    sweep: str | None = None,
    code: Code | Sequence[Code] = (),
) -> Model:
    """Load a model's folder; or the best run on dev of a results folder, or of its `sweep`.

    If the model or its task is a plug-in, pass its file, or the object itself, as `code`. No other
    code is run.
    """
    return Model(Predictor.load(os.fspath(location), sweep, plugins_of(code)))


def plugins_of(code: Code | Sequence[Code]) -> list[str | PluginFile]:
    given = [code] if isinstance(code, str | os.PathLike) or callable(code) else code
    return [PluginObject.of(one) if callable(one) else str(one) for one in given]
