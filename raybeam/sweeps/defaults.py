"""What a sweep's points leave out: the defaults for its corpus, or those that it began with."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow.compute as pc

from raybeam.assets.registry import hash_of
from raybeam.config.ids import run_id
from raybeam.config.keys import Config, is_option
from raybeam.config.recipes import BASIS, departures
from raybeam.data.encoding import Dataset
from raybeam.spaces.distributions import Distribution
from raybeam.spaces.space import Grid, Point, Space
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import KEYS, Row
from raybeam.tasks.corpora import check_fit, profile_of


def stored_sweep(space: Space, fingerprints: Collection[str], folder: ResultsFolder) -> list[Row]:
    """Return the rows of the sweep that this space repeats or extends.

    Of several, take the one that named the fewest keys, and then the latest.
    """
    named = (grid.values.get("recipe", ()) for grid in space.grids)
    if any("auto" in recipes for recipes in named):
        return []
    rows = folder.table("sweeps").scan().rows.sort_by([("launched_at", "descending")])
    sweeps: dict[str, list[Row]] = {}
    for row in rows.filter(pc.field("sweep") == space.name).to_pylist():
        if row["data_fingerprint"] in fingerprints:
            row["epochs"] //= row["epochs_factor"]
            sweeps.setdefault(row["sweep_id"], []).append(row)
    extended = (rows for rows in sweeps.values() if any(_extends(space, row) for row in rows))
    return min(extended, key=lambda rows: len(rows[0]["given_keys"] or ()), default=[])


def going_on(space: Space, stored: Sequence[Row]) -> Space:
    """Take out the recipe and task that a built-in space names, if the stored sweep did not."""
    unnamed = set(BASIS) - set(stored[0]["given_keys"] or ()) if stored else set()
    return replace(space, grids=[grid.without(grid.suggested & unnamed) for grid in space.grids])


def _extends(space: Space, row: Row) -> bool:
    """Whether the space names the keys that the row's did, and has its point. Seeds may differ."""

    def has_point(grid: Grid) -> bool:
        return all(
            isinstance(values[0], Distribution) or _content(row[key]) in map(_content, values)
            for key, values in grid.values.items()
            if not (is_option(key) or key == "seed" or key in grid.suggested - then)
        )

    then = {*(row["given_keys"] or ()), "seed"}
    own = {key for grid in space.grids for key in grid.values.keys() - grid.suggested}
    if not own <= then <= {*space.keys, "seed"}:
        return False
    is_own_tuners = row["search"] and not row["sample"]  # whose trials come one by one
    return bool(is_own_tuners) or any(map(has_point, space.grids))


def _content(value: Any) -> Any:
    """What is stored as `NAME@HASH` may have been renamed."""
    return hash_of(value) if isinstance(value, str) else value


def _seedless_id(keys: Row) -> str:
    return run_id({key: keys[key] for key in KEYS} | {"seed": 0}, "")


class Defaults:
    """Resolves the points of a sweep on one corpus, as its `stored` rows were resolved."""

    def __init__(self, dataset: Dataset, asked: Space, stored: Sequence[Row]) -> None:
        self.dataset, self._corpus, self._asked = dataset, profile_of(dataset), asked
        given = stored[0]["given_keys"] or [] if stored else []
        rows = [row for row in stored if row["data_fingerprint"] == dataset.fingerprint]
        self._axes = [key for key in given if key in KEYS and key != "seed"]
        self._stored = set(map(_seedless_id, rows))
        self._by_place = {self._place(row): departures(row, given, self._corpus) for row in rows}
        each = list(self._by_place.values())
        if stored and not rows:  # a new corpus, whose labels may decide its task
            names_task = any("task" in grid.suggested for grid in asked.grids)
            each = [{key: stored[0][key] for key in BASIS[: 1 + names_task] if key not in given}]
        first, *others = each or [{}]
        self.shared = {k: v for k, v in first.items() if all((k, v) in o.items() for o in others)}

    def __call__(self, given: Mapping[str, Any]) -> Config:
        given = {key: self.shared[key] for key in BASIS if key in self.shared} | dict(given)
        config = Config.resolve(given, self._corpus)
        if not self._stored or _seedless_id(keys := config.model_dump()) in self._stored:
            return config
        recorded = self._by_place.get(self._place(keys), self.shared)
        return Config.resolve(given, self._corpus, recorded)

    def _place(self, keys: Row) -> tuple[Any, ...]:
        return tuple(_content(keys[key]) for key in self._axes)

    def points(self, space: Space) -> list[Point]:
        points = space.points(self)
        names_task = None not in space.tasks() or "task" in self.shared
        check_fit([point.config for point in points], self.dataset, names_task)
        return points

    def departs(self, space: Space) -> bool:
        """Whether a new folder would give the sweep other runs."""
        anew = partial(Config.resolve, corpus=self._corpus)
        return bool(self._stored or self.shared) and self._asked.points(anew) != space.points(self)
