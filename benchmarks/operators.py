"""Operator calls for each step of the search: for a stack of the paper's, and for its runs alone.

python -m benchmarks.operators
"""

from collections.abc import Sequence
from statistics import mean
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.console.terminal import print_table
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset
from raybeam.runtime.backend import Backend
from raybeam.spaces.syntax import load_space, parse_assignments
from raybeam.stacking.loads import form_stacks
from raybeam.stacking.stack import Stack
from raybeam.training.trainer import Trainer

WORDS = 16  # about the mean length in EWT
SMALL = {"hidden_dim": 8, "word_dim": 4, "pos_dim": 2, "label_dim": 4}  # the count is the same


class Operators(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        return operator(*args, **(kwargs or {}))


def paper_runs(*keys: str) -> list[Run]:
    """Return the distinct runs of the `paper` space, with such overrides as `recipe=paper`."""
    points = load_space("paper").override(parse_assignments(keys)).points()
    return list({run.id: run for run in (Run(point.config, "", "") for point in points)}.values())


def paper_stacks(*keys: str) -> list[list[Config]]:
    stacks = form_stacks(runs := paper_runs(*keys), most=lambda run: len(runs))
    return [[run.config for run in stack] for stack in stacks]


def operator_calls(configs: Sequence[Config], stacked: bool) -> float:
    """Count the calls of a whole update on one generated sentence, and divide by its words."""
    words = [str(i) for i in range(WORDS)]
    sentences = [Sentence(words, words, words)]
    dataset = Dataset.of(Corpus("generated", {"train": sentences, "dev": sentences}))
    small, cpu = [c.model_copy(update=SMALL) for c in configs], Backend(torch.device("cpu"))
    updater = Stack(small, dataset, cpu) if stacked else Trainer(*small, dataset, cpu)
    with Operators() as operators:
        updater.update(np.array([0]), updater.learning_rate(1, 0.5))
    return operators.calls / WORDS


def main() -> None:
    rows = []
    for stack in paper_stacks("recipe=paper", "seed=0", "beam_size=1,8"):
        alone = mean(operator_calls([config], stacked=False) for config in stack)
        stacked = operator_calls(stack, stacked=True)
        figures = f"{alone:.0f}", f"{stacked:.0f}", f"1/{alone * len(stack) / stacked:.1f}"
        rows.append([stack[0].model, stack[0].beam_size, len(stack), *figures])
    print_table(["model", "k", "runs", "a run alone", "the stack", "for each run"], sorted(rows))


if __name__ == "__main__":
    main()
