"""What more threads gain in training and predicting with the defaults, beside what they could.

python -m benchmarks.threads --data DIR [--label LABEL] [--threads N]
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

import torch

import raybeam
from benchmarks.speed import spread
from raybeam.config.keys import Config
from raybeam.data.encoding import Dataset
from raybeam.inference.predictor import CPU
from raybeam.kernels.core import Core
from raybeam.runtime.backend import Backend
from raybeam.runtime.host import usable_cores
from raybeam.tasks.corpora import profile_of
from raybeam.training.timing import TimedBatches
from raybeam.training.trainer import Trainer


def seconds_of(work: Callable[[], object]) -> tuple[float, float]:
    """Return the wall time, and the share of it outside the core, which one thread must do."""
    call, inside = Core.call, []

    def timed_call(*arguments: Any) -> None:
        started = time.perf_counter()
        call(*arguments)
        inside.append(time.perf_counter() - started)

    with patch.object(Core, "call", timed_call):
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
    return seconds, 1 - sum(inside) / seconds


def multiply(threads: int, products: int = 960) -> None:
    """Work that shares nothing, and so shows whether the cores are whole ones."""
    matrix = torch.rand(256, 256)
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=[1]) as pool:
        list(
            pool.map(
                lambda _: all(len(matrix @ matrix) for _ in range(products // threads)),
                range(threads),
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="a folder or a built-in corpus")
    parser.add_argument("--label", help="as for raybeam train")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    corpus = raybeam.load_corpus(options.data, label=options.label)
    dataset, text = Dataset.of(corpus), [s.words for s in corpus.splits["dev"]]
    config = Config.resolve({}, profile_of(dataset))
    sample = TimedBatches(dataset, config.batch_size, sentences=1024)
    with tempfile.TemporaryDirectory() as scratch:
        model = raybeam.train(data=corpus, epochs=1, out=scratch, progress=False).model

    def train(trainer: Trainer) -> None:
        with trainer.backend.arithmetic():
            list(sample.updates(trainer))

    def predict(threads: int) -> None:
        torch.set_num_threads(threads)
        model.beams(text)

    counts = 1, options.threads
    trainers = (Trainer(config, dataset, Backend.choose(config, CPU, threads=n)) for n in counts)
    works = {
        "independent products": [partial(multiply, n) for n in counts],
        "training": [partial(train, trainer) for trainer in trainers],
        "predicting": [partial(predict, n) for n in counts],
    }
    gains, serial = defaultdict(list), defaultdict(list)
    for _ in range(1 + options.rounds):  # the first is a warm-up
        for name, pair in works.items():
            (one, share), (many, _) = map(seconds_of, pair)
            gains[name].append(one / many)
            serial[name].append(share)
    for name in works:
        share = median(serial[name][1:])
        limits = ", ".join(f"{1 / (share + (1 - share) / n):.1f} with {n}" for n in (2, 16))
        amdahl = f"; {share:.0%} is serial, which allows {limits}" * (share < 1)
        print(f"{name}: {spread(gains[name][1:], '.2f')} times with {options.threads}{amdahl}")


if __name__ == "__main__":
    main()
