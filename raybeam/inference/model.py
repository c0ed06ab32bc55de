"""A trained model, as a user's program sees it."""

import os
import warnings
from collections.abc import Callable, Sequence

from raybeam.assets.plugins.objects import PluginObject
from raybeam.data.spans import Mention, mentions, require_span_labels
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

    def __fspath__(self) -> str:
        """So a model can be given wherever its folder can, as in `init=model`."""
        return self.location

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
        given = predictor.pipeline.task_class.read(sentences, postags, predictor.card.reading)
        beams = predictor.beams(given, n=predictor.beam_size)
        self._check_postags([tag for sentence in given for tag in sentence.postags])
        for doubt in predictor.doubts(given, [beam[0].labels for beam in beams]).values():
            warnings.warn(doubt, stacklevel=3)
        return beams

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
    given = [code] if isinstance(code, str | os.PathLike) or callable(code) else code
    files = [PluginObject.of(one) if callable(one) else str(one) for one in given]
    return Model(Predictor.load(os.fspath(location), sweep, files))
