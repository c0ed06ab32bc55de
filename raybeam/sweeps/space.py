"""Search spaces: unions of grids over the keys, with optional exclusions."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from raybeam.config import SHORTHANDS, Config, is_option
from raybeam.errors import InputError, suggest
from raybeam.sweeps.exclusions import Exclusions

MAX_RUNS = 100_000

Values = dict[str, list[Any]]
"""The list of values for each of some keys."""


class Point(NamedTuple):
    config: Config
    epochs_factor: int  # the factor by which `config.epochs` exceeds the value that was given


@dataclass(frozen=True)
class Grid:
    """Every combination of the values, except those that match all keys of an exclusion."""

    values: Values
    exclusions: tuple[Values, ...] = ()
    epochs_factor: int = 1

    def override(self, values: Values) -> Self:
        """Replace some keys' values. A preset or recipe also replaces the keys that it sets."""
        filled = {
            key
            for shorthand, meanings in SHORTHANDS.items()
            for name in values.get(shorthand, [])
            for key in meanings[name]
        }
        kept = {key: old for key, old in self.values.items() if key not in filled}
        return replace(self, values=kept | values)

    def points(self) -> Iterator[Point]:
        exclusions = Exclusions(self.exclusions)
        for combination in itertools.product(*self.values.values()):
            given = dict(zip(self.values, combination, strict=True))
            config = Config.resolve(given)
            if self.epochs_factor > 1:
                config = Config.resolve(given | {"epochs": self.epochs_factor * config.epochs})
            if not exclusions.match(config):
                yield Point(config, self.epochs_factor)


@dataclass(frozen=True)
class Space:
    """A union of grids."""

    name: str
    grids: list[Grid]

    @property
    def keys(self) -> list[str]:
        """The keys that any grid sets, in the order in which they were written."""
        return list(dict.fromkeys(key for grid in self.grids for key in grid.values))

    def override(self, values: Values, seeds: int | None = None) -> Self:
        """Replace some keys' values in every grid. `seeds` is short for seeds 0 to `seeds` - 1."""
        if seeds is not None:
            if "seed" in values:
                raise InputError("Give either --seeds or seed=, not both.")
            values = values | {"seed": list(range(seeds))}
        return replace(self, grids=[grid.override(values) for grid in self.grids])

    def points(self) -> list[Point]:
        """Expand the grids. A point that is in several grids is returned once."""
        size = sum(math.prod(map(len, grid.values.values())) for grid in self.grids)
        if size > MAX_RUNS:
            raise InputError(f"The grid has {size:,} runs, and the limit is {MAX_RUNS:,}.")
        points = list(dict.fromkeys(point for grid in self.grids for point in grid.points()))
        if not points:
            raise InputError(f"{self.name}: every run is excluded.")
        for key in filter(is_option, self.keys):
            kind = key.split(".")[0]
            configs = {point.config.component(kind): point.config for point in points}
            taken = {name for one, c in configs.items() for name in one.options(c.options)}
            if key not in taken:
                hint = suggest(key, sorted(taken), otherwise=f"The {kind} has no options.")
                raise InputError(f"Unknown key {key!r}. {hint}")
        return points
