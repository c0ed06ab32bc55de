"""The GPU tests, the speed of the plain path, of graphs and of stacks, and the study's time.

python -m benchmarks.gpu [KEY=VALUES ...] [--data DATA] [--recipe paper] [--device cpu] [--no-tests]

It needs no Ray. Keys override those of the `paper` space, as they do in `raybeam sweep`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch

from benchmarks.agreement import check_all
from benchmarks.operators import paper_runs
from benchmarks.speed import describe, measure_baseline, write_for_baseline
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.console.terminal import print_table
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.runtime.backend import Backend
from raybeam.runtime.host import memory_limit
from raybeam.runtime.memory import CUDA_CONTEXT_BYTES
from raybeam.stacking.loads import Load, deal, form_stacks
from raybeam.stacking.shapes import stacked_run_bytes
from raybeam.stacking.stack import check_stack, stack_backend
from raybeam.stacking.streams import MAX_STREAMS
from raybeam.stacking.timing import seconds_for_stacks
from raybeam.text import count, duration
from raybeam.training.timing import DECODING_COST, TimedBatches

Baseline = Callable[[str, int], float]  # its tokens a second, by model and beam size

TESTS = [str(Path(__file__).parents[1] / "tests" / name) for name in ("runtime", "stacking")]
METHOD = f"""
These are projections. The first seed's stacks are dealt to trials as a sweep on this one device
would deal them. Each trial is timed on a few minibatches from short to long, and again without the
runs that end early. The times are scaled to all tokens, epochs and seeds. A decoded token counts
as {DECODING_COST} of a trained one. Starting, checking and storing the runs are left out."""


@dataclass(frozen=True)
class Bench:
    dataset: Dataset
    device: torch.device
    sentences: int

    def sample(self, config: Config) -> TimedBatches:
        return TimedBatches(self.dataset, config.batch_size, self.sentences)

    def backend(self, config: Config) -> Backend:
        return stack_backend(config, on_gpu=self.device.type == "cuda")

    def seconds_for(self, stacks: Sequence[Sequence[Config]]) -> float:
        sampled = [(configs, self.sample(configs[0])) for configs in stacks]
        return seconds_for_stacks(sampled, self.backend(stacks[0][0]))

    def rates(self, stack: list[Config]) -> Iterator[tuple[str, float]]:
        """Yield each path's tokens a second, summed over its runs."""
        usual = stack[0].model_copy(update={"strategy": "continue", "loss": "log_neighbors"})
        sample, plain = self.sample(usual), Backend(self.device)
        yield "plain", sample.tokens / sample.seconds_for(usual, plain)
        if self.device.type == "cuda":
            yield (
                "graphs",
                sample.tokens / sample.seconds_for(usual, replace(plain, cuda_graphs=True)),
            )
        yield "a stack", len(stack) * sample.tokens / self.seconds_for([stack])

    def trials(self, runs: list[Run]) -> list[Load]:
        on_gpu = self.device.type == "cuda"
        free = torch.cuda.get_device_properties().total_memory if on_gpu else memory_limit()
        memory = 0.9 * free - CUDA_CONTEXT_BYTES
        need = cache(lambda run: stacked_run_bytes(run.config, self.dataset))
        stacks = form_stacks(runs, most=lambda run: max(1, int(memory / need(run))))
        return deal(stacks, 1, MAX_STREAMS, memory, need, lambda run: run.work)

    def projected_seconds(self, trial: Load, baseline: Baseline) -> float:
        """Also print the trial's speed: at first, and whenever some of its runs have ended."""
        total, stacks = 0.0, [[run.config for run in stack] for stack in trial.stacks]
        for done, end in pairwise(sorted({0, *(run.config.epochs for run in trial.runs)})):
            left = [on for stack in stacks if (on := [c for c in stack if c.epochs > done])]
            sample, seconds = self.sample(left[0][0]), self.seconds_for(left)
            slow = [sample.tokens / baseline(c.model, c.beam_size) for on in left for c in on]
            print(
                f"Epochs {done + 1} to {end}, {count(len(left), 'stack')} with {len(slow)} runs: "
                f"{len(slow) * sample.tokens / seconds:,.0f} tokens/s, "
                f"{sum(slow) / seconds:,.1f} times the baseline."
            )
            total += seconds / sample.share_of(end - done)
        return total


def report(bench: Bench, study: list[Run], baseline: Baseline) -> None:
    """Print each path's speed at the narrowest and the widest beam, and then the projection."""
    runs = [run for run in study if run.config.seed == study[0].config.seed]
    trials, rows = bench.trials(runs), []
    stacks = [[run.config for run in stack] for trial in trials for stack in trial.stacks]
    check_stack(stacks[0], bench.dataset, bench.backend(stacks[0][0]))
    by_shape = {(stack[0].model, stack[0].beam_size): stack for stack in stacks}
    widths = [k for _, k in by_shape]
    for (model, k), stack in sorted(by_shape.items()):
        if k in (min(widths), max(widths)):
            for path, rate in ("baseline", baseline(model, k)), *bench.rates(stack):
                rows.append([model, k, path, f"{rate:,.0f}", f"{rate / baseline(model, k):.1f}"])
    print_table(["model", "k", "path", "tokens/s", "× baseline"], rows)

    seconds = sum(bench.projected_seconds(trial, baseline) for trial in trials)
    sample, configs = bench.sample(runs[0].config), [run.config for run in runs]
    slow = sum(
        sample.tokens / sample.share_of(c.epochs) / baseline(c.model, c.beam_size) for c in configs
    )
    print(
        f"Projected time of the {len(study)} runs: {duration(seconds * len(study) / len(runs))}, "
        f"at {slow / seconds:,.1f} times the baseline's speed, summed over runs."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUES")
    parser.add_argument("--data", default="ud-ewt", help="a folder or a built-in corpus")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--sentences", type=int, default=32, help="that are timed, at least")
    parser.add_argument("--recipe", nargs="+", default=["paper", "fast"])
    parser.add_argument("--no-tests", action="store_true")
    options, started = parser.parse_intermixed_args(arguments), time.monotonic()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try this command without one, give --device cpu.")

    status = 0
    if not options.no_tests:
        tests = ["pytest", "-q", "-m", "gpu", "-k", "not as_on_the_cpu", *TESTS]  # which is next
        status = subprocess.run([sys.executable, "-m", *tests]).returncode
        status |= not check_all(torch.device(options.device))
    corpus = load_corpus(options.data)
    bench = Bench(Dataset.of(corpus), torch.device(options.device), options.sentences)
    print(f"\n{describe(options.device)}, torch {torch.__version__}, {corpus.name}")

    with tempfile.TemporaryDirectory() as scratch, Backend(bench.device).arithmetic():
        train = write_for_baseline(corpus, scratch)

        @cache
        def baseline(model: str, k: int) -> float:
            rates = measure_baseline(train, model, k, options.device, options.sentences)
            return rates["train"].tokens_per_second

        for recipe in options.recipe:
            print(f"\nrecipe={recipe}")
            report(bench, paper_runs(f"recipe={recipe}", *options.keys), baseline)
    print(METHOD, f"\n\nThis took {duration(time.monotonic() - started)}.")
    if status:
        print("The GPU tests FAILED, so trust none of these figures.")
    return status


if __name__ == "__main__":
    sys.exit(main())
