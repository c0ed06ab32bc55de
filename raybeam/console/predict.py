"""`raybeam predict`: a file with the model's labels, its n best outputs or its spans."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain

from raybeam.data.corpus import Sentence
from raybeam.data.formats import read_passages
from raybeam.data.formats.passages import DOCUMENT_START, Passage, split_at_spaces, unbroken
from raybeam.data.prose import Splitter
from raybeam.data.spans import mentions, require_span_labels
from raybeam.errors import InputError, printable_lines, warn
from raybeam.inference.loaded_model import LoadedModel
from raybeam.inference.predictor import Hypothesis
from raybeam.inference.stream import POSTAGS_CHECKED, Stream
from raybeam.tasks.base import Output
from raybeam.text import Line, name_of, read_lines, user_path

WORDS_AT_ONCE = 20_000


def predict(loaded: LoadedModel, file: str, n_best: int | None, weights: bool, spans: bool) -> None:
    path, predictor = user_path(file), loaded.for_n_best(n_best or 1)
    task, vocabulary = predictor.pipeline.task_class, predictor.pipeline.vocabulary
    if spans:
        require_span_labels(vocabulary.labels)
    if weights and not task.labels_each_word:
        raise InputError("--weights needs a label for each word. For whole outputs, use --n-best.")
    tags, splitter = {*vocabulary.postags, *vocabulary.labels}, Splitter.of(vocabulary)
    batches = _batches(read_passages(path, loaded.reading, False, tags, splitter))
    doubted: set[str] = set()

    def doubt(sentences: Sequence[Sentence], outputs: Iterable[Output | Hypothesis]) -> None:
        doubts = predictor.doubts(sentences, (output.labels for output in outputs))
        for kind in sorted(doubts.keys() - doubted):
            warn(doubts[kind])
        doubted.update(doubts)

    def lines_of(passages: list[Passage], sentences: list[Sentence]) -> Iterable[str]:
        filled = (passage for passage in passages if passage.sentence)
        if n_best or weights:
            beams = predictor.beams(sentences, n_best or predictor.beam_size)
            doubt(sentences, (beam[0] for beam in beams))
            return map(_as_json if n_best else _as_multitags, filled, beams)
        doubt(sentences, outputs := predictor.best(sentences))
        if spans:
            return map(_as_spans, filled, outputs)
        written = (task.written(output, loaded.reading) for output in outputs)
        return (p.rewrite(next(written) if p.sentence else []) for p in passages)

    for number, passages in enumerate(batches):
        sentences = [passage.sentence for passage in passages if passage.sentence]
        if number == 0:
            loaded.check_postags([tag for s in sentences for tag in s.postags], name_of(path))
        _print(lines_of(passages, sentences))


def predict_stream(loaded: LoadedModel, file: str) -> None:
    """Tag lines as they arrive. Each has a word and perhaps a POS tag; a blank ends a sentence.

    Labels are printed in order, so a label that is final still waits for the earlier ones.
    """
    if loaded.reading.format or loaded.reading.asked_columns:
        raise InputError("--stream reads a word a line, so leave out --format and --columns.")
    path, stream = user_path(file), Stream(loaded.predictor)
    vocabulary = loaded.predictor.pipeline.vocabulary
    waiting: dict[int, str] = {}  # the lines without an answer, by position
    labels: dict[int, str] = {}
    position = 0
    postags: list[str] = []  # the first few, to be checked
    for line in chain(read_lines(path), [Line(0, "")]):
        text = line.text.rstrip(" \t")
        if is_break := not text or bool(DOCUMENT_START.match(text)):
            labels |= stream.finish()
        else:
            waiting[position] = text
            has_placeholder = split_at_spaces(text)[1:2] == vocabulary.postags
            by_spaces = (loaded.predictor.needs_postags or has_placeholder) and "\t" not in text
            fields = split_at_spaces(text) if by_spaces else text.split("\t")
            word, *pos = (field.strip(" ") for field in fields[:2])
            if len(postags) < POSTAGS_CHECKED and len(postags := postags + pos) == POSTAGS_CHECKED:
                loaded.check_postags(postags, name_of(path))
            try:
                labels |= stream.push(word, *pos)
            except InputError as error:
                raise InputError(f"{name_of(path)}:{line.number}: {error}") from None
        position = 0 if is_break else position + 1
        while (first := next(iter(waiting), None)) in labels:
            _print([f"{waiting.pop(first)}\t{unbroken(labels.pop(first))}"])
        if is_break and line.number:
            _print([text])
    if len(postags) < POSTAGS_CHECKED:
        loaded.check_postags(postags, name_of(path))


def _batches(passages: Iterable[Passage]) -> Iterator[list[Passage]]:
    batch, words = [], 0
    for passage in passages:
        batch.append(passage)
        words += len(passage.sentence.words) if passage.sentence else 1
        if words >= WORDS_AT_ONCE:
            yield batch
            batch, words = [], 0
    yield batch


def _as_json(passage: Passage, beam: Sequence[Hypothesis]) -> str:
    assert passage.sentence
    row = {
        "words": passage.sentence.words,
        "n_best": [{k: v for k, v in asdict(one).items() if v is not None} for one in beam],
        "input": "\n".join(line.text for line in passage.lines),
    }
    return json.dumps(row, ensure_ascii=False)


def _as_spans(passage: Passage, output: Output) -> str:
    assert passage.sentence
    words = passage.sentence.words
    text = passage.text or " ".join(words)
    found = [mention._asdict() for mention in mentions(words, output.labels, text)]
    return json.dumps({"words": words, "spans": found, "text": text}, ensure_ascii=False)


def _as_multitags(passage: Passage, beam: Sequence[Hypothesis]) -> str:
    """Format as C&C's multi-tagger does: word, POS, count, then each label and its weight."""
    assert passage.sentence
    lines = []
    for i, (word, pos) in enumerate(zip(*passage.sentence[:2], strict=True)):
        weights = Counter[str]()
        for hypothesis in beam:
            weights[hypothesis.labels[i]] += hypothesis.weight  # type: ignore[assignment]
        ranked = [f"{unbroken(label)}\t{weight:.6g}" for label, weight in weights.most_common()]
        cells = unbroken(word), unbroken(pos or "_"), str(len(ranked)), *ranked
        lines.append("\t".join(cells) + "\n")
    return "".join(lines)


def _print(lines: Iterable[str]) -> None:
    """Print UTF-8 in any locale. Lone surrogates, which JSON input can hold, are escaped.

    A pipe or a file gets the user's text exactly, and a terminal nothing that it would act on.
    """
    text = "".join(f"{line}\n" for line in lines)
    if sys.stdout.isatty():
        text = printable_lines(text)
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()
