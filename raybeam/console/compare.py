"""`raybeam compare`: the difference between two runs on one corpus, with its paired interval."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from math import inf
from typing import Any

import pandas as pd

from raybeam.console.terminal import say
from raybeam.data.overlap import Seen
from raybeam.data.reading import Reading
from raybeam.errors import InputError, suggest, warn
from raybeam.report.intervals import difference, has_counts
from raybeam.store.inventory import Inventory
from raybeam.store.models.card import read_model_files
from raybeam.store.models.choice import find_model, find_run
from raybeam.store.ranking import metric_of
from raybeam.store.schema import Row, metric_label
from raybeam.text import count

SPLITS = "dev", "test"
GIVE_DATA = "Give its corpus or a labelled file with --data, or data= in Python."


@dataclass(frozen=True)
class Comparison:
    """Scores are in percent, and the rest in points. The interval is the report's, of 95%."""

    metric: str
    runs: tuple[str, str]
    scores: tuple[float, float]
    difference: float  # the first's score less the second's
    low: float
    high: float


def compare(
    a: object,  # a folder, a `Model` or a `TrainedRun`
    b: object,
    *,
    split: str | None = None,
    data: str | os.PathLike[str] | None = None,
    sweep: str | None = None,
    code: Any = (),  # as for `load_model`
) -> Comparison:
    """Compare two runs by their stored results on a `split`, or their models on labelled `data`."""
    if split not in (None, *SPLITS):
        raise InputError(f"Runs are not compared on {split!r}. {suggest(str(split), SPLITS)}")
    locations = _location(a), _location(b)
    rows = pd.DataFrame(
        _measured(locations, sweep, code, _location(data), split)
        if data
        else (_stored(location, sweep, split or "dev") for location in locations)
    ).assign(seed=0)  # which pairs them
    if rows.data_fingerprint.nunique() > 1:
        problem = f"The runs have different data or labels ({' and '.join(rows.dataset)})"
        advice = "" if data else " To compare their models on one corpus, give --data."
        raise InputError(f"{problem}, so their scores cannot be paired.{advice}")
    if rows.accuracy_name.nunique() > 1:
        raise InputError(f"One run measures {' and the other '.join(rows.accuracy_name)}.")
    if not has_counts(rows, metric := metric_of(rows)):
        raise InputError(f"One of the runs has no counts of spans for each sentence. {GIVE_DATA}")
    name, (first, second) = metric_label(metric, rows.accuracy_name[0]), 100 * rows[metric]
    interval = difference(rows[:1], rows[1:], metric)
    return Comparison(name, (rows.run_id[0], rows.run_id[1]), (first, second), *interval)


def show_comparison(found: Comparison, names: Sequence[str], as_json: bool) -> None:
    if as_json:
        print(json.dumps({k: None if v in (inf, -inf) else v for k, v in asdict(found).items()}))
        return
    for name, run_id, score in zip(names, found.runs, found.scores, strict=True):
        say(f"{found.metric} {score:.2f}%: {name}" + f" (run {run_id})" * (run_id not in name))
    interval = f"95% interval {found.low:+z.2f} to {found.high:+z.2f}"
    say(f"The first less the second: {found.difference:+z.2f} points ({interval}).")
    better = "The first" if found.low > 0 else "The second" if found.high < 0 else "Neither"
    say(f"{better} is reliably better over these sentences. Other seeds may compare otherwise.")


def _location(given: Any) -> str:
    if not isinstance(given, str | os.PathLike):
        raise InputError("compare takes paths, or models that train or load_model returned.")
    return os.fspath(given)


def _stored(location: str, sweep: str | None, split: str) -> Row:
    """Return the run's row of `runs/`, joined with that of `evals/` for its best epoch."""
    folder, run_id = find_run(location, sweep) or (None, "")
    inventory = folder and Inventory.of(folder.storage, [run_id], brief=False)
    if not (inventory and (runs := inventory.rows("runs").to_pylist())):
        read_model_files(find_model(location, sweep))  # which says so if this is no model at all
        raise InputError(f"{location} is a model without its run's results. {GIVE_DATA}")
    for row in inventory.rows("evals").to_pylist():
        if (row["checkpoint"], row["split"]) == ("best", split):
            return runs[0] | row
    raise InputError(f"{location} has no results on a {split} split. {GIVE_DATA}")


def _measured(
    locations: Sequence[str], sweep: str | None, code: Any, data: str, split: str | None
) -> Iterator[Row]:
    """Decode the sentences on which neither model has an advantage."""
    from raybeam.inference.loaded_model import LoadedModel
    from raybeam.inference.model import plugins_of

    plugins = plugins_of(code)
    models = [LoadedModel.of(x, sweep, plugins, None, None, Reading()) for x in locations]
    first, second = seen = [model.predictor.seen or Seen() for model in models]
    by_either = Seen.union(seen) if all(model.predictor.seen for model in models) else None
    for loaded in models:
        alike = replace(  # so that both hold out the same sentences
            loaded,
            predictor=replace(loaded.predictor, seen=by_either),
            reading=replace(loaded.reading, hold_out=models[0].reading.hold_out),
        )
        card, every = loaded.predictor.card, alike.labelled(data, split)
        sentences = [s for s in every if first.was_trained_on(s) == second.was_trained_on(s)]
        if not sentences:
            raise InputError(f"One of the models was trained on each sentence of {data}.")
        if loaded is models[0] and (fewer := len(every) - len(sentences)):
            warn(f"Leaving out {count(fewer, 'sentence')} that only one model was trained on.")
        loaded.state_overlap(sentences)
        measures = loaded.predictor.evaluate(sentences).measures
        gold = hash(tuple((s.words, s.labels, s.heads) for s in sentences))
        row = {"run_id": card.run_id, "dataset": card.dataset, "data_fingerprint": gold}
        judged = {"select": card.config.select, "accuracy_name": measures.accuracy_name}
        yield row | judged | measures.metrics | measures.counts
