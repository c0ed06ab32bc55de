"""The scores of `raybeam train` with no keys, beside a lookup table, CRFsuite and spaCy.

python -m benchmarks.defaults --vtb DIR --wnut DIR [--ewt DIR] [--tools raybeam crfsuite ...]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import raybeam
from benchmarks import peers
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset
from raybeam.data.spans import span_f1, spans_of
from raybeam.tasks.plugins import PluginTask

TOOLS = "lookup", "crfsuite", "spacy", "raybeam"
SPLITS = "dev", "test"


class Case(NamedTuple):
    name: str
    source: str  # the option that gives the corpus
    label: str | None
    task: str
    tools: Sequence[str] = TOOLS
    seeds: int = 3
    sentences: int | None = None  # the first so many of the training split


CASES = [
    Case("VTB UPOS, 200 sentences", "vtb", "upos", "tagging", sentences=200),
    Case("VTB UPOS", "vtb", "upos", "tagging", ("lookup", "crfsuite", "raybeam")),
    Case("EWT UPOS", "ewt", "upos", "tagging", ("lookup", "crfsuite", "raybeam"), seeds=1),
    Case("WNUT 2017 F1", "wnut", None, "spans"),
    Case("VTB LAS", "vtb", "tree", "parsing", ("lookup", "spacy", "raybeam")),
]


def score(task: str, gold: Sequence[Sentence], found: Sequence[Sentence]) -> float:
    if task == "spans":
        return span_f1(spans_of(s.labels for s in gold), spans_of(s.labels for s in found))
    answers = ([x for s in side for x in zip_longest(s.labels, s.heads)] for side in (gold, found))
    return mean(a == b for a, b in zip(*answers, strict=True))


def measure(tool: str, case: Case, corpus: Corpus, scratch: Path) -> list[list[float]]:
    """Return the scores on dev and on test, for each seed."""
    metric = "f1" if case.task == "spans" else "accuracy"
    if tool == "lookup":
        train, vocabulary = corpus.splits["train"], Dataset.of(corpus).vocabulary()
        golds = [corpus.splits[split] for split in SPLITS]
        found = (PluginTask.measure(x, PluginTask.look_up(train, x), vocabulary) for x in golds)
        return [[measures.metrics[metric] for measures in found]]
    if tool == "raybeam":
        seeds = range(case.seeds)
        runs = [raybeam.train(data=corpus, seed=n, out=scratch, progress=False) for n in seeds]
        return [[getattr(run, f"{split}_{metric}") for split in SPLITS] for run in runs]
    with redirect_stdout(sys.stderr):
        predict = getattr(peers, tool)(corpus, case.task, scratch)
    splits = (corpus.splits[split] for split in SPLITS)
    return [[score(case.task, gold, list(map(predict, gold))) for gold in splits]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vtb", help="the folder of UD Vietnamese VTB")
    parser.add_argument("--wnut", help="the folder of WNUT 2017")
    parser.add_argument("--ewt", help="the folder of UD English EWT, or ud-ewt")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    options = parser.parse_args()

    print("| corpus | tool | dev | test | each seed on test | processor seconds a run |")
    for case in (case for case in CASES if getattr(options, case.source)):
        corpus = raybeam.load_corpus(getattr(options, case.source), label=case.label)
        train = corpus.splits["train"][: case.sentences]
        corpus = replace(corpus, splits=corpus.splits | {"train": train})
        for tool in (tool for tool in case.tools if tool in options.tools):
            with tempfile.TemporaryDirectory() as scratch:
                started = time.process_time()
                dev, test = zip(*measure(tool, case, corpus, Path(scratch)), strict=True)
            seconds, each = time.process_time() - started, " ".join(f"{100 * x:.2f}" for x in test)
            scores = f"{100 * mean(dev):.2f} | {100 * mean(test):.2f} | {each}"
            print(f"| {case.name} | {tool} | {scores} | {seconds / len(test):.0f} |", flush=True)


if __name__ == "__main__":
    main()
