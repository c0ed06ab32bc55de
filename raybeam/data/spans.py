"""Span F1, as the CoNLL scorer and seqeval's default mode count it.

The labels may follow BIO, IOB1, BIOES, BILOU or BMES. The last two are BIOES in other letters.
The letter may stand before or after the type, as in `B-PER`, `B_PER` and `PER-B`.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raybeam.errors import InputError

Span = tuple[int, int, int, str]  # the sentence, the first and last word, and the type

OUTSIDE = "O"
AS_BIOES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
LETTER = f"(?P<letter>[{''.join(AS_BIOES)}])"
SPAN_LABELS = f"{LETTER}(-(?P<type>.+))?", f"{LETTER}_(?P<type>.+)", f"(?P<type>.+)[-_]{LETTER}"


def mark_spans(labels: Collection[str]) -> bool:
    """Whether a label set marks spans, so that span F1 is recorded."""
    return bool(set(labels) - {OUTSIDE}) and not stray_labels(labels)


def stray_labels(labels: Collection[str]) -> list[str]:
    """The labels that are neither `O` nor part of a span.

    A prefix without a type, as in word segmentation, could be any tag. It counts if it is `B` or
    `I`, or if the set has both a `B` and a letter that ends spans. So could `NOUN-M` and `S_X`,
    which count only if some label begins a span.
    """
    is_segmentation = "B" in labels and ("E" in labels or "L" in labels)
    untyped = {OUTSIDE, *(AS_BIOES if is_segmentation else "BI")}
    has_beginning = any(prefix == "B" and kind for prefix, kind in map(parse_label, labels))
    typed = {x for x in labels if span_type(x) and (has_beginning or re.match(f"{LETTER}-", x))}
    return [label for label in labels if label not in untyped and label not in typed]


def nearly_mark_spans(labels: Collection[str]) -> bool:
    """Whether the stray labels look like slips among span labels, such as `0` for `O`."""
    strays = stray_labels(labels)
    typed = sum(bool(span_type(label)) for label in set(labels).difference(strays))
    return bool(strays) and (typed >= len(strays) or (typed > 1 and OUTSIDE in labels))


def must_end_spans(labels: Collection[str]) -> bool:
    """Whether every span needs an end label. Without an `S`, a span of one word could have none."""
    return {"E", "S"} <= {parse_label(label)[0] for label in labels}


def has_optional_ends(labels: Collection[str]) -> bool:
    """Whether the labels have an `E` but no `S`, as B/I/E, IOE1 and IOE2 do."""
    has_end = any(parse_label(label)[0] == "E" for label in labels)
    return has_end and mark_spans(labels) and not must_end_spans(labels)


def first_misfit(sentences: Sequence[Sequence[str]]) -> tuple[int, str] | None:
    """The first word whose label breaks the scheme that most spans follow, and what is wrong.

    Words are counted through all the sentences. Only schemes with an end label can be broken.
    """
    labels = list(chain.from_iterable(sentences))
    parsed = {label: parse_label(label) for label in set(labels)}
    begun = {kind for prefix, kind in parsed.values() if prefix == "B"}
    if not (begun and mark_spans(parsed) and any(p == "E" for p, _ in parsed.values())):
        return None
    starts, is_strict = [0, *accumulate(map(len, sentences))], must_end_spans(parsed)
    ended, unended, unbegun = [], [], []
    for sentence, first, last, kind in sorted(spans_of(sentences)):
        first, last = starts[sentence] + first, starts[sentence] + last
        if (prefix := parsed[labels[last]][0]) == "E":
            ended.append(last)
        elif prefix != "S" and (is_strict or first < last):
            unended.append(last)
        if is_strict and parsed[labels[first]][0] in "IE" and kind in begun:
            unbegun.append(first)
    for words, problem in [
        (ended * (len(ended) < len(unended)), "marks the end of its span, as few other spans do"),
        (unended, "is the last of its span, but other spans have a label for their end"),
        (unbegun, "continues a span that nothing begins"),
    ]:
        if words:
            return words[0], f"the label {labels[words[0]][:40]!r} {problem}."
    return None


def require_span_labels(labels: Collection[str]) -> None:
    if not mark_spans(labels):
        raise InputError("This model's labels mark no spans, as B-PER, I-PER and O would.")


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
    """A span as users get it: `words[start:end]`, or `text[start_char:end_char]`."""

    start: int
    end: int
    type: str
    text: str
    start_char: int
    end_char: int


def mentions(words: Sequence[str], labels: Iterable[str], text: str) -> list[Mention]:
    """`text` holds the words in their order, with nothing but white space between them."""
    ends = [*accumulate(words, lambda at, word: text.index(word, at) + len(word), initial=0)][1:]
    found = []
    for _, first, last, kind in sorted(spans_of([labels])):
        start, end = ends[first] - len(words[first]), ends[last]
        found.append(Mention(first, last + 1, kind, text[start:end], start, end))
    return found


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
    match = next(filter(None, (re.fullmatch(pattern, label) for pattern in SPAN_LABELS)), None)
    return (AS_BIOES[match["letter"]], match["type"] or "") if match else (OUTSIDE, "")
