"""What a task says about itself beyond the search: its moves, its output and its metrics."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from raybeam.config.keys import Config
from raybeam.data.encoding import EncodedSplit, Ints
from raybeam.data.spans import count_spans, span_f1, spans_of
from raybeam.errors import InputError
from raybeam.search.decoding import Scoring


class Prediction(NamedTuple):
    """A word counts as correct if its label is, and its head where there are heads."""

    labels: Tensor  # [batch, n, words]; or for pairs [batch, n, steps], with -1 past the end
    heads: Tensor | None = None  # [batch, n, words]; counting from 1, and 0 for the root


class TaskBase:
    """A search `Task`, built as `Task(batch, labels, **options)`. Override what does not fit.

    If its moves are not each word's label, it also needs `prediction(moves)`, as `Parsing` has.
    """

    labels_each_word: ClassVar[bool] = True  # or else outputs have lengths of their own
    steps_per_word: ClassVar[int] = 1  # for estimates of memory
    can_stream: ClassVar[bool] = False  # whether every label is legal, whatever words follow
    has_fast_path: ClassVar[bool] = False  # whether the compiled core knows its moves and costs

    def __init_subclass__(cls, fast_path: bool = False) -> None:
        """A fast path is never inherited, since it would ignore what a subclass overrides."""
        cls.has_fast_path = fast_path

    @staticmethod
    def move_names(labels: Sequence[str]) -> list[str]:
        return list(labels)

    @staticmethod
    def output_lengths(labels: Ints, words: Ints) -> Ints:
        """Count each output's labels, [batch, n], given each sentence's number of words."""
        return np.broadcast_to(words[:, None], labels.shape[:2])

    @staticmethod
    def metrics(
        labels: Ints,  # the outputs, one after another
        heads: Ints | None,
        lengths: Ints,  # [sentences]; the outputs'
        gold: EncodedSplit,
        label_names: Sequence[str],
    ) -> tuple[dict[str, Ints], dict[str, float]]:
        """Score a split's predictions. Return its `COUNTS` and its `METRICS`.

        With heads, accuracy is LAS. A gold label that training never saw counts as an error.
        """
        right, starts, metrics = labels == gold.ids[2], lengths.cumsum() - lengths, {}
        if heads is not None:
            if gold.heads is None:
                raise InputError("The task predicts heads, so read the corpus with --label tree.")
            right &= heads == gold.heads
            metrics["uas"] = float((heads == gold.heads).mean())
        metrics["accuracy"] = float(right.mean())
        counts = {
            "correct": np.add.reduceat(right.astype(np.int64), starts),
            "tokens": gold.lengths,
        }
        if gold.spans is not None:
            found = spans_of(np.split(np.array(label_names, object)[labels], starts[1:]))
            metrics["f1"] = span_f1(gold.spans, found)
            spans = {"correct": gold.spans & found, "predicted": found, "gold": gold.spans}
            counts |= {f"{kind}_spans": count_spans(spans[kind], len(starts)) for kind in spans}
        return counts, metrics

    @staticmethod
    def confusions(gold: Sequence[str], predicted: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yield what is gold and what was predicted, wherever one sentence's two differ."""
        return (pair for pair in zip(gold, predicted, strict=True) if pair[0] != pair[1])

    @staticmethod
    def extra_decodings(config: Config) -> list[tuple[int, Scoring]]:
        """List the beam sizes and scorings with which the last epoch also decodes the dev split.

        The paper's Table 1 adds a beam at decoding to runs trained without one. The last weights
        are not kept, so every such run does this, in case a later sweep asks for it.
        """
        return [(k, "log_softmax") for k in (1, 2, 4, 8) if config.beam_size == 1]

    @staticmethod
    def written(labels: list[str], heads: list[int] | None, as_tree: bool) -> list[str]:
        """Return what `raybeam predict` writes for each word. A tree has HEAD and DEPREL."""
        arcs = zip(heads or "_" * len(labels), labels, strict=True)
        return [f"{head}\t{label}" for head, label in arcs] if as_tree else labels


def task_class(config: Config) -> type[TaskBase]:
    """Return the class that describes a run's task. Other plug-ins get this module's defaults."""
    task = config.component("task").load()
    return task if isinstance(task, type) and issubclass(task, TaskBase) else TaskBase


def move_names(config: Config, labels: Sequence[str]) -> list[str]:
    """A plug-in may define `move_names` without deriving from TaskBase."""
    return list(getattr(config.component("task").load(), "move_names", list)(labels))
