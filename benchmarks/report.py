"""The processor time of `raybeam report`, imports included, on generated results of 500 runs.

python -m benchmarks.report [--only grid search paper] [--keep DIR]
"""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.spaces.syntax import load_space
from raybeam.store.schema import Row
from raybeam.sweeps.plan import Plan

SPACES = {  # each with its corpora
    "grid": (
        """
        strategy: [continue, reset, stop, oracle, reset_multiple]
        beam_size: [1, 2, 4, 8, 16]
        lr: [0.001, 0.003, 0.01, 0.03, 0.1]
        seed: [0, 1]
        """,
        ["first", "second"],
    ),
    "search": (
        """
        lr: {loguniform: [0.001, 0.1]}
        batch_size: {choice: [8, 16, 32]}
        weight_decay: {uniform: [0, 0.3]}
        search: {samples: 500, scheduler: asha}
        """,
        ["first"],
    ),
    "paper": ("union: paper", ["first"]),  # 480 runs
}
TOKENS = np.random.default_rng(0).integers(1, 30, 2000)  # of each dev sentence


def generated_rows(run: Run, prunes: bool) -> dict[str, list[Row]]:
    """Make up a run's rows. A wider beam helps, and so does a learning rate near 0.01."""
    config, rng = run.config, np.random.default_rng(int(run.id, 16))
    chance = 0.85 - 0.04 / config.beam_size - 0.04 * math.log10(config.lr / 0.01) ** 2
    correct = rng.binomial(TOKENS, chance - 0.01 * (config.strategy != "continue"))
    accuracy, is_pruned = correct.sum() / TOKENS.sum(), prunes and chance < rng.uniform(0.82, 0.86)
    trained = int(rng.choice([1, 1, 4])) if is_pruned else config.epochs
    seconds = (2 + config.beam_size) * (1 + 8 / config.batch_size)
    epochs = [
        {"run_id": run.id, "epoch": epoch, "dev_accuracy": dev, "train_accuracy": dev + 0.05}
        | {"train_seconds": seconds * rng.uniform(0.95, 1.05)}
        for epoch in range(1, trained + 1)
        for dev in [accuracy * (1 - 0.2 * (1 - epoch / config.epochs) ** 3)]
    ]
    row = run.columns() | {"last_epoch": trained, "seconds": seconds * trained}
    if is_pruned:
        return {"epochs": epochs, "runs": [row | {"status": "pruned"}]}
    scores = {"dev_accuracy": accuracy, "test_accuracy": accuracy - 0.004, "best_epoch": trained}
    decodings = [("last", k) for k in (1, 2, 4, 8) if config.beam_size == 1]
    evals = [
        {"run_id": run.id, "checkpoint": checkpoint, "split": "dev", "decode_beam_size": k}
        | {"accuracy": accuracy, "correct": correct, "tokens": TOKENS}
        for checkpoint, k in [("best", config.beam_size), *decodings]
    ]
    return {
        "epochs": epochs,
        "evals": evals,
        "runs": [row | scores | {"status": "finished", "processor": "Abacus"}],
    }


def generate(space: Path, corpora: list[str], out: Path) -> int:
    toy = Dataset.of(load_corpus("toy"))
    datasets = [replace(toy, name=name, fingerprint=f"generated {name}") for name in corpora]
    plan = Plan.of(load_space(str(space)), datasets, str(out), "generated")
    plan.record()
    for run in plan.runs:
        for table, rows in generated_rows(run, plan.prunes).items():
            plan.folder.table(table).write(run.id, rows)
    plan.folder.cache_tables()
    return len(plan.runs)


def processor_seconds(command: list[str]) -> float:
    """The user and system time of a command and of all the processes that it starts."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SPACES, default=SPACES)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := options.keep or Path(temporary)).mkdir(exist_ok=True)
        for name in options.only:
            (space := scratch / f"{name}.yaml").write_text(SPACES[name][0])
            runs = generate(space, SPACES[name][1], out := scratch / name)
            seconds = processor_seconds([sys.executable, "-m", "raybeam", "report", str(out)])
            print(f"{name}, {runs} runs: {seconds:.1f} s")


if __name__ == "__main__":
    main()
