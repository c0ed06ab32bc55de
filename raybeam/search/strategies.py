"""How the beam moves during training. Each function takes a beam's neighbours `n`."""

from typing import Annotated

import torch
from pydantic import Field

from raybeam.search.beam import Neighbours
from raybeam.search.interfaces import Transition


def continue_(n: Neighbours) -> Transition:
    """top(1..k), always."""
    return Transition(n.top_k)


def stop(n: Neighbours) -> Transition:
    """top(1..k); a cost increase ends the example."""
    return Transition(n.top_k, stop=n.cost_increase)


def reset(n: Neighbours) -> Transition:
    """top(1..k); on a cost increase, g alone, with its score."""
    return Transition(n.top_k.replace(n.cost_increase.unsqueeze(1), n.target.first(n.k)))


def reset_multiple(n: Neighbours) -> Transition:
    """top(1..k); on a cost increase, top(1..k-1) and then g."""
    last_slot = torch.arange(n.k, device=n.w.device) == n.k - 1
    return Transition(n.top_k.replace(n.cost_increase.unsqueeze(1) & last_slot, n.target))


def oracle(n: Neighbours) -> Transition:
    """The k cheapest neighbours, cheapest first."""
    return Transition(n.cheapest)


def mixed(
    n: Neighbours, *, epoch: int, decay: Annotated[float, Field(ge=0, le=1)] = 0.5
) -> Transition:
    """`oracle` with probability decay ** (epoch − 1), and else `continue`.

    After Ross, Gordon and Bagnell's DAgger (AISTATS 2011). Each step of each example has its draw.
    """
    follow_oracle = torch.rand(n.w.shape, device=n.w.device) < decay ** (epoch - 1)
    return Transition(n.top_k.replace(follow_oracle, n.cheapest))
