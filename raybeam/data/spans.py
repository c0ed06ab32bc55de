"""Span F1, as the CoNLL scorer and seqeval's default mode count it.

The labels may follow BIO, IOB1, BIOES, BILOU or BMES. The last two are BIOES in other letters.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raybeam.errors import InputError

Span = tuple[int, int, int, str]  # the sentence, the first and last word, and the type

OUTSIDE = "O"
AS_BIOES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
SPAN_LABEL = re.compile(f"([{''.join(AS_BIOES)}])(?:-(.+))?")


def mark_spans(labels: Collection[str]) -> bool:
    """Whether a label set marks spans, so that span F1 is recorded."""
    return bool(set(labels) - {OUTSIDE}) and not stray_labels(labels)


def stray_labels(labels: Collection[str]) -> list[str]:
    """The labels that are neither `O` nor part of a span.

    A prefix without a type, as in word segmentation, could be any tag. It counts if it is `B` or
    `I`, or if the set has both a `B` and a letter that ends spans.
    """
    is_segmentation = "B" in labels and ("E" in labels or "L" in labels)
    untyped = {OUTSIDE, *(AS_BIOES if is_segmentation else "BI")}
    return [label for label in labels if label not in untyped and not span_type(label)]


def nearly_mark_spans(labels: Collection[str]) -> bool:
    """Whether the stray labels look like slips among span labels, such as `0` for `O`."""
    strays, typed = stray_labels(labels), sum(bool(span_type(label)) for label in labels)
    return bool(strays) and (typed >= len(strays) or (typed > 1 and OUTSIDE in labels))


def ends_every_span(
    names: Sequence[str], labels: NDArray[np.int64], lengths: NDArray[np.int64]
) -> bool:
    """Whether every span in these sentences has an end label, if any has. `labels` is [tokens]."""
    prefixes = np.array([parse_label(name)[0] for name in names])[labels]
    goes_on = np.append(np.isin(prefixes[1:], ["I", "E"]), False)
    goes_on[lengths.cumsum() - 1] = False
    return "E" not in prefixes or bool(goes_on[np.isin(prefixes, ["B", "I"])].all())


def require_span_labels(labels: Collection[str]) -> None:
    if not mark_spans(labels):
        raise InputError("This model's labels mark no spans, as B-PER, I-PER and O would.")


def can_label_one_word(labels: Collection[str]) -> bool:
    """Whether a sentence of one word has a well-formed labelling. Then all sentences have."""
    prefixes = {parse_label(label)[0] for label in labels}
    return bool(prefixes & {OUTSIDE, "S"}) or "E" not in prefixes


def span_type(label: str) -> str:
    """`PER` for `B-PER`, and an empty string for a label without a type."""
    return parse_label(label)[1]


def spans_of(sentences: Iterable[Iterable[str]]) -> frozenset[Span]:
    """The spans that the sentences' labels mark. An `I` that continues nothing starts a span."""
    spans: list[Span] = []
    for sentence, labels in enumerate(sentences):
        open_type = None
        for word, (prefix, kind) in enumerate(map(parse_label, labels)):
            if prefix in ("I", "E") and kind == open_type:
                spans[-1] = sentence, spans[-1][1], word, kind
            elif prefix != OUTSIDE:
                spans.append((sentence, word, word, kind))
            open_type = kind if prefix in ("B", "I") else None
    return frozenset(spans)


class Mention(NamedTuple):
    """A span as users get it: `words[start:end]` is of this type."""

    start: int
    end: int
    type: str
    text: str


def mentions(words: Sequence[str], labels: Iterable[str]) -> list[Mention]:
    return [
        Mention(first, last + 1, kind, " ".join(words[first : last + 1]))
        for _, first, last, kind in sorted(spans_of([labels]))
    ]


class SpanScores(NamedTuple):
    precision: float
    recall: float
    f1: float
    gold: int
    predicted: int


def span_scores(gold: frozenset[Span], predicted: frozenset[Span]) -> SpanScores:
    correct = len(gold & predicted)
    precision, recall = correct / max(len(predicted), 1), correct / max(len(gold), 1)
    return SpanScores(precision, recall, span_f1(gold, predicted), len(gold), len(predicted))


def scores_by_type(gold: frozenset[Span], predicted: frozenset[Span]) -> dict[str, SpanScores]:
    def only(kind: str, spans: frozenset[Span]) -> frozenset[Span]:
        return frozenset(span for span in spans if span[3] == kind)

    kinds = sorted({span[3] for span in gold | predicted})
    return {kind: span_scores(only(kind, gold), only(kind, predicted)) for kind in kinds}


def count_spans(spans: Iterable[Span], sentences: int) -> NDArray[np.int64]:
    """How many of the spans lie in each sentence."""
    return np.bincount(np.fromiter((span[0] for span in spans), np.int64), minlength=sentences)


def span_f1(gold: frozenset[Span], predicted: frozenset[Span]) -> float:
    return 2 * len(gold & predicted) / max(len(gold) + len(predicted), 1)


@lru_cache(maxsize=4096)
def parse_label(label: str) -> tuple[str, str]:
    """A label's prefix in BIOES, and its type. A stray label is outside every span."""
    match = SPAN_LABEL.fullmatch(label)
    return (AS_BIOES[match[1]], match[2] or "") if match else (OUTSIDE, "")
