"""Search spaces: unions of grids over the keys, with optional exclusions and distributions."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from raybeam.assets.registry import short_name
from raybeam.config import components
from raybeam.config.keys import Config, is_option, spell
from raybeam.config.recipes import PRESETS
from raybeam.config.run import Run
from raybeam.errors import InputError, suggest
from raybeam.spaces.distributions import Distribution, Search
from raybeam.spaces.exclusions import matcher

MAX_RUNS = 100_000

Values = dict[str, list[Any]]
"""The list of values for each of some keys. A sampled key's list is one `Distribution`."""

Resolve = Callable[[Mapping[str, Any]], Config]
"""Fills in the keys that a point leaves out."""


class Point(NamedTuple):
    config: Config
    epochs_factor: int  # the factor by which `config.epochs` exceeds the value that was given


@dataclass(frozen=True)
class Grid:
    """Every combination of the values, except those that match all keys of an exclusion."""

    values: Values
    exclusions: tuple[Values, ...] = ()
    epochs_factor: int = 1
    suggested: frozenset[str] = frozenset()  # the recipe and task, if a built-in space names them

    def override(self, values: Values) -> Self:
        return replace(self, values=self.values | values, suggested=self.suggested - values.keys())

    def without(self, keys: Collection[str]) -> Self:
        return replace(self, values={k: v for k, v in self.values.items() if k not in keys})

    @property
    def distributions(self) -> dict[str, Distribution]:
        return {key: one for key, (one, *_) in self.values.items() if isinstance(one, Distribution)}

    def fixed(self, values: dict[str, Any]) -> Self:
        """Give each of these keys one value."""
        return replace(self, values=self.values | {key: [value] for key, value in values.items()})

    def span(self) -> list[Self]:
        """Return a few grids without distributions that cover this one, with the largest last."""
        spans = {key: distribution.span() for key, distribution in self.distributions.items()}
        whole = replace(self, exclusions=tuple(e for e in self.exclusions if not spans.keys() & e))
        return [
            whole.fixed({key: span[min(i, len(span) - 1)] for key, span in spans.items()})
            for i in range(max(map(len, spans.values()), default=1))
        ]

    def split(self, resolve: Resolve) -> Iterator[Self]:
        """Yield a grid for each combination of the listed values. The seeds stay together."""
        listed = {key: values for key, values in self.values.items() if key != "seed"}
        for combination in itertools.product(*listed.values()):
            part = self.fixed(dict(zip(listed, combination, strict=True)))
            if any(point for grid in part.span() for point in grid.points(resolve)):
                yield part

    def points(self, resolve: Resolve = Config.resolve) -> Iterator[Point]:
        is_excluded = matcher(self.exclusions)
        for combination in itertools.product(*self.values.values()):
            given = dict(zip(self.values, combination, strict=True))
            config = resolve(given)
            if self.epochs_factor > 1:
                longer = {"epochs": self.epochs_factor * config.epochs}
                config = resolve(given | longer | {"batch_size": config.batch_size})
            if not is_excluded(config):
                yield Point(config, self.epochs_factor)


@dataclass(frozen=True)
class Space:
    """A union of grids. It has a `search` if, and only if, one of them has a distribution."""

    name: str
    grids: list[Grid]
    search: Search | None = None

    @property
    def keys(self) -> list[str]:
        """The keys that any grid sets, in the order in which they were written."""
        return list(dict.fromkeys(key for grid in self.grids for key in grid.values))

    @property
    def size(self) -> int:
        """The number of points, before any are excluded."""
        size = sum(math.prod(map(len, grid.values.values())) for grid in self.grids)
        return size * (self.search.samples if self.search else 1)

    def tasks(self) -> set[str | None]:
        return self.names("task")

    def names(self, key: str) -> set[str | None]:
        """Return the values that the grids give a key, and None if one leaves it out."""
        grids = (part for grid in self.grids for part in grid.span())
        return {name for grid in grids for name in grid.values.get(key, [None])}

    def override(self, values: Values, seeds: int | None = None) -> Self:
        """Replace some keys' values in every grid. `seeds` is short for seeds 0 to `seeds` - 1."""
        if seeds is not None:
            if "seed" in values:
                raise InputError("Give either --seeds or seed=, not both.")
            values = values | {"seed": list(range(seeds))}
        grids = overridden(self.grids, values)
        search = self.search if any(grid.distributions for grid in grids) else None
        return replace(self, grids=grids, search=search)

    def run(self, point: Point, dataset: str, fingerprint: str, among_corpora: bool) -> Run:
        """Return a point's run, with a label such as `quickstart-reset,beam_size=4`."""
        keys = self._varied_keys or ([] if among_corpora else self.keys)
        words = [*([dataset] if among_corpora else []), *(_word(point.config, key) for key in keys)]
        label = "-".join(filter(None, [self.name, ",".join(filter(None, words))]))
        return Run(point.config, dataset, fingerprint, label, point.epochs_factor)

    @cached_property
    def _varied_keys(self) -> list[str]:
        has_factors = len({grid.epochs_factor for grid in self.grids}) > 1
        axes = (key for key in self.keys if _is_axis(self.grids, key))
        return list(dict.fromkeys([*axes, *(["epochs"] * has_factors)]))

    def points(self, resolve: Resolve = Config.resolve) -> list[Point]:
        """Expand the grids. A point that is in several grids is returned once.

        A search's points are drawn later. For a search, these cover what may be drawn.
        """
        if (size := self.size) > MAX_RUNS:
            what = "search" if self.search else "grid"
            raise InputError(f"The {what} has {size:,} runs, and the limit is {MAX_RUNS:,}.")
        grids = [part for grid in self.grids for part in grid.span()]
        points = list(dict.fromkeys(point for grid in grids for point in grid.points(resolve)))
        if not points:
            raise InputError(f"{self.name}: every run is excluded.")
        for key in filter(is_option, self.keys):
            kind = key.split(".")[0]
            owners = {point.config.component(kind) for point in points}
            taken = {name for owner in owners for name in owner.options()}
            if key not in taken:
                hint = suggest(key, sorted(taken), otherwise=f"The {kind} has no options.")
                raise InputError(f"Unknown key {key!r}. {hint}")
        lookaheads = [value for grid in grids for value in grid.values.get("lookahead", [0])]
        if all(lookaheads) and not any(point.config.lookahead for point in points):
            model = f"model={points[0].config.model} sees all words"
            raise InputError(f"{model}, so lookahead changes nothing. Add model=simplified.")
        return points


def overridden(grids: Sequence[Grid], values: Values) -> list[Grid]:
    """Replace some keys' values. A preset also replaces the keys that it sets, except for axes."""
    filled = {key for preset in values.get("preset", ()) for key in PRESETS.get(preset, ())}
    replaced = [key for key in filled if not _is_axis(grids, key)]
    return [grid.without(replaced).override(values) for grid in grids]


def _is_axis(grids: Sequence[Grid], key: str) -> bool:
    values = [value for grid in grids for value in grid.values.get(key, [None])]
    return isinstance(values[0], Distribution) or any(value != values[0] for value in values)


def _word(config: Config, key: str) -> str:
    """Spell a key's value for a label. The name of a component or preset speaks for itself."""
    if key in (*components.KINDS, "preset"):
        return (getattr(config, key) or "").rpartition(":")[2].partition("@")[0]
    if not config.has(key):
        return ""
    value = short_name(config.init) if key == "init" and config.init else config.option(key)
    return f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={spell(value)}"
