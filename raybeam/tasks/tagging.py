"""Sequence labelling under Hamming cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.data.encoding import Vocabulary
from raybeam.data.spans import count_spans, mark_spans, scores_by_type, span_scores, spans_of
from raybeam.tasks.base import Measures, Output, Sentences, TaskBase


@dataclass(frozen=True)
class Tagging:
    """A node is a labelled prefix, and its cost is the number of wrong labels in it.

    Neither cost nor legality depends on the labels so far, so this task has no state.
    """

    gold: Tensor  # [batch, steps]
    lengths: Tensor  # [batch]
    labels: int

    @property
    def steps(self) -> int:
        return self.gold.shape[1]

    def start(self) -> None:
        return None

    def legal(self, state: None, step: int) -> None:
        return None

    def costs(self, state: None, step: int) -> Tensor:  # [batch, 1, labels]
        return self._all_wrong.scatter(2, *self._gold_by_step[step])

    def advance(self, state: None, parent: Tensor, move: Tensor) -> None:
        return None

    @cached_property
    def _all_wrong(self) -> Tensor:  # [batch, 1, labels]
        return torch.ones(len(self.gold), 1, self.labels, device=self.gold.device)

    @cached_property
    def _gold_by_step(self) -> list[tuple[Tensor, Tensor]]:  # steps × 2 × [batch, 1, 1]
        """Each gold label and its cost. A negative one stands for a label that cannot be chosen."""
        gold = self.gold[:, :, None, None]
        return list(zip(gold.clamp(min=0).unbind(1), (gold < 0).float().unbind(1), strict=True))


class Labelling(TaskBase):
    """Measures each word's label, and where the labels mark spans, those too."""

    @staticmethod
    def measure(gold: Sentences, outputs: Sequence[Output], vocabulary: Vocabulary) -> Measures:
        by_word = TaskBase.measure(gold, outputs, vocabulary)
        if not mark_spans(vocabulary.labels):
            return by_word
        right, found = spans_of(s.labels for s in gold), spans_of(o.labels for o in outputs)
        spans = {"correct": right & found, "predicted": found, "gold": right}
        counts = {f"{kind}_spans": count_spans(spans[kind], len(gold)) for kind in spans}
        precision, recall, f1, *_ = span_scores(right, found)
        types = {kind: scores._asdict() for kind, scores in scores_by_type(right, found).items()}
        details = {"precision": precision, "recall": recall, "types": types}
        return Measures(by_word.counts | counts, {"f1": f1}, details=details)


class WordTagging(Tagging, Labelling, fast_path=True):
    """`task=tagging`: one label for each word of a corpus."""

    can_stream = True

    def __init__(self, batch: Batch, labels: Sequence[str]) -> None:
        super().__init__(batch.labels, batch.lengths, len(labels))
