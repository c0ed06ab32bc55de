"""The paper's Tables 1 to 6, as published and as filled from a study.

published.csv holds the published dev accuracies on CCGbank. Its rows also define the layout.
"""

from dataclasses import replace
from importlib.resources import files

import pandas as pd

from raybeam.report.cells import Split, cell_caption, over_seeds
from raybeam.report.labels import exact
from raybeam.report.paper.contrasts import Cell
from raybeam.report.study import METHOD, PAPER_SPACES, Study, describe, in_one_setting
from raybeam.report.tables import Table, by_beam_size

CELL = list(Cell._fields)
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
    return pd.concat(_cells(study, runs[runs.table == n], n, split) for n in TABLES)


def _cells(study: Study, runs: pd.DataFrame, number: int, split: Split) -> pd.DataFrame:
    """Return one table's cells in the paper's order. Those that have no runs are empty."""
    measured = over_seeds(runs, CELL, f"{split}_score", runs.seed.nunique())
    cells = _layout(study).merge(measured, on=CELL, how="left")
    return cells[cells.table == number].fillna({"seeds": 0, "note": ""}).astype({"seeds": int})


def cell_runs(study: Study, table: int | None = None) -> pd.DataFrame:
    """Return a row for each run of each cell, joined with the dev evaluation that it shows."""
    cells = _layout(study)
    cells = cells if table is None else cells[cells.table == table]
    runs = cells.merge(study.runs.drop_duplicates("run_id"), on=[*METHOD, "epochs"])
    in_table1 = runs.table == 1
    runs["checkpoint"] = in_table1.map({True: "last", False: "best"}).astype(str)
    dev = study.evals[study.evals.split == "dev"]
    shown = ["run_id", "checkpoint", "decode_beam_size"]
    runs = runs.merge(dev, on=shown, how="left", suffixes=("", "_"))
    test_score = runs[f"test_{study.metric}"].mask(in_table1)
    return runs.assign(dev_score=runs[study.metric], test_score=test_score)


def _layout(study: Study) -> pd.DataFrame:
    cells = published_cells().drop(columns=["mean", "std", "seeds", "note"])
    base = PUBLISHED_EPOCHS if study.runs.empty else study.runs.base_epochs.iloc[0]
    return cells.assign(epochs=cells.epochs // PUBLISHED_EPOCHS * base)


def paper_table(study: Study, number: int, split: Split = "dev") -> Table:
    """Return one of Tables 1 to 6, in the paper's layout."""
    runs = cell_runs(study, number)
    cells = _cells(study, runs, number, split)
    setting = describe(runs if len(runs) else study.runs.assign(epochs=cells.epochs.iloc[0]))
    return _table(cells, number, cell_caption(split, study.metric_name), setting)


def published_table(number: int) -> Table:
    cells = published_cells().query("table == @number")
    setting = PUBLISHED_SETTING.format(epochs=cells.epochs.iloc[0])
    return _table(cells, number, cell_caption("dev", "accuracy"), setting)


def _table(cells: pd.DataFrame, number: int, contents: str, setting: str) -> Table:
    title, keys = TABLES[number]
    labels = cells[["model", *keys]].map(exact)
    return by_beam_size(cells, labels, f"{title}. {contents} ({setting}).")


def paper_settings(study: Study) -> list[Study]:
    """Return a study for each setting in which a sweep is one of the paper's.

    A sweep is the paper's by its name, or if it asks for a model's whole half of one of Tables 2
    to 6. Almost any grid has a few runs that fit some cell, which is no reason to show the tables.
    """
    settings = []
    for _, runs in in_one_setting(study.sweeps).groupby(["sweep", "setting"], sort=False):
        if runs.sweep.iloc[0] in PAPER_SPACES or _fills_half_a_table(replace(study, runs=runs)):
            settings.append(runs.setting.iloc[0])
    return [study.in_settings([setting]) for setting in dict.fromkeys(settings)]


def _fills_half_a_table(study: Study) -> bool:
    asked = study.runs[[*METHOD, "epochs"]].drop_duplicates().assign(asked=True)
    cells = _layout(study).query("table > 1").merge(asked, how="left")
    return bool(cells.asked.notna().groupby([cells.table, cells.model]).all().any())
