"""The compiled core in each form that this machine can run, and the plain path to compare with."""

import os
from dataclasses import replace

import numpy as np
import torch

from raybeam.data.corpus import Sentence
from raybeam.data.encoding import Dataset, Split
from raybeam.kernels.build import InstructionSet, runnable

INSTRUCTION_SETS = runnable()
if os.environ.get("RAYBEAM_TEST_ALL_SHAPES"):
    # The vector widths and tiles of the other processors, in this one's plainest instructions.
    shapes = {(one.lanes, one.registers) for one in INSTRUCTION_SETS}
    for lanes, registers in sorted({(4, 32), (8, 16), (16, 32)} - shapes):
        INSTRUCTION_SETS.append(InstructionSet(f"shape{lanes}x{registers}", (), lanes, registers))


def paths(trainer, precision="float32"):
    """The plain path over the trainer's model, and then the core in each instruction set."""
    yield replace(trainer.backend, core=None).path(trainer.pipeline)
    for instructions in INSTRUCTION_SETS:
        yield replace(trainer.backend, core=instructions, precision=precision).path(
            trainer.pipeline
        )


def outcome(trainer, path, rows=range(6)):
    """Each sentence's totals, and each parameter's gradient."""
    trainer.model.zero_grad()
    torch.manual_seed(0)
    result = path.backward(trainer.splits["train"].batch(np.array(rows)), trainer._arguments)
    scale = trainer.config.batch_size
    gradients = {
        name: torch.zeros_like(p) if p.grad is None else scale * p.grad.to_dense()
        for name, p in trainer.model.named_parameters()
    }
    return {
        "loss": result.loss.detach(),
        "steps": result.steps,
        "up": result.cost_increases,
    } | gradients


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        found, expected = ours[name].numpy(), expected.numpy()  # far quicker than assert_close
        noise = 2e-5 * abs(expected).max(initial=1)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
        assert np.allclose(found, expected, rtol=1e-4, atol=noise), name


def dataset_for(task, rng, lengths):
    """Generated sentences, with any trees or any order of span labels, well-formed or not."""
    names = rng.choice(
        {
            "tagging": [[f"L{i}" for i in range(7)]],
            "spans": [["O", "B-X", "I-X", "B-Y", "I-Y", "I-Z"], ["O", "B-X", "I-X", "E-X", "S-X"]],
            "parsing": [["root", "obj", "det"], ["dep"], ["obj", "det"]],
        }[task]
    )

    def sentence(labels):
        order, heads = rng.sample(range(len(labels)), len(labels)), [0] * len(labels)
        for n, word in enumerate(order[1:], 1):
            heads[word] = rng.choice(order[:n]) + 1
        words = rng.choices(["a", "The", "cats", "cat", "sat", "12", "on"], k=len(labels))
        tags = rng.choices("XYZ", k=len(labels))
        return Sentence(words, tags, labels, heads if task == "parsing" else ())

    sentences = [*(sentence(rng.choices(names, k=n)) for n in lengths), sentence(names)]
    splits = {"train": Split(sentences), "dev": Split(sentences[:-1])}
    return Dataset("generated", "0" * 16, splits)


def stable_best(scores, n):
    return scores.flatten(1).argsort(descending=True, stable=True)[:, :n]
