"""Tables 1 to 6 of Negrinho, Gormley and Gordon (Findings of EMNLP 2020).

published.csv holds their cells: dev accuracy on CCGbank. Its rows are also the layout of ours.
"""

from importlib.resources import files
from typing import Literal

import pandas as pd

from raybeam.report.cells import over_seeds
from raybeam.report.study import METHOD, Study, describe
from raybeam.report.tables import Table, by_beam_size

Split = Literal["dev", "test"]

CELL = ["table", *METHOD, "decode_beam_size"]
"""The columns that say which cell a row is."""

PUBLISHED_EPOCHS = 16
PUBLISHED_SETTING = "data CCGbank, as published; the paper's recipe; {epochs} epochs; 3 seeds"

TABLES = {  # what each shows, and the keys that name its rows within a model
    1: ("Trained with k=1, and the last epoch decoded by ordinary beam search", ["strategy"]),
    2: ("The five strategies, trained and decoded with k", ["strategy"]),
    3: ("Six losses, trained and decoded with k", ["loss"]),
    4: ("Without and with accumulated scores", ["accumulate_scores", "loss"]),
    5: ("Updating always, or on a cost increase", ["update_rule", "loss"]),
    6: ("The five strategies with twice the epochs", ["strategy"]),
}


def published_cells() -> pd.DataFrame:
    """The paper's 232 cells, in the form of `paper_cells`."""
    with (files(__package__) / "published.csv").open() as file:
        return pd.read_csv(file).assign(seeds=3, note="")


def paper_cells(study: Study, split: Split = "dev") -> pd.DataFrame:
    """A row for each cell of Tables 1 to 6, with `mean` and `std` in percent, `seeds` and `note`.

    Table 1 is never measured on the test split.
    """
    runs = cell_runs(study)
    measured = pd.concat(
        over_seeds(runs[runs.table == number], CELL, f"{split}_accuracy") for number in TABLES
    )
    return _laid_out(study, measured)


def cell_runs(study: Study, table: int | None = None) -> pd.DataFrame:
    """A row for each cell and run, with the cell's decoding of the dev split from `evals/`."""
    cells = _layout(study)
    cells = cells if table is None else cells[cells.table == table]
    runs = cells.merge(study.runs.drop_duplicates("run_id"), on=[*METHOD, "epochs"])
    ordinary = runs.table == 1
    runs["checkpoint"] = ordinary.map({True: "last", False: "best"}).astype(str)
    dev = study.evals[study.evals.split == "dev"]
    runs = runs.merge(dev, on=["run_id", "checkpoint", "decode_beam_size"], how="left")
    return runs.assign(dev_accuracy=runs.accuracy, test_accuracy=runs.test_accuracy.mask(ordinary))


def _layout(study: Study) -> pd.DataFrame:
    cells = published_cells().drop(columns=["mean", "std", "seeds", "note"])
    base = PUBLISHED_EPOCHS if study.runs.empty else study.runs.base_epochs.iloc[0]
    return cells.assign(epochs=cells.epochs // PUBLISHED_EPOCHS * base)


def _laid_out(study: Study, measured: pd.DataFrame) -> pd.DataFrame:
    """All the paper's cells in its order, empty where they were not measured."""
    cells = _layout(study).merge(measured, on=CELL, how="left")
    return cells.fillna({"seeds": 0, "note": ""}).astype({"seeds": int})


def paper_table(study: Study, number: int, split: Split = "dev") -> Table:
    """One of Tables 1 to 6, in the paper's layout."""
    runs = cell_runs(study, number)
    cells = _laid_out(study, over_seeds(runs, CELL, f"{split}_accuracy")).query("table == @number")
    setting = describe(runs if len(runs) else study.runs.assign(epochs=cells.epochs.iloc[0]))
    return _table(cells, number, split, setting)


def published_table(number: int) -> Table:
    cells = published_cells().query("table == @number")
    return _table(cells, number, "dev", PUBLISHED_SETTING.format(epochs=cells.epochs.iloc[0]))


def _table(cells: pd.DataFrame, number: int, split: Split, setting: str) -> Table:
    title, keys = TABLES[number]
    return by_beam_size(cells, ["model", *keys], f"{title}. {measure(split)} ({setting}).")


def measure(split: Split) -> str:
    return f"{split.title()} accuracy in percent, mean and deviation over seeds"
