"""How long a sweep would take, from timing a little of it."""

import time
from collections.abc import Sequence
from functools import partial
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch

from raybeam import plugin_files
from raybeam.config import Run
from raybeam.data.batching import minibatches, spread_over_lengths
from raybeam.data.encoding import Dataset
from raybeam.runtime.backend import Backend
from raybeam.sweeps.machines import Machines
from raybeam.sweeps.plan import work
from raybeam.training.trainer import Trainer

TIMED_RUNS = 6
TIMED_SENTENCES = 32  # at least, of each
DECODING_COST = 0.4  # of a token, as a share of training on it


class Estimate(NamedTuple):
    hours: float
    trials_at_once: int


def estimate(
    runs: Sequence[Run],
    dataset: Dataset,
    machines: Machines,
    gpu_share: float,
    cuda_graphs: bool,
    most_at_once: int,
) -> Estimate:
    """Supposes that all nodes are as quick as the largest, and that no trial slows another."""
    node = max(machines.nodes, key=lambda node: node.trials_at_once(gpu_share))
    at_once = min(machines.capacity(gpu_share), most_at_once)

    # Timing runs at even steps of the summed work weighs each kind by its part in the whole.
    works = np.array([work(run.config) for run in runs])
    marks = (np.arange(TIMED_RUNS) + 0.5) / TIMED_RUNS * works.sum()
    timed = [runs[i] for i in works.cumsum().searchsorted(marks)]
    seconds = {
        run: node.call(
            partial(run_seconds, run, run.plugin_files(), dataset, gpu_share > 0, cuda_graphs),
            gpu_share,
        )
        for run in dict.fromkeys(timed)
    }
    pace = mean(seconds[run] / work(run.config) for run in timed)
    return Estimate(pace * max(works.sum() / at_once, works.max()) / 3600, at_once)


def run_seconds(
    run: Run,
    sources: set[plugin_files.PluginFile],
    dataset: Dataset,
    on_gpu: bool,
    cuda_graphs: bool,
) -> float:
    """Time a few minibatches, from short to long, and scale up to the whole run."""
    plugin_files.register(sources)
    config, lengths = run.config, dataset.splits["train"].lengths
    batches = minibatches(lengths, config.batch_size, np.random.default_rng(0))
    batches = spread_over_lengths(batches, lengths, max(4, TIMED_SENTENCES // config.batch_size))
    backend = Backend.choose(config, torch.device("cuda" if on_gpu else "cpu"), cuda_graphs)
    with backend.arithmetic():
        trainer = Trainer(config, dataset, backend)
        for _ in "warm-up", "timed":
            started = time.perf_counter()
            for sentences in batches:
                trainer.update(sentences, config.lr)
            trainer.parameters[0].sum().item()  # waits for the device
            seconds = time.perf_counter() - started

    per_token = seconds / lengths[np.concatenate(batches)].sum()
    decoded = sum(trainer.splits[split].lengths.sum() for split in ("dev", "train_sample"))
    return float(config.epochs * per_token * (lengths.sum() + DECODING_COST * decoded))
