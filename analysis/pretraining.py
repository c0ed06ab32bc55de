"""Measure whether pretraining by teacher forcing makes training in the beam pay.

python analysis/pretraining.py RESULTS --tagging DATA --parsing TREEBANK --beam preset=bso

Every way makes the same number of updates, and is decoded on dev with the same beam. Teacher
forcing gets two chances: one schedule of the full length, and a second stage like the beam's.
Runs that RESULTS already has are reused.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import pandas as pd

import raybeam
from raybeam.calls import TrainedRun
from raybeam.data.corpus import Corpus
from raybeam.inference.predictor import Predictor
from raybeam.report.intervals import difference

Keys = dict[str, Any]

FORCED = {"preset": "log_likelihood"}
FIRST = "teacher forcing, the first stage alone"
CONTROLS = "teacher forcing, one schedule", "`init=`, then teacher forcing"
OF_THE_DESIGN = "epochs", "patience", "seed", "init", "beam_size"


def train_ways(corpus: Corpus, seed: int, options: argparse.Namespace) -> dict[str, TrainedRun]:
    """The batch size follows from the epochs by default, so the longest run sets it for all."""

    def train(keys: Keys) -> TrainedRun:
        run = raybeam.train(data=corpus, out=options.folder, progress=False, seed=seed, **keys)
        if run.status != "finished":
            raise SystemExit(f"Run {run.run_id} has {run.status}: {run.error}")
        return run

    before, after = options.epochs
    whole = train(FORCED | dict(options.keys) | {"epochs": before + after})
    shared = FORCED | dict(options.keys) | {"batch_size": whole.batch_size}
    first = train(shared | {"epochs": before})
    second = shared | dict(options.second) | {"init": first, "epochs": after}
    ways = {FIRST: first, CONTROLS[0]: whole, CONTROLS[1]: train(second)}
    for keys in map(dict, options.beam or [[]]):
        keys = {"preset": "beam_dagger"} | keys
        name = " ".join(f"{key}={value}" for key, value in keys.items())
        ways[f"`init=`, then `{name}`"] = train(second | keys | {"beam_size": options.k})
    return ways


def measure(run: TrainedRun, corpus: Corpus, options: argparse.Namespace) -> Keys:
    """Decode the best epoch with the beam.

    Teacher forcing chose that epoch by greedy decoding. So the last epoch's score with the beam is
    given too, as a check that no choice of epoch makes a gain.
    """
    found = Predictor.load(run.model.location).decoding(options.k).evaluate(corpus.splits["dev"])
    if run.beam_size == 1:
        evals = pd.read_parquet(f"{options.folder}/evals", filters=[("run_id", "==", run.run_id)])
        last = evals.query(f"checkpoint == 'last' and decode_beam_size == {options.k}")[run.select]
    else:
        last = run.history.sort_values("epoch")[f"dev_{run.select}"]
    scores = found.measures.metrics | found.measures.counts
    return scores | {"seed": run.seed, "metric": run.select, "last": last.iloc[-1]}


def rows_for(corpus: Corpus, options: argparse.Namespace) -> Iterator[list[str]]:
    measured = pd.DataFrame(
        measure(run, corpus, options) | {"way": way}
        for seed in range(options.seeds)
        for way, run in train_ways(corpus, seed, options).items()
    )
    metric, ways = measured.metric.iloc[0], dict(list(measured.groupby("way", sort=False)))
    for way, runs in ways.items():
        gains = (difference(runs, ways[control], metric) for control in CONTROLS)
        cells = ["{:+.2f} [{:+.2f}, {:+.2f}]".format(*gain) for gain in gains]
        means = (f"{100 * runs[column].mean():.2f}" for column in (metric, "last"))
        yield [corpus.name, way, *means, *(["", ""] if way in (FIRST, *CONTROLS) else cells)]


def assignment(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not value or key in OF_THE_DESIGN:
        raise argparse.ArgumentTypeError(f"give KEY=VALUE, and none of {', '.join(OF_THE_DESIGN)}")
    return key, value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="a local results folder")
    parser.add_argument("--tagging", metavar="DATA", help="a corpus with a label for each word")
    parser.add_argument("--parsing", metavar="DATA", help="a treebank")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, nargs=2, default=[8, 8], help="of the two stages")
    parser.add_argument("-k", type=int, default=4, choices=[2, 4, 8], help="the beam size")
    listed: Keys = {"nargs": "+", "type": assignment, "metavar": "KEY=VALUE", "default": []}
    parser.add_argument("--keys", **listed, help="for every run")
    parser.add_argument("--second", **listed, help="for every second stage, the control's too")
    parser.add_argument("--beam", **listed, action="append", help="for one row in the beam")
    options = parser.parse_args()
    if not (options.tagging or options.parsing):
        parser.error("give --tagging, --parsing or both")
    if any("batch_size" in dict(keys) for keys in (options.second, *options.beam)):
        parser.error("give batch_size in --keys, so that the numbers of updates stay equal")
    if dict(options.keys + options.second).keys() & {"preset", "strategy", "loss"}:
        parser.error("give the method in --beam, so that the controls stay teacher forcing")

    print(
        f"| corpus | training | dev, k={options.k} | at the last epoch "
        "| gain over one schedule | gain over two stages |\n|---|---|--:|--:|--:|--:|"
    )
    for data, label in (options.tagging, None), (options.parsing, "tree"):
        for row in rows_for(raybeam.load_corpus(data, label=label), options) if data else ():
            print(f"| {' | '.join(row)} |", flush=True)
