"""Time the presets of the seq2seq search space against teacher forcing, in turns.

    python -m benchmarks.seq2seq MODEL PAIRS

All presets start from the weights of MODEL, which was trained on the folder PAIRS. An untrained
model would mislead, since its outputs do not end where a trained one's do.
"""

import argparse
from functools import partial

import numpy as np
import torch

from benchmarks.measuring import seconds_in_turns
from raybeam.config import recipes
from raybeam.data.batching import minibatches, spread_over_lengths
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.inference.predictor import Predictor
from raybeam.runtime.backend import Backend
from raybeam.training.trainer import Trainer

PRESETS = "log_likelihood", "dagger", "bso", "beam_dagger"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("pairs")
    parser.add_argument("--batches", type=int, default=60)
    options = parser.parse_args()

    trained, backend = Predictor.load(options.model), Backend(torch.device("cpu"))
    dataset = Dataset.of(load_corpus(options.pairs, trained.card.reading))
    trainers = {}
    for preset in PRESETS:
        config = trained.card.config.model_copy(update=recipes.PRESETS[preset] | {"init": None})
        trainers[preset] = Trainer(config, dataset, backend)
        trainers[preset].model.load_state_dict(trained.pipeline.model.state_dict())

    lengths = dataset.splits["train"].lengths
    batches = minibatches(lengths, trained.card.config.batch_size, np.random.default_rng(0))
    batches = spread_over_lengths(batches, lengths, options.batches)
    updates = {preset: partial(trainer.update, lr=0.0) for preset, trainer in trainers.items()}
    with backend.arithmetic():
        seconds = seconds_in_turns(updates, batches)

    for preset in PRESETS:
        speed, ratio = (
            sum(map(len, batches)) / seconds[preset],
            seconds[preset] / seconds[PRESETS[0]],
        )
        print(f"{preset:15} {speed:5,.0f} pairs/s  {ratio:.2f} times teacher forcing's time")
    print(f"k=4 over k=1, both with continue: {seconds['beam_dagger'] / seconds['dagger']:.2f}")


if __name__ == "__main__":
    main()
