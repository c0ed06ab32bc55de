"""`raybeam train` with no keys beside a lookup table, CRFsuite and spaCy, each on one core.

OMP_NUM_THREADS=1 python -m benchmarks.defaults --vtb DIR --wnut DIR [--ewt DIR] [--tools ...]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from math import inf
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import raybeam
from benchmarks import peers
from benchmarks.peers import Predict, Trained
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.spans import span_f1, spans_of
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.syntax import one_run
from raybeam.tasks.plugins import PluginTask
from raybeam.training.events import EpochStored, Event
from raybeam.training.local import request_run, train_locally
from raybeam.training.progress import Progress

TOOLS = "lookup", "crfsuite", "spacy", "raybeam"
ROUNDS = 5  # of predicting, in turns


class Case(NamedTuple):
    name: str
    source: str  # the option that gives the corpus
    label: str | None
    task: str
    tools: Sequence[str] = TOOLS
    seeds: int = 3
    sentences: int | None = None  # the first so many of the training split


WITHOUT_SPACY = "lookup", "crfsuite", "raybeam"
CASES = [
    Case("VTB UPOS", "vtb", "upos", "tagging"),
    Case("WNUT 2017 F1", "wnut", None, "spans"),
    Case("VTB UPOS, 200 sentences", "vtb", "upos", "tagging", WITHOUT_SPACY, sentences=200),
    Case("EWT UPOS", "ewt", "upos", "tagging", WITHOUT_SPACY, seeds=1),
    Case("VTB LAS", "vtb", "tree", "parsing", ("lookup", "raybeam", "spacy")),
]


class Result(NamedTuple):
    trained: Trained  # whose curve begins at 0 seconds
    seconds: float
    dev: float
    test: float


class Curve(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.points: list[tuple[float, float]] = []

    def on(self, event: Event) -> None:
        if isinstance(event, EpochStored):
            self.points.append((time.process_time(), event.row[f"dev_{event.run.config.select}"]))


def ours(corpus: Corpus, task: str, scratch: Path, seed: int) -> Trained:
    request = request_run(one_run({"seed": [seed]}), corpus, str(scratch), command="")
    train_locally(request, ComputeOptions(threads=1), curve := Curve())

    def predict(model: raybeam.Model, sentences: Sequence[Sentence]) -> list[Sentence]:
        pairs = zip(sentences, model.beams([s.words for s in sentences]), strict=True)
        return [s._replace(labels=beam[0].labels, heads=beam[0].heads or ()) for s, beam in pairs]

    return Trained(lambda: partial(predict, raybeam.load_model(scratch)), curve.points)


def lookup(corpus: Corpus, task: str, scratch: Path) -> Trained:
    def predict(sentences: Sequence[Sentence]) -> list[Sentence]:
        pairs = zip(sentences, PluginTask.look_up(corpus.splits["train"], sentences), strict=True)
        return [s._replace(labels=found.labels, heads=found.heads or ()) for s, found in pairs]

    return Trained(lambda: predict)


def score(task: str, gold: Sequence[Sentence], predict: Predict) -> float:
    found = predict(gold)
    if task == "spans":
        return span_f1(spans_of(s.labels for s in gold), spans_of(s.labels for s in found))
    answers = ([x for s in side for x in zip_longest(s.labels, s.heads)] for side in (gold, found))
    return mean(a == b for a, b in zip(*answers, strict=True))


def measure(tool: str, case: Case, corpus: Corpus, scratch: Path, seed: int) -> Result:
    trainers = {"lookup": lookup, "raybeam": partial(ours, seed=seed)}
    folder, started = Path(tempfile.mkdtemp(dir=scratch)), time.process_time()
    with redirect_stdout(sys.stderr):
        load, curve = (trainers.get(tool) or getattr(peers, tool))(corpus, case.task, folder)
    seconds, trained = (
        time.process_time() - started,
        Trained(load, [(t - started, x) for t, x in curve]),
    )
    scores = (score(case.task, corpus.splits[split], load()) for split in ("dev", "test"))
    return Result(trained, seconds, *scores)


def words_per_second(trained: Trained, corpus: Corpus) -> float:
    """A model that has just been loaded, and has read a few sentences, reads dev and test."""
    predict, text = trained.load(), [*corpus.splits["dev"], *corpus.splits["test"]]
    predict(corpus.splits["train"][:20])
    started = time.process_time()
    predict(text)
    return sum(len(sentence.words) for sentence in text) / (time.process_time() - started)


def show(case: Case, corpus: Corpus, results: dict[str, list[Result]]) -> None:
    """spaCy's time is that of the evaluation which it kept as its best."""
    timed = {tool: own[0].trained for tool, own in results.items() if tool != "lookup"}
    rates = [{x: words_per_second(timed[x], corpus) for x in timed} for _ in range(ROUNDS)]
    for tool, own in results.items():
        cells = [f"{100 * mean(x.dev for x in own):.2f}", f"{100 * mean(x.test for x in own):.2f}"]
        cells += [
            " ".join(f"{100 * x.test:.2f}" for x in own),
            f"{mean(x.seconds for x in own):.0f}",
        ]
        if tool in timed:
            cells.append(f"{median(turn[tool] for turn in rates):,.0f}")
        if tool in timed and "spacy" in results:
            cells.append(f"{median(turn[tool] / turn['spacy'] for turn in rates):.1f}")
            (mark,) = results["spacy"]
            times = [next((t for t, y in x.trained.curve if y >= mark.dev), inf) for x in own]
            if tool == "spacy":
                times = [max(mark.trained.curve, key=lambda point: point[1])[0]]
            cells += [" ".join(f"{t:.1f}" for t in times)] * bool(own[0].trained.curve)
        print(f"| {case.name} | {tool} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vtb", help="the folder of UD Vietnamese VTB")
    parser.add_argument("--wnut", help="the folder of WNUT 2017")
    parser.add_argument("--ewt", help="the folder of UD English EWT, or ud-ewt")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        raybeam.train(epochs=1, out=scratch, progress=False)  # so that no run pays for imports
    columns = "corpus, tool, dev, test, each seed on test, seconds a run, words/s, × spaCy"
    print(f"| {columns.replace(',', ' |')} | seconds to spaCy's best dev score |")
    for case in (case for case in CASES if getattr(options, case.source)):
        corpus = raybeam.load_corpus(getattr(options, case.source), label=case.label)
        train = corpus.splits["train"][: case.sentences]
        corpus = replace(corpus, splits=corpus.splits | {"train": train})
        seeds = {x: case.seeds if x == "raybeam" else 1 for x in case.tools if x in options.tools}
        with tempfile.TemporaryDirectory() as scratch:
            results = {
                tool: [measure(tool, case, corpus, Path(scratch), seed) for seed in range(count)]
                for tool, count in seeds.items()
            }
            show(case, corpus, results)


if __name__ == "__main__":
    main()
