"""The model behind `predict`, `evaluate` and `explain`, and how to read files for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from raybeam.assets.plugins.files import PluginFile
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.formats import read_sentences
from raybeam.data.overlap import CHANCE_OVERLAP, LARGE_OVERLAP
from raybeam.data.reading import DataRequest, Reading
from raybeam.data.sources import BUILT_IN, has_dev_split, load_corpus
from raybeam.errors import InputError, suggest, warn
from raybeam.inference.predictor import CPU, Predictor
from raybeam.runtime.backend import Backend
from raybeam.runtime.host import usable_cores
from raybeam.search.decoding import Scoring
from raybeam.store.storage import Storage
from raybeam.text import name_of, user_path

UPOS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"


@dataclass(frozen=True)
class LoadedModel:
    predictor: Predictor
    reading: Reading  # as for the model's own corpus, unless the user says otherwise
    beam_size: int | None  # these two are as the user gave them
    decoder: Scoring | None

    @classmethod
    def of(
        cls,
        model: str,
        sweep: str | None,
        code: Sequence[str | PluginFile] | None,
        beam_size: int | None,
        decoder: Scoring | None,
        asked: Reading,
    ) -> Self:
        predictor = Predictor.load(model, sweep, code or ())
        if predictor.location != Storage.at(model).location():
            warn(f"Using the best run: {predictor.location}")
        reading = predictor.card.reading.updated(asked)
        is_upos = set(predictor.pipeline.vocabulary.labels) <= set(UPOS.split())
        if is_upos and not (reading.label or reading.units or predictor.needs_postags):
            reading = replace(reading, label="upos")  # where CoNLL-U keeps such labels
        return cls(predictor.decoding(beam_size, decoder), reading, beam_size, decoder)

    @contextmanager
    def on_threads(self, threads: int | None) -> Iterator[Self]:
        """Let a command decode on so many cores, or else on all that it may use."""
        threads = threads or usable_cores()
        with Backend.choose(self.predictor.card.config, CPU, threads=threads).arithmetic():
            yield replace(self, predictor=replace(self.predictor, threads=threads))

    def for_n_best(self, n: int) -> Predictor:
        """Widen the beam if it must be, unless its size was given."""
        if self.beam_size and n > self.beam_size:
            raise InputError(f"A beam of {self.beam_size} cannot hold the {n} best.")
        return self.predictor.decoding(max(self.predictor.beam_size, n), self.decoder)

    def labelled(self, source: str, split: str | None) -> list[Sentence]:
        path = user_path(source)
        if split or source in BUILT_IN or path.is_dir():
            splits = self._corpus(source, split := split or "dev").splits
            if split not in splits:
                raise InputError(f"{source} has no {split} split. {suggest(split, splits)}")
            sentences = splits[split]
        else:
            sentences = read_sentences(path, self.reading)
        self.check_postags([tag for s in sentences for tag in s.postags], name_of(path))
        self._check_labels({label for s in sentences for label in s.labels}, name_of(path))
        return sentences

    def state_overlap(self, sentences: Sequence[Sentence]) -> None:
        if (seen := self.predictor.seen) and (share := seen.leak(sentences)) >= LARGE_OVERLAP:
            warn(f"Run {self.predictor.card.run_id} was trained on {share:.0%} of this text.")

    def check_postags(self, tags: Sequence[str], source: str) -> None:
        """Refuse POS tags of which the model knows none, and warn if it knows few."""
        if doubt := self.predictor.doubt_postags(tags, source):
            if not self.predictor.known_share(tags):
                raise InputError(doubt)
            warn(doubt)

    def _check_labels(self, labels: set[str], source: str) -> None:
        """Refuse another label set, such as class numbers where the model learned their names."""
        if labels and labels.isdisjoint(known := self.predictor.pipeline.vocabulary.labels):
            raise InputError(
                f"The model knows none of the labels in {source}, such as {min(labels)!r}; it has "
                f"{known[0]!r}. Choose its labels with --columns. For CoNLL-U, repeat its train "
                "command on these files with --label, which reuses the run."
            )

    def _corpus(self, source: str, split: str) -> Corpus:
        """Load a corpus. If it has no dev split, hold one out in the same way as training did."""
        card, reading = self.predictor.card, self.reading
        if source not in BUILT_IN and user_path(source).resolve().name == card.dataset:
            reading = replace(reading, format=reading.format or card.reading.format)
        if has_dev_split(DataRequest(source)):
            reading = replace(reading, hold_out=None)
        corpus, seen = load_corpus(source, reading), self.predictor.seen
        corpus = seen.dividing(corpus) if seen else corpus
        is_own = corpus.fingerprint() == card.data_fingerprint
        if (share := corpus.reading.hold_out) and split != "test" and (seen or not is_own):
            if not seen or seen.leak(corpus.splits["dev"], corpus.splits["train"]) > CHANCE_OVERLAP:
                raise InputError(
                    f"{source} has no dev split, and the sentences that would be held out may have "
                    "been trained on. Name a file instead."
                )
            if not is_own:
                warn(f"{source} has no dev split, so {100 * share:g}% of train is held out.")
        if corpus.name == card.dataset and not is_own:
            warn(f"Those of {source} are not the splits that the run used.")
        return corpus
