"""The compiled core in each form that this machine can run, and the plain path to compare with."""

import os
from dataclasses import replace

import numpy as np
import torch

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
        name: torch.zeros_like(p) if p.grad is None else scale * p.grad
        for name, p in trainer.model.named_parameters()
    }
    return {
        "loss": result.loss.detach(),
        "steps": result.steps,
        "up": result.cost_increases,
    } | gradients
