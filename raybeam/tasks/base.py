"""What a task says about itself beyond the search: its data, its metrics and its output."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from raybeam.data.corpus import NO_POS, Sentence
from raybeam.data.encoding import UNSEEN_LABEL, Ints, Ragged, Vocabulary
from raybeam.data.reading import Reading
from raybeam.data.trees import projective
from raybeam.errors import InputError

Sentences = Sequence[Sentence]
Answer = TypeVar("Answer")


class Prediction(NamedTuple):
    """What a task makes of the moves of each sentence's n best outputs."""

    labels: Tensor  # [batch, n, words]; a task may give its outputs another width
    heads: Tensor | None = None  # [batch, n, words]; counting from 1, and 0 for the root


class Output(NamedTuple):
    """One sentence's prediction, as text."""

    labels: list[str]
    heads: list[int] | None = None


@dataclass(frozen=True)
class Measures:
    """How good a split's outputs are. Each metric and each count gets its columns in the tables."""

    counts: dict[str, Ints]  # [sentences] each; at least `correct` and `tokens`
    others: dict[str, float] = field(default_factory=dict)  # the metrics beside accuracy
    accuracy_name: str = "accuracy"
    unit: str = "words"  # what `tokens` counts
    tie_break: str | None = None  # a metric whose lower value decides between equal scores
    details: dict[str, Any] = field(default_factory=dict)  # shares or tables, for `evaluate` alone

    @property
    def metrics(self) -> dict[str, float]:
        accuracy = int(self.counts["correct"].sum()) / int(self.counts["tokens"].sum())
        return {"accuracy": accuracy, **self.others}


class TaskBase:
    """A search `Task`, built as `Task(batch, labels, **notes, **options)`.

    These defaults are for moves that give each word its label. Override what does not fit. With
    other moves, a task also needs `prediction(moves)`, as `Parsing` has.
    """

    labels_each_word: ClassVar[bool] = True  # or else outputs have lengths of their own
    can_stream: ClassVar[bool] = False  # whether every label is legal, whatever words follow
    has_fast_path: ClassVar[bool] = False  # whether the compiled core knows its moves and costs

    def __init_subclass__(cls, fast_path: bool = False) -> None:
        """A fast path is never inherited, since it would ignore what a subclass overrides."""
        cls.has_fast_path = fast_path

    @staticmethod
    def rules(labels: Sequence[str]) -> tuple[str, Tensor | None]:
        """With a fast path, return the core's name for the task, and its table: [rows, labels]."""
        return "tagging", None

    @staticmethod
    def learn(train: Sentences) -> dict[str, Any]:
        """Return notes on the corpus, as JSON. The model keeps them, and `__init__` gets them."""
        return {}

    @staticmethod
    def encode(sentences: Sentences, vocabulary: Vocabulary) -> dict[str, Ragged]:
        """Return the gold answers, by their field of `Batch`. Text to be tagged has no labels."""
        labels = (
            vocabulary.label_ids(s.labels) or [UNSEEN_LABEL] * len(s.words) for s in sentences
        )
        if any(sentence.heads for sentence in sentences):
            heads = Ragged.of(projective(sentence.heads) for sentence in sentences)
            return {"labels": Ragged.of(labels), "heads": heads}
        return {"labels": Ragged.of(labels)}

    @staticmethod
    def move_names(labels: Sequence[str]) -> list[str]:
        return list(labels)

    @staticmethod
    def most_steps(words: int, vocabulary: Vocabulary) -> int:
        return words

    @staticmethod
    def output_length(labels: list[int], words: int) -> int:
        """Return how much of one row of a `Prediction` is not padding."""
        return words

    @staticmethod
    def measure(gold: Sentences, outputs: Sequence[Output], vocabulary: Vocabulary) -> Measures:
        return Measures(matches((s.labels for s in gold), (output.labels for output in outputs)))

    @staticmethod
    def look_up(train: Sentences, sentences: Sentences) -> list[Output]:
        """Return the outputs of a table of the training words, which any model should beat."""
        label = lookup_table(pair for s in train for pair in zip(s.words, s.labels, strict=True))
        return [Output(list(map(label, sentence.words))) for sentence in sentences]

    @staticmethod
    def confusions(gold: Sentences, outputs: Sequence[Output]) -> Iterator[tuple[str, str]]:
        """Yield what is gold and what was predicted, wherever the two differ."""
        for sentence, output in zip(gold, outputs, strict=True):
            pairs = zip(sentence.labels, output.labels, strict=True)
            yield from (pair for pair in pairs if pair[0] != pair[1])

    @staticmethod
    def read(given: Sequence[Any], postags: Sequence[Any] | None, reading: Reading) -> Sentences:
        """Make sentences of what a program gives to a model."""
        given = list(given)
        if not all(map(are_strings, [*given, *(() if postags is None else postags)])):
            raise InputError('Give a sentence as a list of words, such as ["Dogs", "bark"].')
        if postags is not None and list(map(len, postags)) != list(map(len, given)):
            raise InputError("Give one POS tag for each word.")
        tags = [[NO_POS] * len(words) for words in given] if postags is None else postags
        return [Sentence(tuple(w), tuple(p), ()) for w, p in zip(given, tags, strict=True)]

    @staticmethod
    def doubts(
        sentence: Sentence, labels: Sequence[str], vocabulary: Vocabulary, reading: Reading
    ) -> Mapping[str, str]:
        """Say why this output may be wrong. The user is told the first doubt of each kind."""
        return {}

    @staticmethod
    def written(output: Output, reading: Reading) -> list[str]:
        """Return what `raybeam predict` writes for each word. A tree has HEAD and DEPREL."""
        arcs = zip(output.heads or "_" * len(output.labels), output.labels, strict=True)
        return [f"{h}\t{label}" for h, label in arcs] if reading.label == "tree" else output.labels

    @staticmethod
    def headings(
        sentence: Sentence, steps: int, reading: Reading
    ) -> tuple[str, list[tuple[str, str]]]:
        """Return the caption of `raybeam explain`, and each step's heading and gold move."""
        if steps == len(sentence.words):
            return "", list(zip(sentence.words, sentence.labels, strict=True))
        return " ".join(sentence.words), [(f"step {n + 1}", "") for n in range(steps)]


def are_strings(given: Any) -> bool:
    is_list = isinstance(given, Collection) and not isinstance(given, str)
    return is_list and all(map(isinstance, given, repeat(str)))


def matches(gold: Iterable[Iterable[Any]], found: Iterable[Iterable[Any]]) -> dict[str, Ints]:
    """Count each sentence's answers, and those that were found."""
    rows = [list(map(operator.eq, *pair)) for pair in zip(gold, found, strict=True)]
    return {"correct": np.array(list(map(sum, rows))), "tokens": np.array(list(map(len, rows)))}


def lookup_table(pairs: Iterable[tuple[Hashable, Answer]]) -> Callable[[Hashable], Answer]:
    """Give each key its commonest answer, and a new key that of the rarest keys."""
    seen: dict[Hashable, Counter[Answer]] = defaultdict(Counter)
    for key, answer in pairs:
        seen[key][answer] += 1
    fewest = min(answers.total() for answers in seen.values())
    rare = Counter(a for answers in seen.values() if answers.total() == fewest for a in answers)
    table = {key: answers.most_common(1)[0][0] for key, answers in seen.items()}
    ((otherwise, _),) = rare.most_common(1)
    return lambda key: table.get(key, otherwise)
