"""`raybeam evaluate`: a model's metrics on labelled data, and its errors and its confusions."""

import json
from collections import Counter
from collections.abc import Sequence

from raybeam.console.terminal import print_table, say
from raybeam.data.corpus import Sentence
from raybeam.errors import warn
from raybeam.inference.diagnosis import Diagnosis
from raybeam.inference.loaded_model import LoadedModel
from raybeam.store.schema import METRICS, metric_label

CONFUSIONS_SHOWN = 10


def evaluate(loaded: LoadedModel, sentences: Sequence[Sentence], as_json: bool) -> None:
    predictor = loaded.predictor
    loaded.state_overlap(sentences)
    result, task = Diagnosis.of(predictor, sentences, loaded.decoder), predictor.pipeline.task_class
    measures, outputs = result.measures, [output.labels for output in result.outputs]
    for doubt in predictor.doubts(sentences, outputs).values():
        warn(doubt)
    confused = task.confusions(sentences, result.outputs)
    rows = [(n, *pair) for pair, n in Counter(confused).most_common(CONFUSIONS_SHOWN)]
    header, k, scoring = ("count", "gold", "predicted"), predictor.beam_size, predictor.scoring
    correct, tokens = (int(measures.counts[name].sum()) for name in ("correct", "tokens"))

    if as_json:
        figures = dict.fromkeys(METRICS) | measures.metrics | {"correct": correct, "tokens": tokens}
        search = {"beam_size": k, "decoder": scoring} | result.figures()
        listed = [dict(zip(header, row, strict=True)) for row in rows]
        print(json.dumps(figures | measures.details | search | {"confusions": listed}))
        return
    counted = f"{correct:,} of {tokens:,} {measures.unit}; k={k}, {scoring}"
    for metric, value in (measures.metrics | measures.details).items():
        name = metric_label(metric, measures.accuracy_name)
        if isinstance(value, dict):
            _print_details(name, value)
        else:
            after = f" ({counted})" if metric == "accuracy" else ""
            say(f"{name[:1].upper()}{name[1:]}: {value:.2%}{after}")
    say("\n".join(["", *result.described()]))
    if rows:
        say("\nThe most common confusions:")
        print_table(header, rows)


def _print_details(name: str, rows: dict[str, dict[str, float]]) -> None:
    """Print a table of shares and counts, with a row for each key."""
    say()
    print_table(
        [name, *(metric_label(column, "accuracy") for column in next(iter(rows.values()), {}))],
        (
            [key, *(x if isinstance(x, int) else f"{x:.2%}" for x in row.values())]
            for key, row in rows.items()
        ),
    )
