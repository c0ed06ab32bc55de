"""What a sweep's points leave out: the defaults for its corpus, or those that it began with."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow.compute as pc

from raybeam.config import Config, is_option
from raybeam.config.ids import run_id
from raybeam.config.recipes import BASIS, Profile, departures
from raybeam.data.encoding import Dataset
from raybeam.data.spans import mark_spans, nearly_mark_spans, stray_labels
from raybeam.errors import InputError, quoted
from raybeam.spaces.distributions import Distribution
from raybeam.spaces.space import Grid, Point, Space
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import KEYS, Row


def profile_of(dataset: Dataset) -> Profile:
    train, labels = dataset.splits["train"], dataset.vocabulary.labels
    output = "sequences" if dataset.reading.units else "labels" if train.heads is None else "trees"
    spans = output == "labels" and mark_spans(labels)
    return Profile(len(train.lengths), output, spans, spans and not dataset.misfit, len(labels))


def stored_sweep(space: Space, fingerprints: Collection[str], folder: ResultsFolder) -> list[Row]:
    """Return the rows of the sweep that this space repeats or extends. `train` always starts anew.

    Of several, take the one that named the fewest keys, and then the latest.
    """
    named = (grid.values.get("recipe", ()) for grid in space.grids)
    if space.name == "train" or any("auto" in recipes for recipes in named):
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
    return value.rpartition("@")[2] if isinstance(value, str) else value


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
        for config in {(p.config.task, p.config.select): p.config for p in points}.values():
            self._check_labels(config, None not in space.tasks())
        return points

    def departs(self, space: Space) -> bool:
        """Whether a new folder would give the sweep other runs."""
        anew = partial(Config.resolve, corpus=self._corpus)
        return bool(self._stored or self.shared) and self._asked.points(anew) != space.points(self)

    def _check_labels(self, config: Config, names_task: bool) -> None:
        """Refuse a task or metric that the labels do not suit, and labels that leave it open."""
        name, labels = self.dataset.name, self.dataset.vocabulary.labels
        needs_spans = config.component("task").traits.needs_spans
        who = f"task={config.task}" if needs_spans else "select=f1"
        is_open = self._corpus.output == "labels" and "task" not in self.shared
        if self.dataset.misfit and (needs_spans or (is_open and not names_task)):
            cure = "Correct that label, or give task=tagging to predict them all as plain labels."
            raise InputError(f"{name}: {self.dataset.misfit} {cure}")
        stray = stray_labels(labels)
        if (needs_spans or config.select == "f1") and not mark_spans(labels):
            found = f"has the label {quoted(stray[0])}" if stray else "has no label but O"
            such = "such as B-PER, I-PER and O"
            raise InputError(f"{who} needs labels that mark spans, {such}, but {name} {found}.")
        if is_open and not names_task and nearly_mark_spans(labels):
            raise InputError(
                f"The labels of {name} mark spans, except for {quoted(stray[0])}. Correct that "
                "label, or give task=tagging to predict them all as plain labels."
            )
