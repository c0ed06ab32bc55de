"""Span F1 for BIO labels and their kin, as the CoNLL scorer and seqeval's default mode count it."""

import re
from collections.abc import Collection, Iterable

Span = tuple[int, int, int, str]  # the sentence, the first and last word, and the type


def mark_spans(labels: Collection[str]) -> bool:
    """Whether a label set is BIO, IOB1 or BIOES. A lone `B` or `I` has a type without a name."""
    marks = set(labels) - {"O"}
    return bool(marks) and all(re.fullmatch("[BI]|[BIES]-.+", label) for label in marks)


def spans_of(sentences: Iterable[Iterable[str]]) -> frozenset[Span]:
    """An `I` that continues nothing starts a span."""
    spans: list[Span] = []
    for sentence, labels in enumerate(sentences):
        before = "O"
        for word, label in enumerate(labels):
            mark, kind = label[:1], label[2:]
            if mark in ("I", "E") and before[:1] in ("B", "I") and before[2:] == kind:
                spans[-1] = sentence, spans[-1][1], word, kind
            elif mark in ("B", "I", "E", "S"):
                spans.append((sentence, word, word, kind))
            before = label
    return frozenset(spans)


def span_f1(gold: frozenset[Span], predicted: frozenset[Span]) -> float:
    return 2 * len(gold & predicted) / max(len(gold) + len(predicted), 1)
