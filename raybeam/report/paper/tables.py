"""The paper's Tables 1 to 6, as published and as filled from a study.

published.csv holds the published dev accuracies on CCGbank. Its rows also define the layout.
"""

from importlib.resources import files

import pandas as pd

from raybeam.report.cells import Split, cell_caption, over_seeds
from raybeam.report.study import METHOD, Study, describe
from raybeam.report.tables import Table, by_beam_size

CELL = ["table", *METHOD, "decode_beam_size"]
"""The columns that identify a cell."""

PUBLISHED_EPOCHS = 16
PUBLISHED_SETTING = "data CCGbank, as published; the paper's recipe; {epochs} epochs; 3 seeds"

TABLES = {  # each table's title, and the keys that label its rows after the model
    1: ("Trained with k=1, and the last epoch decoded by ordinary beam search", ["strategy"]),
    2: ("The five strategies, trained and decoded with k", ["strategy"]),
    3: ("Six losses, trained and decoded with k", ["loss"]),
    4: ("Without and with accumulated scores", ["accumulate_scores", "loss"]),
    5: ("Updating always, or on a cost increase", ["update_rule", "loss"]),
    6: ("The five strategies with twice the epochs", ["strategy"]),
}


def published_cells() -> pd.DataFrame:
    """Return the 232 published cells, with the same columns as `paper_cells`."""
    with (files(__package__) / "published.csv").open() as file:
        return pd.read_csv(file).assign(seeds=3, note="")


def paper_cells(study: Study, split: Split = "dev") -> pd.DataFrame:
    """Return the cells of Tables 1 to 6, with `mean` and `std` in percent, `seeds` and `note`.

    Table 1 is never measured on the test split.
    """
    runs = cell_runs(study)
    measured = pd.concat(
        over_seeds(runs[runs.table == number], CELL, f"{split}_accuracy") for number in TABLES
    )
    return _laid_out(study, measured)


def cell_runs(study: Study, table: int | None = None) -> pd.DataFrame:
    """Return a row for each run of each cell, joined with the dev evaluation that it shows."""
    cells = _layout(study)
    cells = cells if table is None else cells[cells.table == table]
    runs = cells.merge(study.runs.drop_duplicates("run_id"), on=[*METHOD, "epochs"])
    in_table1 = runs.table == 1
    runs["checkpoint"] = in_table1.map({True: "last", False: "best"}).astype(str)
    dev = study.evals[study.evals.split == "dev"]
    runs = runs.merge(dev, on=["run_id", "checkpoint", "decode_beam_size"], how="left")
    test_accuracy = runs.test_accuracy.mask(in_table1)
    return runs.assign(dev_accuracy=runs.accuracy, test_accuracy=test_accuracy)


def _layout(study: Study) -> pd.DataFrame:
    cells = published_cells().drop(columns=["mean", "std", "seeds", "note"])
    base = PUBLISHED_EPOCHS if study.runs.empty else study.runs.base_epochs.iloc[0]
    return cells.assign(epochs=cells.epochs // PUBLISHED_EPOCHS * base)


def _laid_out(study: Study, measured: pd.DataFrame) -> pd.DataFrame:
    """Return all cells in the paper's order. Those that were not measured are empty."""
    cells = _layout(study).merge(measured, on=CELL, how="left")
    return cells.fillna({"seeds": 0, "note": ""}).astype({"seeds": int})


def paper_table(study: Study, number: int, split: Split = "dev") -> Table:
    """Return one of Tables 1 to 6, in the paper's layout."""
    runs = cell_runs(study, number)
    cells = _laid_out(study, over_seeds(runs, CELL, f"{split}_accuracy")).query("table == @number")
    setting = describe(runs if len(runs) else study.runs.assign(epochs=cells.epochs.iloc[0]))
    return _table(cells, number, split, setting)


def published_table(number: int) -> Table:
    cells = published_cells().query("table == @number")
    return _table(cells, number, "dev", PUBLISHED_SETTING.format(epochs=cells.epochs.iloc[0]))


def _table(cells: pd.DataFrame, number: int, split: Split, setting: str) -> Table:
    title, keys = TABLES[number]
    return by_beam_size(cells, ["model", *keys], f"{title}. {cell_caption(split)} ({setting}).")


def is_in_tables(study: Study, sweep: str, runs: pd.DataFrame) -> bool:
    """Whether this is one of the paper's sweeps, and its tables show every run of it."""
    is_papers = sweep in ("paper", *(f"table{number}" for number in TABLES))
    return is_papers and bool(runs.run_id.isin(cell_runs(study).run_id).all())
