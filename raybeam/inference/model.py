"""A trained model, as a user's program sees it."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence

from raybeam.assets.plugins.objects import PluginObject
from raybeam.data.corpus import NO_POS, Sentence
from raybeam.data.pairs import joined, pair_of
from raybeam.data.reading import Units
from raybeam.data.spans import Mention, mentions, require_span_labels
from raybeam.errors import InputError, quoted
from raybeam.inference.predictor import Hypothesis, Predictor
from raybeam.inference.stream import Stream

Code = str | os.PathLike[str] | Callable[..., object]


class Model:
    """Made by `load_model`. The beam size is by default the one that it was trained with."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def location(self) -> str:
        """The model's folder."""
        return self._predictor.location

    @property
    def needs_postags(self) -> bool:
        return self._predictor.needs_postags

    def tag(
        self,
        words: Sequence[str],
        postags: Sequence[str] | None = None,
        *,
        beam_size: int | None = None,
    ) -> list[str]:
        """Return a label for each word of one sentence, or the target's symbols for a source."""
        (beam,) = self._beams([words], None if postags is None else [postags], beam_size)
        return beam[0].labels

    def spans(
        self,
        words: Sequence[str],
        postags: Sequence[str] | None = None,
        *,
        beam_size: int | None = None,
    ) -> list[Mention]:
        """Return the spans of one sentence, each with `start`, `end`, `type` and `text`."""
        require_span_labels(self._predictor.pipeline.vocabulary.labels)
        (beam,) = self._beams([words], None if postags is None else [postags], beam_size)
        return mentions(words, beam[0].labels)

    def beams(
        self,
        sentences: Sequence[Sequence[str]],
        postags: Sequence[Sequence[str]] | None = None,
        *,
        beam_size: int | None = None,
    ) -> list[list[Hypothesis]]:
        """Return each sentence's final beam, best first. Batching many sentences is faster."""
        return self._beams(sentences, postags, beam_size)

    def stream(self, *, beam_size: int | None = None) -> Stream:
        """Return a Stream, which tags words as they arrive."""
        return Stream(self._predictor.decoding(beam_size), self._check_postags)

    def _beams(
        self,
        sentences: Sequence[Sequence[str]],
        postags: Sequence[Sequence[str]] | None,
        beam_size: int | None,
    ) -> list[list[Hypothesis]]:
        predictor = self._predictor.decoding(beam_size)
        if units := predictor.units:
            given = _sources(sentences, postags, units)
        else:
            given = _sentences(list(sentences), postags)
        beams = predictor.beams(given, n=predictor.beam_size)
        self._check_postags([tag for sentence in given for tag in sentence.postags])
        for doubt in predictor.doubt_outputs(given, [len(b[0].labels) for b in beams]).values():
            warnings.warn(doubt, stacklevel=3)
        return beams

    def _check_postags(self, tags: Sequence[str]) -> None:
        """Only warn, since a short sentence may well have none but rare tags."""
        if doubt := self._predictor.doubt_postags(tags, "the input"):
            warnings.warn(doubt, stacklevel=4)  # at the line that called the public method


def _sentences(
    sentences: Sequence[Sequence[str]], postags: Sequence[Sequence[str]] | None
) -> list[Sentence]:
    if postags is not None and list(map(len, postags)) != list(map(len, sentences)):
        raise InputError("Give one POS tag for each word.")
    tags = [[NO_POS] * len(words) for words in sentences] if postags is None else postags
    if not all(map(_is_list_of_words, (*sentences, *tags))):
        raise InputError('Give a sentence as a list of words, such as ["Dogs", "bark"].')
    return [Sentence(tuple(w), tuple(p), ()) for w, p in zip(sentences, tags, strict=True)]


def _sources(sources: Sequence[Sequence[str]], postags: object, units: Units) -> list[Sentence]:
    """A source is a string, or a list of its symbols. Either is split as in training."""
    if postags is not None or isinstance(sources, str):
        raise InputError('Give sources alone, as in tag("cat") or beams(["cat", "dog"]).')
    pairs = []
    for source in sources:
        if not (isinstance(source, Iterable) and all(isinstance(x, str) for x in source)):
            raise InputError(f"A source is a string, not {quoted(source)}.")
        text = source if isinstance(source, str) else joined(source, units.source)
        pairs.append(pair_of(text, "", units))
    return pairs


def _is_list_of_words(sequence: Sequence[str]) -> bool:
    return not isinstance(sequence, str) and all(isinstance(word, str) for word in sequence)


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
    given = [code] if isinstance(code, str | os.PathLike) or callable(code) else code
    files = [PluginObject.of(one) if callable(one) else str(one) for one in given]
    return Model(Predictor.load(os.fspath(location), sweep, files))
