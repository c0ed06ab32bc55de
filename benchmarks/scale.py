"""What a sweep costs besides its training, and how trials are placed on a cluster's GPUs.

python -m benchmarks.scale [--only overhead placement] [--seeds N] [--epochs N] [--keep DIR]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.simulated_cluster import simulated_cluster
from raybeam.data.reading import DataRequest
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.syntax import load_space
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.runner import run_sweep
from raybeam.training.events import Event
from raybeam.training.progress import Progress

NEAR_EMPTY = ["word_dim=2", "pos_dim=2", "label_dim=2", "hidden_dim=2"]
RAYBEAM = [sys.executable, "-m", "raybeam"]


def near_empty_corpus(scratch: Path) -> str:
    (scratch / "tiny").mkdir(exist_ok=True)
    for split, words in ("train", ["a", "b"]), ("dev", ["b", "a"]):
        line = json.dumps({"words": words, "postags": ["X", "Y"], "supertags": ["p", "q"]})
        (scratch / f"tiny/{split}.jsonl").write_text(f"{line}\n{line}\n")
    return str(scratch / "tiny")


def timed(command: list[str]) -> tuple[float, float]:
    """Seconds of wall time, and of the processor in the command's own process."""
    started, busy = time.perf_counter(), 0.0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.status() != psutil.STATUS_ZOMBIE:
        busy = sum(process.cpu_times()[:2])
        time.sleep(0.05)
    assert process.wait() == 0, command
    return time.perf_counter() - started, busy


def overhead(scratch: Path, options: argparse.Namespace) -> None:
    """`paper` has 160 configurations, of which a quarter train for twice the epochs."""
    runs, out = 160 * options.seeds, str(scratch / "overhead")
    sweep = [*RAYBEAM, "sweep", "paper", *NEAR_EMPTY, f"epochs={options.epochs}"]
    sweep += ["--seeds", str(options.seeds), "--data", near_empty_corpus(scratch), "--out", out]
    wall, driver = timed(sweep)
    print(
        f"{runs} runs: {wall:.0f} s, {wall / runs:.3f} s a run, {driver / runs:.3f} in the driver"
    )

    read = f"import pandas; assert len(pandas.read_parquet({out + '/runs'!r})) == {runs}"
    commands = {
        "status": [*RAYBEAM, "status", out],
        "report": [*RAYBEAM, "report", out],
        "a sweep with nothing to do": sweep,
        "pandas.read_parquet": [sys.executable, "-c", read],
    }
    for name, command in commands.items():
        seconds = sorted(timed(command)[0] for _ in range(3))[1]
        print(f"With {runs} runs stored, {name}: {seconds:.1f} s")


def placement(scratch: Path, options: argparse.Namespace) -> None:
    """Four nodes of four GPUs. Prints how many trials each GPU held at once, at most."""
    most = Counter[str]()

    class Counting(Progress):
        def on(self, event: Event) -> None:
            super().on(event)
            most.update(Counter(running.place for running in self.running.values()) - most)

    space = load_space("quickstart").override({"epochs": [2], "hidden_dim": [8]}, seeds=20)
    with simulated_cluster() as cluster:
        for _ in range(4):
            cluster.add_node(cores=8, gpus=4)
        for share in 1, 0.5:
            most.clear()
            out = str(scratch / f"share-{share}")
            plan = Plan.of(space, [DataRequest("toy")], out)
            run_sweep(plan, Placement(cluster.address, share), ComputeOptions(), Counting())
            assert not plan.missing()
            held = f"{min(most.values())} to {max(most.values())}"
            print(f"Share {share}: {len(most)} of 16 GPUs used, each by {held} trials at once")


def main() -> None:
    parts = {"overhead": overhead, "placement": placement}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3, help="each adds 160 runs")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.keep or Path(temporary)
        scratch.mkdir(exist_ok=True)
        for name in options.only:
            parts[name](scratch, options)


if __name__ == "__main__":
    main()
