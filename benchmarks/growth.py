"""How time and memory grow with the problem, and what a whole trial needs.

python -m benchmarks.growth --data DIR [--only PART ...]
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import median
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.measuring import in_processes, peak_megabytes
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import MIN_COUNT, Dataset, Vocabulary
from raybeam.data.sources import load_corpus
from raybeam.runtime.backend import Backend
from raybeam.store.folder import ResultsFolder
from raybeam.training.run import train_run
from raybeam.training.trainer import Trainer

CPU = torch.device("cpu")
USUAL = {"sentences": 160, "length": 16, "labels": 1200, "k": 8, "task": "tagging"}
CASES = [  # the axis, its two sizes, and what is set otherwise
    ("sentences", 1250, 12_500, {"k": 1}),
    ("length", 100, 1000, {"sentences": 4}),
    ("length", 100, 1000, {"sentences": 16}),  # too many to search at once
    ("length", 100, 1000, {"sentences": 16, "labels": 40, "task": "parsing"}),
    ("labels", 1200, 12_000, {}),
    ("k", 8, 64, {}),
]


def one_epoch(sentences: int, length: int, labels: int, k: int, task: str) -> tuple[float, float]:
    """Seconds and peak megabytes for training `main` on generated sentences of one length."""
    rng, shape = np.random.default_rng(0), (sentences, length)
    columns = [rng.integers(size, size=shape).astype(str).tolist() for size in (10_000, 50, labels)]
    if task == "parsing":  # each word depends on the one before
        columns.append([list(range(length))] * sentences)
    every_label = [Sentence(("0",), ("0",), (str(label),)) for label in range(labels)]
    dataset = Dataset.of(Corpus("generated", {"train": list(map(Sentence, *columns))}))
    dataset.once(
        (MIN_COUNT, False),
        lambda: Vocabulary.of([*dataset.splits["train"].sentences, *every_label], MIN_COUNT, False),
    )
    config = Config.resolve({"model": "main", "beam_size": k, "task": task})
    backend = Backend.choose(config, CPU)
    with backend.arithmetic():
        trainer, started = Trainer(config, dataset, backend), time.perf_counter()
        list(trainer.train_epoch(1))
        return time.perf_counter() - started, peak_megabytes()


def trials(data: str, keys: dict[str, Any], seeds: int) -> tuple[list[float], float]:
    """Whole runs, a thread each, as in a reused actor: megabytes after each, and the peak."""
    dataset, resident = Dataset.of(load_corpus(data)), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = ResultsFolder.open(scratch)
        folder.create()
        for seed in range(seeds):
            run = Run(Config.resolve(keys | {"seed": seed}), dataset.name, dataset.fingerprint)
            backend = Backend.choose(run.config, CPU)
            with ThreadPoolExecutor(1) as thread:
                row = (
                    thread.submit(list, train_run(run, dataset, folder, backend, ""))
                    .result()[-1]
                    .row
                )
            assert row["status"] == "finished", row
            resident.append(psutil.Process().memory_info().rss / 1e6)
    return resident, peak_megabytes()


def spawned_trials(data: str, keys: dict[str, Any], seeds: int) -> tuple[list[float], float]:
    """In a process that starts from nothing, so that all its libraries count."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(trials, data, keys, seeds).result()


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "raybeam", "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parts = ["sentences", "length", "labels", "k", "trial", "reuse", "help"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="the corpus of the whole trial")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()

    for axis, small, large, others in CASES:
        if axis in options.only:
            (seconds, megabytes), (more_seconds, more_megabytes) = (
                in_processes(1, one_epoch, *(USUAL | others | {axis: size}).values())[0]
                for size in (small, large)
            )
            print(
                f"{axis} {small:,} to {large:,}{''.join(f', {k}={v}' for k, v in others.items())}: "
                f"{seconds:.1f} to {more_seconds:.1f} s (×{more_seconds / seconds:.1f}), "
                f"{megabytes:.0f} to {more_megabytes:.0f} MB (×{more_megabytes / megabytes:.1f})"
            )
    if "trial" in options.only:
        _, peak = spawned_trials(options.data, {"model": "main", "beam_size": 8, "epochs": 1}, 1)
        print(f"A trial of main at k=8: {peak:.0f} MB at its peak")
    if "reuse" in options.only:
        resident, _ = spawned_trials("toy", {"beam_size": 2, "epochs": 1, "hidden_dim": 32}, 50)
        after = ", ".join(f"{resident[n - 1]:.0f} MB after {n}" for n in (1, 10, 25, 50))
        print(f"Runs in one process: {after}")
    if "help" in options.only:
        print(f"raybeam --help: {median(help_seconds() for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main()
