"""Training and decoding speed, as multiples of the one-sentence-at-a-time baseline.

python -m benchmarks.speed --data DATA [--device cuda] [--processes N]
"""

import argparse
import itertools
import json
import platform
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from threading import Barrier
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import arithmetic, baseline
from benchmarks.measuring import CONTEXT, in_processes, peak_megabytes
from raybeam.config.keys import Config
from raybeam.console.terminal import print_table
from raybeam.data.batching import minibatches, spread_over_lengths
from raybeam.data.corpus import Corpus
from raybeam.data.encoding import Dataset, Ints
from raybeam.data.sources import load_corpus
from raybeam.kernels import build
from raybeam.runtime.backend import Backend
from raybeam.training.trainer import Trainer

BASELINE_SENTENCES = 150
STUDY_TOKENS = 2e9  # the paper's 480 runs on EWT


class Measurement(NamedTuple):
    tokens_per_second: float
    share_of_limit: float | None = None
    megabytes: float | None = None
    precision: str = "float32"


def write_for_baseline(corpus: Corpus, folder: str) -> Path:
    """Write the training split in the only format that the baseline reads."""
    path, fields = Path(folder, "train.jsonl"), ("words", "postags", "supertags")
    rows = (dict(zip(fields, sentence[:3], strict=True)) for sentence in corpus.splits["train"])
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def measure_baseline(
    train: Path, model: str, k: int, device: str, sentences: int = BASELINE_SENTENCES
) -> dict[str, Measurement]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    corpus, sizes = baseline.read_corpus(train)
    sample = random.Random(0).sample(corpus, min(sentences, len(corpus)))
    network = baseline.Model(model == "main", *sizes).to(device)
    rates = baseline.measure(network, [sentence.to(device) for sentence in sample], k)
    return {work: Measurement(rates[f"{work}_tokens_per_s"]) for work in ("train", "decode")}


def measure_raybeam(
    config: Config, dataset: Dataset, options: argparse.Namespace, together: Barrier
) -> dict[str, Measurement]:
    """Train on minibatches drawn from a real epoch, then decode the dev split.

    Decoding is batched alike under every recipe, so it is measured once.
    """
    backend = Backend.choose(
        config, torch.device(options.device), options.cuda_graphs, options.plain
    )
    on_gpu = backend.device.type == "cuda"
    lengths = dataset.splits["train"].lengths
    batches = minibatches(lengths, config.batch_size, np.random.default_rng(0))
    if config.batch_size == 1 or not on_gpu:
        batches = spread_over_lengths(batches, lengths, 16 if config.batch_size > 1 else 150)

    def train(some: Sequence[Ints]) -> int:
        for sentences in some:
            trainer.update(sentences, config.lr)
        return sum(int(lengths[sentences].sum()) for sentences in some)

    def decode(split: str) -> int:
        return int(trainer.evaluate(split).measures.counts["tokens"].sum())

    def timed(work: Callable[[], int], passes: int) -> Measurement:
        trainer.parameters[0].sum().item()  # waits for the device
        together.wait()
        started = time.perf_counter()
        tokens = work()
        trainer.parameters[0].sum().item()
        rate = tokens / (time.perf_counter() - started)
        flops = passes * arithmetic.flops_per_token(config, len(dataset.vocabulary().labels))
        megabytes = torch.cuda.max_memory_reserved() / 1e6 if on_gpu else peak_megabytes()
        return Measurement(rate, rate * flops / matrix_speed, megabytes, backend.precision)

    with backend.arithmetic():
        trainer = Trainer(config, dataset, backend)
        matrix_speed = arithmetic.flops_per_second(backend)
        # A GPU records a graph for each shape. A CPU only has to claim its memory.
        train(batches if on_gpu else [max(batches, key=lambda rows: lengths[rows].sum())])
        results = {"train": timed(lambda: train(batches), passes=3)}
        if config.recipe == options.recipe[0] and config.loss == options.loss[0]:
            if on_gpu:
                decode("dev")
            results["decode"] = timed(lambda: decode("dev"), passes=1)
    return results


