"""Comparing a fast way to compute with the plain one, on the machine that is about to use it."""

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.kernels.build import InstructionSet
from raybeam.kernels.core import Core
from raybeam.models.base import Sizes
from raybeam.models.taggers import Simplified
from raybeam.search.entry import rollout
from raybeam.tasks.tagging import Tagging


@torch.inference_mode(False)
@torch.enable_grad()
def core_agrees(instructions: InstructionSet) -> bool:
    """Return whether the core gets a small batch's gradient right, with each kind of product.

    The beam follows the oracle, so that rounding cannot change the hypotheses.
    """
    generator = torch.Generator().manual_seed(0)
    with torch.random.fork_rng(devices=[]):
        model = Simplified(Sizes(70, 70, 70, word_dim=5, pos_dim=2, label_dim=3, hidden_dim=80))
    model.initialize(generator)

    def error(sentences: int, bfloat16: bool) -> Tensor:
        words, postags, labels = torch.randint(70, (3, sentences, 3), generator=generator)
        batch = Batch(words, postags, labels, lengths := torch.full((sentences,), 3))
        core, task = Core(model, instructions, bfloat16), Tagging(labels, lengths, 70)
        loss = rollout(model, batch, task, beam_size=7, strategy="oracle").loss.sum()
        expected = torch.autograd.grad(loss, core.trained)
        difference = [-gradient for gradient in expected]
        core.rollout(batch, beam_size=7, strategy="oracle")
        core.add_gradients(difference)
        return torch.nn.utils.get_total_norm(difference) / torch.nn.utils.get_total_norm(expected)

    return bool(error(1, False) < 1e-4 and error(4, False) < 1e-4 and error(4, True) < 0.02)
