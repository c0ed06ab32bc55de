"""`raybeam evaluate`"""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from raybeam.console.terminal import print_table, say
from raybeam.data.corpus import Sentence
from raybeam.data.spans import SpanScores, scores_by_type, span_scores, spans_of
from raybeam.errors import warn
from raybeam.inference.predictor import Predictor
from raybeam.tasks.base import task_class

CONFUSIONS_SHOWN = 10


def evaluate(predictor: Predictor, sentences: Sequence[Sentence], as_json: bool) -> None:
    result, task = predictor.evaluate(sentences), task_class(predictor.card.config)
    gold = [sentence.labels for sentence in sentences]
    outputs = result.outputs(predictor.pipeline.vocabulary.labels)
    for doubt in predictor.doubt_outputs(sentences, map(len, outputs)).values():
        warn(doubt)
    confused = chain.from_iterable(map(task.confusions, gold, outputs))
    confusions = Counter(confused).most_common(CONFUSIONS_SHOWN)
    rows = [(count, *pair) for pair, count in confusions]
    header = "count", "gold", "predicted"
    total, types = _span_scores(gold, outputs) if "gold_spans" in result.counts else (None, {})
    correct, tokens = int(result.correct.sum()), int(result.tokens.sum())

    if as_json:
        figures: dict[str, object] = {**result.metrics, "correct": correct, "tokens": tokens}
        search = {"beam_size": result.beam_size, "decoder": result.scoring}
        listed = [dict(zip(header, row, strict=True)) for row in rows]
        if total:
            figures |= {"precision": total.precision, "recall": total.recall}
            figures["types"] = {kind: scores._asdict() for kind, scores in types.items()}
        print(json.dumps(figures | search | {"confusions": listed}))
        return
    accuracy, uas, edit_rate = (result.metrics[x] for x in ("accuracy", "uas", "edit_rate"))
    name, unit = "Accuracy" if uas is None else "LAS", "words"
    if not task.labels_each_word:
        name, unit = "Exact match", "pairs"
    search_used = f"k={result.beam_size}, {result.scoring}"
    say(f"{name}: {accuracy:.2%} ({correct:,} of {tokens:,} {unit}; {search_used})")
    if total:
        parts = f"precision {total.precision:.2%}, recall {total.recall:.2%}"
        say(f"Span F1: {total.f1:.2%} ({parts})\n")
        print_table(
            ["type", "precision", "recall", "F1", "gold", "predicted"],
            (
                [kind, *(f"{x:.2%}" for x in scores[:3]), *scores[3:]]
                for kind, scores in types.items()
            ),
        )
    if uas is not None:
        say(f"UAS: {uas:.2%}")
    if edit_rate is not None:
        say(f"Edit rate: {edit_rate:.2%}")
    if rows:
        say("\nThe most common confusions:")
        print_table(header, rows)


def _span_scores(
    labels: Sequence[Sequence[str]], outputs: Sequence[Sequence[str]]
) -> tuple[SpanScores, dict[str, SpanScores]]:
    """Score all spans together, and those of each type."""
    gold, predicted = spans_of(labels), spans_of(outputs)
    return span_scores(gold, predicted), scores_by_type(gold, predicted)