def run_rounds(options: argparse.Namespace) -> dict[tuple, list[Measurement]]:
    """Take turns, so that a slow spell of the machine hits both sides of a ratio."""
    corpus, results = load_corpus(options.data), defaultdict(list)
    dataset = Dataset.of(corpus)
    with CONTEXT.Manager() as manager, tempfile.TemporaryDirectory() as scratch:
        train = write_for_baseline(corpus, scratch)
        together = manager.Barrier(options.processes)
        for _, model, k in itertools.product(range(options.rounds), options.model, options.k):
            arguments = train, model, k, options.device
            for work, measurement in in_processes(1, measure_baseline, *arguments)[0].items():
                results[work, model, k, "baseline", ""].append(measurement)
            for recipe, loss in itertools.product(options.recipe, options.loss):
                keys = {"model": model, "beam_size": k, "recipe": recipe, "loss": loss}
                keys["strategy"] = options.strategy
                if options.precision and recipe != "paper":
                    keys["precision"] = options.precision
                arguments = Config.resolve(keys), dataset, options, together
                each = in_processes(options.processes, measure_raybeam, *arguments)
                for work in each[0]:
                    rates, shares, megabytes, precisions = zip(
                        *(r[work] for r in each), strict=True
                    )
                    total = Measurement(sum(rates), sum(shares), max(megabytes), precisions[0])
                    results[work, model, k, recipe, loss if work == "train" else ""].append(total)
    return results


def report(results: dict[tuple, list[Measurement]]) -> None:
    rows = []
    for case in sorted(results, key=lambda case: case[0] == "decode"):
        rates, shares, megabytes, precisions = zip(*results[case], strict=True)
        yardstick = results[*case[:3], "baseline", ""]
        ratios = [rate / b.tokens_per_second for rate, b in zip(rates, yardstick, strict=True)]
        figures = ["", "", ""]
        if case[3] != "baseline":
            figures = [spread(ratios, ".1f"), f"{median(shares):.0%}", f"{max(megabytes):.0f}"]
        rows.append([*case, precisions[0], spread(rates, ",.0f"), *figures])
    header = "work", "model", "k", "recipe", "loss", "precision", "tokens/s"
    print_table([*header, "× baseline", "of limit", "peak MB"], rows)


def spread(values: Sequence[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}}–{max(values):{style}})"


def describe(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    capabilities = torch.cpu.get_capabilities()
    name = capabilities.get("cpu_name") or platform.machine()
    return f"{name} ({build.candidates()[0].name})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="a folder or a built-in corpus")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--processes", type=int, default=1, help="at once; their rates add up")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model", nargs="+", default=["simplified", "main"])
    parser.add_argument("--k", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--loss", nargs="+", default=["log_neighbors", "margin_last"])
    parser.add_argument("--recipe", nargs="+", default=["fast", "paper"])
    parser.add_argument("--precision", help="for all recipes but paper")
    parser.add_argument("--strategy", default="continue")
    parser.add_argument("--plain", action="store_true", help="without the compiled core")
    parser.add_argument("--cuda-graphs", action="store_true")
    options = parser.parse_args()

    print(f"{describe(options.device)}, torch {torch.__version__}, one thread a process")
    print(f"Medians and ranges over {options.rounds} rounds; processes: {options.processes}\n")
    results = run_rounds(options)
    report(results)
    print()
    for recipe in options.recipe:
        cases = [case for case in results if case[0] == "train" and case[3] == recipe]
        pace = np.mean([1 / median(m.tokens_per_second for m in results[case]) for case in cases])
        hours = STUDY_TOKENS * pace / 3600
        print(f"The study's training at the mean pace of recipe={recipe} here: {hours:.2f} hours")


if __name__ == "__main__":
    main()
