"""What `predict`, `evaluate` and `explain` share: a model, and files read as its corpus was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

from raybeam.cli.options import Decoders
from raybeam.data.corpus import Sentence
from raybeam.data.formats import read_sentences
from raybeam.data.reading import Reading
from raybeam.data.sources import BUILT_IN, load_corpus
from raybeam.errors import InputError, suggest, warn
from raybeam.inference.predictor import WITHOUT_POS, Predictor
from raybeam.results.storage import Storage
from raybeam.search.decoding import Scoring
from raybeam.text import name_of, user_path


@dataclass(frozen=True)
class Use:
    predictor: Predictor
    reading: Reading

    @classmethod
    def of(
        cls,
        model: str,
        sweep: str | None,
        code: Sequence[str] | None,
        beam_size: int | None,
        decoder: Decoders | None,
        asked: Reading,
        n_best: int | None = None,
    ) -> Self:
        predictor = Predictor.load(model, sweep, code or ())
        if predictor.location != Storage.at(model).location():
            warn(f"Using the best run: {predictor.location}")
        if n_best and n_best > (beam_size or n_best):
            raise InputError(f"A beam of {beam_size} cannot hold the {n_best} best.")
        beam_size = beam_size or max(predictor.beam_size, n_best or 1)
        trained = predictor.card.reading
        reading = replace(trained, format=asked.format, columns=asked.columns or trained.columns)
        return cls(predictor.decoding(beam_size, cast(Scoring, decoder and decoder.value)), reading)

    def labelled(self, source: str, split: str | None) -> list[Sentence]:
        path = user_path(source)
        if source in BUILT_IN or path.is_dir():
            splits = load_corpus(source, self._reading_of(source)).splits
            if (split := split or "dev") not in splits:
                raise InputError(f"{source} has no {split} split. {suggest(split, splits)}")
            sentences = splits[split]
        elif split:
            raise InputError(f"--split chooses from a corpus, but {source} is a file.")
        else:
            sentences = read_sentences(path, self.reading)
        self.check_postags(sentences, name_of(path))
        return sentences

    def check_postags(self, sentences: Sequence[Sentence], source: str) -> None:
        """Another tag set, or another column, would cost accuracy in silence."""
        if not (self.predictor.needs_postags and sentences):
            return
        known = self.predictor.assembly.vocabulary.postags
        tags, tag_set = [tag for sentence in sentences for tag in sentence.postags], set(known)
        share = sum(tag in tag_set for tag in tags) / len(tags)
        if not share:
            found = f"has others, such as {tags[0]!r}" if any(tags) else "has none"
            needs = f"The model needs POS tags such as {', '.join(known[:3])}"
            raise InputError(f"{needs}, and {source} {found}. {WITHOUT_POS}")
        if share < 0.5:
            warn(f"The model knows only {share:.0%} of the POS tags in {source}.")

    def _reading_of(self, corpus: str) -> Reading:
        """The model's own corpus is split as it was in training."""
        trained = self.predictor.card
        if corpus not in BUILT_IN and user_path(corpus).resolve().name == trained.dataset:
            return replace(self.reading, format=self.reading.format or trained.reading.format)
        return replace(self.reading, hold_out=None)
