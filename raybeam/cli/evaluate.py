"""`raybeam evaluate`"""

import json
from collections import Counter
from collections.abc import Sequence

from raybeam.cli.terminal import print_table, say
from raybeam.data.corpus import Sentence
from raybeam.inference.predictor import Predictor

CONFUSIONS_SHOWN = 10


def evaluate(predictor: Predictor, sentences: Sequence[Sentence], as_json: bool) -> None:
    result, names = predictor.evaluate(sentences), predictor.pipeline.vocabulary.labels
    gold = (label for sentence in sentences for label in sentence.labels)
    pairs = zip(gold, (names[label] for label in result.predicted), strict=True)
    confusions = Counter(pair for pair in pairs if pair[0] != pair[1]).most_common(CONFUSIONS_SHOWN)
    rows = [(count, *pair) for pair, count in confusions]
    header = "count", "gold", "predicted"
    correct, tokens = int(result.correct.sum()), int(result.tokens.sum())

    if as_json:
        figures = {**result.metrics, "correct": correct, "tokens": tokens}
        search = {"beam_size": result.beam_size, "decoder": result.scoring}
        listed = [dict(zip(header, row, strict=True)) for row in rows]
        print(json.dumps(figures | search | {"confusions": listed}))
        return
    accuracy, f1, uas = (result.metrics[metric] for metric in ("accuracy", "f1", "uas"))
    name = "Accuracy" if uas is None else "LAS"
    search_used = f"k={result.beam_size}, {result.scoring}"
    say(f"{name}: {accuracy:.2%} ({correct:,} of {tokens:,} words; {search_used})")
    if f1 is not None:
        say(f"Span F1: {f1:.2%}")
    if uas is not None:
        say(f"UAS: {uas:.2%}")
    if rows:
        say("\nThe most common confusions:")
        print_table(header, rows)
