"""The distributions that a search draws keys from, and the settings of its `search:` block."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from raybeam.config.keys import Count
from raybeam.errors import InputError

KINDS = "uniform", "loguniform", "randint", "choice"
"""Each is a function of `ray.tune`, and means what it does there."""

MAX_SAMPLES = 10_000


class Search(BaseModel, frozen=True, extra="forbid"):
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)]
    algorithm: Literal["random", "optuna"] = "random"
    scheduler: Literal["none", "asha"] = "none"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0  # of the draws, not of the runs
    grace_period: Count = 1  # these two are ASHA's, with Tune's defaults
    reduction_factor: Annotated[int, Field(ge=2, le=1000)] = 4


@dataclass(frozen=True)
class Distribution:
    kind: str
    arguments: tuple[Any, ...]  # the choices, or two bounds; `randint` never gives its upper one

    @property
    def size(self) -> float:
        """The number of values that can be drawn."""
        if self.kind == "randint":
            return self.arguments[1] - self.arguments[0]
        return len(self.arguments) if self.kind == "choice" else math.inf

    def span(self) -> list[Any]:
        """Return a few values that cover it, with the largest last."""
        if self.kind == "choice":
            are_numbers = all(isinstance(value, int | float) for value in self.arguments)
            return sorted(self.arguments) if are_numbers else list(self.arguments)
        low, high = self.arguments
        if self.kind == "randint":
            return [low, high - 1]
        return [low, low + (high - low) / math.e, high]  # an integer key refuses the second

    def draw(self, rng: np.random.Generator) -> Any:
        """Draw what Tune's sampler would, which stored searches depend on."""
        if self.kind == "choice":
            return self.arguments[rng.choice(len(self.arguments), size=1)[0]]
        low, high = self.arguments
        if self.kind == "randint":
            return rng.integers(low, high, size=1).item()
        if self.kind == "uniform":
            return self.rounded(rng.uniform(low, high, size=1).item())
        return self.rounded(np.exp(rng.uniform(np.log(low), np.log(high), size=1)).item())

    def rounded(self, value: Any) -> Any:
        """Keep three digits of a real number, or more in a narrow range, so it can be typed."""
        if self.size < math.inf:
            return value
        low, high = self.arguments
        digits = 3 + max(round(math.log10(max(-low, high) / (high - low))), 0)
        return min(max(float(f"{value:.{digits}g}"), low), high)

    def for_optuna(self) -> Any:
        from optuna import distributions

        if self.kind == "choice":
            return distributions.CategoricalDistribution(self.arguments)
        if self.kind == "randint":
            return distributions.IntDistribution(*self.span())
        low, high = self.arguments
        return distributions.FloatDistribution(low, high, log=self.kind == "loguniform")

    def as_written(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.arguments)}


def from_tune(domain: Any) -> dict[str, list[Any]]:
    """Return one of Tune's own distributions as a space writes it."""
    match type(domain).__name__, str(domain.sampler):
        case "Categorical", _:
            return {"choice": domain.categories}
        case "Float", ("Uniform" | "LogUniform") as kind:
            return {kind.lower(): [domain.lower, domain.upper]}
        case "Integer", "Uniform":
            return {"randint": [domain.lower, domain.upper]}
    raise InputError(
        "Of Tune's distributions, a sweep takes uniform, loguniform, randint and choice. "
        "For the others, give raybeam.trainable to a Tuner of your own."
    )
