"""A user's own grid: a table over the keys that vary in it."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd

from raybeam.report.cells import over_seeds
from raybeam.report.paper import TABLES, Split, cell_runs, measure, published_cells
from raybeam.report.study import Study, describe, given_keys
from raybeam.report.tables import Table, by_beam_size
from raybeam.store.schema import KEYS, spell

PAPER_SWEEPS = {"paper", *(f"table{number}" for number in TABLES)}


@dataclass(frozen=True)
class Grid:
    name: str
    runs: pd.DataFrame  # on one corpus, as in `Study.sweeps`, each once

    @classmethod
    def of(cls, name: str, runs: pd.DataFrame) -> Self:
        """Each of the pieces' own keys gets a column."""
        runs = runs.fillna({"preset": "none"}).drop_duplicates(
            ["run_id", "preset"], ignore_index=True
        )
        own = [json.loads(keys) for keys in runs.own_keys.fillna("{}")]
        columns = {key: [keys.get(key, "") for keys in own] for key in sorted(set().union(*own))}
        return cls(name, runs.assign(**columns))

    @cached_property
    def axes(self) -> list[str]:
        """Keys that tell all the configurations apart: first the given ones, then as needed."""
        axes = [
            key
            for key in given_keys(self.runs)
            if key != "seed" and key in self.runs and self._count([key]) > 1
        ]
        own = [column for column in self.runs if "." in str(column)]
        for key in "preset", "recipe", *(key for key in KEYS if key != "own_keys"), *map(str, own):
            if key != "seed" and self._count([*axes, key]) > self._count(axes):
                axes.append(key)
        return axes

    def _count(self, keys: list[str]) -> int:
        return len(self.runs[keys].drop_duplicates()) if keys else 1

    def cells(self, split: Split = "dev") -> pd.DataFrame:
        """With the columns of the paper's cells, and any other axes after them."""
        runs = self.runs.assign(table=self.name, decode_beam_size=self.runs.beam_size)
        keys = [*published_cells().loc[:, :"decode_beam_size"].columns, *self.axes]
        return over_seeds(runs, list(dict.fromkeys(keys)), f"{split}_accuracy")

    def table(self, split: Split = "dev") -> Table:
        cells = self.cells(split)
        rows = [key for key in self.axes if key != "beam_size"] or ["strategy"]
        fixed = [
            f"{key}={spell(cells[key].iloc[0])}"
            for key in ("model", "strategy", "loss", "accumulate_scores", "update_rule")
            if key not in rows and self._count([key]) == 1
            if key == "model" or key in given_keys(self.runs)
        ]
        title = " ".join([self.name, *fixed])
        return by_beam_size(cells, rows, f"{title}. {measure(split)} ({describe(self.runs)}).")


def own_grids(study: Study) -> list[Grid]:
    """A grid for each sweep's name and corpus, unless the paper's tables already show all of it."""
    in_tables = cell_runs(study).run_id
    return [
        Grid.of(str(name), runs)
        for (name, _), runs in study.sweeps.groupby(["sweep", "data_fingerprint"], sort=False)
        if name not in PAPER_SWEEPS or not runs.run_id.isin(in_tables).all()
    ]
