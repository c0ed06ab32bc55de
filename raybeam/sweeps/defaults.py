"""What a sweep's points leave out: the defaults for its corpus, or those that it began with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from raybeam.config import Config, is_option, spell
from raybeam.config.recipes import PRESETS, Keys, Profile, fill_in
from raybeam.data.encoding import Dataset
from raybeam.data.spans import (
    can_label_one_word,
    ends_every_span,
    mark_spans,
    nearly_mark_spans,
    stray_labels,
)
from raybeam.errors import InputError, quoted
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import KEYS, Row
from raybeam.sweeps.distributions import Distribution
from raybeam.sweeps.space import Grid, Point, Space

BASIS = "recipe", "task"  # the keys that the other defaults follow from

Place = tuple[Any, ...]  # a corpus's fingerprint, and the values of the keys that were given


def profile_of(dataset: Dataset) -> Profile:
    train, labels = dataset.splits["train"], dataset.vocabulary.labels
    output = "sequences" if dataset.reading.units else "labels" if train.heads is None else "trees"
    spans = output == "labels" and mark_spans(labels)
    fits = (
        spans
        and can_label_one_word(labels)
        and ends_every_span(labels, train.ids[2], train.lengths)
    )
    return Profile(len(train.lengths), output, spans, fits, len(labels))


@dataclass(frozen=True)
class Recorded:
    """The defaults in a stored sweep's rows: its recipe, its task, and what differs from today."""

    given_keys: tuple[str, ...] = ()
    shared: Keys = field(default_factory=dict)
    by_point: Mapping[Place, Keys] = field(default_factory=dict)

    @classmethod
    def find(cls, space: Space, datasets: Mapping[str, Dataset], folder: ResultsFolder) -> Self:
        """Take the latest sweep that this space repeats or extends. `train` always starts anew."""
        named = (grid.values.get("recipe", ()) for grid in space.grids)
        if space.name == "train" or any("auto" in recipes for recipes in named):
            return cls()
        rows = folder.table("sweeps").scan().rows.to_pandas().sort_values("launched_at")
        rows = rows[(rows.sweep == space.name) & rows.data_fingerprint.isin(datasets)]
        for _, sweep in rows[::-1].groupby("sweep_id", sort=False):
            stored: list[Any] = sweep.astype(object).where(sweep.notna(), None).to_dict("records")
            stored = [row | {"epochs": row["epochs"] // row["epochs_factor"]} for row in stored]
            if any(_extends(space, row) for row in stored):
                return cls._of(stored, {key: profile_of(one) for key, one in datasets.items()})
        return cls()

    @classmethod
    def _of(cls, rows: list[Row], corpora: Mapping[str, Profile]) -> Self:
        given_keys = tuple(key for key in rows[0]["given_keys"] if key in KEYS and key != "seed")
        by_point = {}
        for row in rows:
            given = {key: row[key] for key in given_keys}
            basis = {key: row[key] for key in BASIS if key not in given}
            today = fill_in(basis | given, corpora[row["data_fingerprint"]])
            left_out = KEYS.keys() - {*given, *PRESETS.get(row["preset"], ()), "seed", "own_keys"}
            changed = {key: row[key] for key in KEYS if key in left_out and row[key] != today[key]}
            by_point[row["data_fingerprint"], *map(_content, given.values())] = basis | changed
        first, *others = by_point.values()
        shared = {k: v for k, v in first.items() if all((k, v) in one.items() for one in others)}
        return cls(given_keys, shared, {p: keys for p, keys in by_point.items() if keys != shared})

    def go_on_with(self, space: Space) -> Space:
        """Take out the recipe and task of a built-in space, where the rows have their own."""
        grids = [grid.without(grid.suggested & self.shared.keys()) for grid in space.grids]
        return replace(space, grids=grids)

    def spelt(self) -> str:
        return " ".join(f"{key}={spell(value)}" for key, value in self.shared.items())


def _extends(space: Space, row: Row) -> bool:
    """Whether the space names the keys that the row's did, and has its point. Seeds may differ."""

    def has_point(grid: Grid) -> bool:
        return all(
            isinstance(values[0], Distribution) or _content(row[key]) in map(_content, values)
            for key, values in grid.values.items()
            if not (is_option(key) or key == "seed" or key in grid.suggested - then)
        )

    then = {*row["given_keys"], "seed"}
    own = {key for grid in space.grids for key in grid.values.keys() - grid.suggested}
    if not own <= then <= {*space.keys, "seed"}:
        return False
    is_own_tuners = row["search"] and not row["sample"]  # whose trials come one by one
    return bool(is_own_tuners) or any(map(has_point, space.grids))


def _content(value: Any) -> Any:
    """What is stored as `NAME@HASH` may have been renamed."""
    return value.rpartition("@")[2] if isinstance(value, str) else value


@dataclass(frozen=True)
class Defaults:
    """Resolves the points of a sweep on one corpus."""

    dataset: Dataset
    corpus: Profile
    recorded: Recorded

    def __call__(self, given: Mapping[str, Any]) -> Config:
        recorded = self.recorded
        given = {key: recorded.shared[key] for key in BASIS if key in recorded.shared} | dict(given)
        config = Config.resolve(given, self.corpus, recorded.shared)
        values = (_content(getattr(config, key)) for key in recorded.given_keys)
        if own := recorded.by_point.get((self.dataset.fingerprint, *values)):
            return Config.resolve(given, self.corpus, own)
        return config

    def points(self, space: Space) -> list[Point]:
        points = space.points(self)
        for config in {(p.config.task, p.config.select): p.config for p in points}.values():
            self._check_labels(config, None not in space.tasks())
        return points

    def differ_for(self, space: Space) -> bool:
        """Whether a new folder would give this space other runs."""
        if not self.recorded.given_keys and not self.recorded.shared:
            return False
        today = space.points(partial(Config.resolve, corpus=self.corpus))
        return today != self.recorded.go_on_with(space).points(self)

    def _check_labels(self, config: Config, names_task: bool) -> None:
        """Refuse a task or metric that the labels do not suit, and labels that leave it open."""
        name, labels = self.dataset.name, self.dataset.vocabulary.labels
        needs_spans = config.component("task").traits.needs_spans
        who = f"task={config.task}" if needs_spans else "select=f1"
        stray = stray_labels(labels)
        if (needs_spans or config.select == "f1") and not mark_spans(labels):
            found = f"has the label {quoted(stray[0])}" if stray else "has no label but O"
            such = "such as B-PER, I-PER and O"
            raise InputError(f"{who} needs labels that mark spans, {such}, but {name} {found}.")
        if needs_spans and not can_label_one_word(labels):
            raise InputError(f"{who} needs a label that can stand alone, such as O or S-PER.")
        is_open = self.corpus.output == "labels" and "task" not in self.recorded.shared
        if is_open and not names_task and nearly_mark_spans(labels):
            raise InputError(
                f"The labels of {name} mark spans, except for {quoted(stray[0])}. Correct that "
                "label, or give task=tagging to predict them all as plain labels."
            )
