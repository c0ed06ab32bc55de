"""Layers and first weights that match DyNet's, the toolkit of the authors' program."""

from math import sqrt

import torch
from torch import Tensor, nn


class OptionalEmbedding(nn.Embedding):
    """An embedding that may have width 0, and then takes no part in the backward pass.

    On CUDA, that pass would read a null pointer: https://github.com/pytorch/pytorch/issues/189668
    """

    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids) if self.embedding_dim else self.weight.new_zeros(*ids.shape, 0)


class BiLSTM(nn.Module):
    """Both directions over padded sentences, with the padding always read last."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(input_dim, hidden_dim)
        self.leftward = nn.LSTM(input_dim, hidden_dim)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """[steps, batch, input_dim] and [batch] -> [steps, batch, 2 * hidden_dim]"""
        step = torch.arange(len(x), device=x.device).unsqueeze(1)
        mirror = torch.where(step < lengths, lengths - 1 - step, step).unsqueeze(2)

        def reverse(sequence: Tensor) -> Tensor:
            return sequence.gather(0, mirror.expand_as(sequence))

        return torch.cat([self.rightward(x)[0], reverse(self.leftward(reverse(x))[0])], dim=2)


@torch.no_grad()
def initialize_as_dynet(model: nn.Module, /, generator: torch.Generator) -> None:
    """Glorot-uniform matrices and embeddings, zero biases, and +1 on the LSTMs' forget gates."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if isinstance(module, nn.Embedding):
                # Glorot's rule for one vector: the size of the vocabulary plays no part.
                bound = sqrt(3 / max(module.embedding_dim, 1))
                parameter.uniform_(-bound, bound, generator=generator)
            elif parameter.dim() == 2:
                nn.init.xavier_uniform_(parameter, generator=generator)
            else:
                parameter.zero_()
            if name.startswith("bias_hh"):
                # torch gives an LSTM two biases, and to train both would double their rate.
                # This one is fixed, and holds the +1. The gates are input, forget, cell, output.
                parameter.requires_grad_(False).chunk(4)[1].fill_(1.0)
