"""Small taggers and corpora."""

import random
from contextlib import closing

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from raybeam.config.keys import Config
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset
from raybeam.runtime.backend import Backend
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.search.rollout import rollout
from raybeam.spaces.references import read_value
from raybeam.training.run import train_run
from raybeam.training.trainer import Trainer

SMALL = {"hidden_dim": 8, "word_dim": 5, "pos_dim": 3, "label_dim": 4, "precision": "float32"}
TAGGERS = "main", "simplified"
CPU = Backend(torch.device("cpu"))  # the plain path


KNOWN_RESULTS = {}


class KnownShapes(TorchDispatchMode):
    """torch is slow to work out a meta tensor's shape, so each distinct call is made only once.

    It also refuses the `bmm` that torch 2.13 would compile with Triton on a GPU: an outer product.
    """

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        assert operator is not torch.ops.aten.bmm.default or args[0].shape[2] > 1, "needs Triton"
        if operator.is_view or operator._schema.is_mutable:
            return operator(*args, **kwargs or {})
        given = (
            (x.device, x.dtype, x.shape, x.stride()) if torch.is_tensor(x) else x for x in args
        )
        if known := KNOWN_RESULTS.get(call := (operator, repr([*given, kwargs]))):
            return torch.empty_strided(*known[:2], dtype=known[2], device="meta")
        result = operator(*args, **kwargs or {})
        if torch.is_tensor(result) and result.is_meta and "tensor(" not in call[1]:
            KNOWN_RESULTS[call] = result.shape, result.stride(), result.dtype
        return result


def config_of(keys, corpus=None):
    """Keys as a user gives them, with files and objects among the values."""
    return Config.resolve({key: read_value(key, value) for key, value in keys.items()}, corpus)


def random_dataset(labels=7, lengths=(5, 1, 9, 3, 9, 6)):
    """Sentences of the given lengths, and after them one that holds every label."""
    rng = random.Random(0)
    names = [f"L{i}" for i in range(labels)]
    rows = [*(rng.choices(names, k=length) for length in lengths), names]
    sentences = [
        Sentence(rng.choices("abcdefg", k=len(row)), rng.choices("XYZ", k=len(row)), row)
        for row in rows
    ]
    return Dataset.of(Corpus("random", {"train": sentences, "dev": sentences[:-1]}))


def small_trainer(dataset=None, backend=None, **keys):
    config = config_of(SMALL | keys)
    return Trainer(
        config, dataset or random_dataset(), backend or Backend.choose(config, CPU.device)
    )


def search_arguments(trainer, rows=range(6)):
    batch = trainer.splits["train"].batch(np.array(rows))
    return batch, trainer.pipeline.task(batch)


def losses_and_gradients(trainer, scorer, rows=range(6)):
    """Each sentence's loss, and the gradient of their sum by parameter name."""
    config = trainer.config
    losses = rollout(
        scorer,
        *search_arguments(trainer, rows),
        beam_size=config.beam_size,
        strategy=STRATEGIES[config.strategy],
        loss=LOSSES[config.loss],
        accumulate_scores=config.accumulate_scores,
        update_rule=config.update_rule,
    ).loss
    trained = {name: p for name, p in trainer.model.named_parameters() if p.requires_grad}
    return losses, torch.autograd.grad(losses.sum(), trained, materialize_grads=True)


def trained(updater, epoch):
    """Train a whole epoch, and return its statistics."""
    updates = updater.train_epoch(epoch)
    while True:
        try:
            next(updates)
        except StopIteration as end:
            return end.value


def train_and_record(run, dataset, folder, backend, on=lambda event: None):
    """Return the run's row. An error in `on` stops it."""
    with closing(train_run(run, dataset, folder, backend, "here")) as events:
        for event in events:
            on(event)
    return event.row
