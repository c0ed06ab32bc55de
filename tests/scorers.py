"""Scorers small enough to reason about, and shorthand for searching with them."""

import torch
from torch.nn.utils.rnn import pad_sequence

from raybeam import decode
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.search.rollout import rollout
from raybeam.tasks.tagging import Tagging


class TinyScorer:
    """Raw outputs X[t] + W·h, where h starts at zero and becomes tanh(A·h + E[y]) after label y."""

    def __init__(self, A, E, W):
        self.A, self.E, self.W = A, E, W

    @classmethod
    def random(cls, labels, hidden=3):
        shapes = (hidden, hidden), (labels, hidden), (labels, hidden)
        return cls(*(torch.randn(shape, requires_grad=True) for shape in shapes))

    @classmethod
    def memoryless(cls, labels):
        """Raw outputs X[t], whatever came before."""
        return cls(torch.zeros(1, 1), torch.zeros(labels, 1), torch.zeros(labels, 1))

    def start(self, X):
        return X, X.new_zeros(len(X), 1, len(self.A))

    def score(self, state, step):
        X, h = state
        return X[:, step, None] + h @ self.W.T

    def advance(self, state, parent, move):
        X, h = state
        return X, torch.tanh(h.take_along_dim(parent[..., None], 1) @ self.A.T + self.E[move])


def batch_of(Xs, golds, task=Tagging, padding=0.0):
    X = pad_sequence(Xs, batch_first=True, padding_value=padding)
    gold = pad_sequence([torch.as_tensor(gold) for gold in golds], batch_first=True)
    return X, task(gold, torch.tensor([len(gold) for gold in golds]), X.shape[2])


def roll(scorer, batch, strategy, loss, beam_size, **options):
    options |= {"strategy": STRATEGIES[strategy], "loss": LOSSES[loss], "beam_size": beam_size}
    return rollout(scorer, *batch, **options)


def decoded(scorer, batch, beam_size, scoring="accumulated"):
    rows = decode(scorer, *batch, beam_size=beam_size, scoring=scoring).tolist()
    return [[move for move in row if move != -1] for row in rows]


def gradients(loss, *tensors):
    return torch.autograd.grad(loss, tensors, retain_graph=True, materialize_grads=True)
