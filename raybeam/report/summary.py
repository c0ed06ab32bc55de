"""The summary of any sweep: a table of accuracy over the keys that vary in it."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd

from raybeam.config import spell
from raybeam.report.cells import Split, cell_caption, over_seeds
from raybeam.report.study import describe, given_keys
from raybeam.report.tables import Table, by_beam_size
from raybeam.store.schema import KEYS

CSV_KEYS = "model strategy loss accumulate_scores update_rule epochs beam_size"
"""The keys that a CSV file always has, in the same order as for the paper's tables."""


@dataclass(frozen=True)
class SweepSummary:
    name: str
    runs: pd.DataFrame  # rows of `Study.sweeps` for one corpus, without duplicates

    @classmethod
    def of(cls, name: str, runs: pd.DataFrame) -> Self:
        """Drop duplicate runs, and give each option, such as `model.layers`, its own column."""
        runs = runs.fillna({"preset": "none"}).drop_duplicates(
            ["run_id", "preset"], ignore_index=True
        )
        options = [json.loads(keys) for keys in runs.own_keys.fillna("{}")]
        columns = {key: [o.get(key, "") for o in options] for key in sorted(set().union(*options))}
        return cls(name, runs.assign(**columns))

    @cached_property
    def axes(self) -> list[str]:
        """The keys that tell the configurations apart. Those that the user set come first."""
        axes = [
            key
            for key in given_keys(self.runs)
            if key != "seed" and key in self.runs and self._count([key]) > 1
        ]
        options = [str(column) for column in self.runs if "." in str(column)]
        for key in "preset", "recipe", *(key for key in KEYS if key != "own_keys"), *options:
            if key != "seed" and self._count([*axes, key]) > self._count(axes):
                axes.append(key)
        return axes

    def _count(self, keys: list[str]) -> int:
        return len(self.runs[keys].drop_duplicates()) if keys else 1

    def cells(self, split: Split = "dev") -> pd.DataFrame:
        """Return a cell for each configuration. Axes that are not in `CSV_KEYS` come after them."""
        runs = self.runs.assign(table=self.name, decode_beam_size=self.runs.beam_size)
        keys = ["table", *CSV_KEYS.split(), "decode_beam_size", *self.axes]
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
        return by_beam_size(cells, rows, f"{title}. {cell_caption(split)} ({describe(self.runs)}).")
