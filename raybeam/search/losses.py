"""What one beam is charged. Each function takes its neighbours `n`, and returns [batch].

s is a score, c a cost and g the target. Where there are too few neighbours for top(w) or
rival(w) to exist, its score is -inf, which makes the hinge zero.
"""

from math import inf

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from raybeam.search.beam import Neighbours


def perceptron_first(n: Neighbours) -> Tensor:
    """s[top(1)] − s[g]"""
    return n.ranked.score[:, 0] - n.target.score[:, 0]


def perceptron_last(n: Neighbours) -> Tensor:
    """max(0, s[top(w)] − s[g])"""
    return (n.top(n.w).score - n.target.score).relu().squeeze(1)


def margin_last(n: Neighbours) -> Tensor:
    """max(0, 1 + s[rival(w)] − s[g])"""
    return (1 + n.rival(n.w).score - n.target.score).relu().squeeze(1)


def cost_sensitive_margin_last(n: Neighbours) -> Tensor:
    """(c[rival(w)] − c[g]) · margin_last"""
    return _excess(n.rival(n.w).cost, n).squeeze(1) * margin_last(n)


def log_beam(n: Neighbours) -> Tensor:
    """−s[g] + logsumexp of s over g and top(1..k), each once"""
    others = n.top_k.score.masked_fill(n.top_k.index == n.target.index, -inf)
    return -torch.cat([n.target.score, others], dim=1).log_softmax(1)[:, 0]


def log_neighbors(n: Neighbours) -> Tensor:
    """−s[g] + logsumexp of s over all neighbours"""
    return cross_entropy(n.scores, n.target.index.squeeze(1), reduction="none")


def upper_bound(n: Neighbours) -> Tensor:
    """The largest of 0 and (c[j] − c[g]) · (1 + s[j] − s[g]), over all j but the w cheapest"""

    def violation(score: Tensor, cost: Tensor) -> Tensor:
        return _excess(cost, n) * (1 + score - n.target.score).relu()

    g = n.target.index
    exempt = (torch.arange(n.k, device=g.device) < n.w) & (n.cheapest.cost < inf)  # [batch, k]
    # Only the worst neighbour has a gradient, so the search for it needs none.
    violations = violation(n.scores, n.costs).detach()
    largest, j = violations.scatter(1, n.cheapest.index.where(exempt, g), 0.0).max(1, keepdim=True)
    worst = n.pick(j.where(largest > 0, g))  # g's own violation is zero
    return violation(worst.score, worst.cost).squeeze(1)


def _excess(cost: Tensor, n: Neighbours) -> Tensor:
    """cost − c[g], and zero for a neighbour that does not exist."""
    return (cost - n.target.cost).nan_to_num(posinf=0.0)
