"""Write the tables and figures of docs/study.md again, from the rows that ship beside this file.

python analysis/manual.py

A table replaces the one under the comment `<!-- NAME -->`. The page's sentences stay as they are.
"""

import re
from pathlib import Path

import pandas as pd

from raybeam.report import (
    figures,
    load_study,
    paper_cells,
    paper_table,
    published_cells,
    to_markdown,
)
from raybeam.report.paper.findings import findings_table
from raybeam.report.study import Study
from raybeam.report.tables import Entry, Table

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/study.md"
FIGURES = figures.accuracy_by_k, figures.figure4, figures.figure5
BLOCK = re.compile(r"^<!-- (\w+) -->\n\n((?:\|.*\n)*)", re.M)


def table_of(cells: pd.DataFrame, labels: int) -> Table:
    """Lay out a frame whose first columns label its rows. Its numbers get two decimals."""
    texts = cells.map(lambda x: f"{x:z.2f}" if isinstance(x, float) else str(x))
    return Table("", list(cells), labels, [[*map(Entry, row)] for row in texts.values], cells)


def correlations(study: Study) -> Table:
    """Spearman's, between our cells and the published ones, which come in the same order."""
    cells = paper_cells(study).assign(published=published_cells()["mean"]).dropna(subset="mean")
    by_table = cells.groupby(["model", "table"])[["mean", "published"]]
    rho = by_table.apply(lambda pairs: pairs.corr("spearman").iloc[0, 1])
    return table_of(rho.unstack().add_prefix("Table ").reset_index(), labels=1)


def headline() -> Table:
    """Runs with k=1 are also decoded with 8, from the last epoch's weights."""
    evals = pd.read_parquet(HERE / "ewt/evals").query("split == 'dev' and decode_beam_size == 8")
    runs = pd.read_parquet(HERE / "ewt/runs").merge(evals[["run_id", "accuracy"]])
    names = {"dev_accuracy": "dev", "accuracy": "dev, decoded with 8", "test_accuracy": "test"}
    cells = runs.rename(columns=names | {"beam_size": "training k"})
    cells = cells.groupby(labels := ["model", "strategy", "training k"])
    means = cells.size().to_frame("seeds").join(100 * cells[list(names.values())].mean())
    order = {"by": ["model", "training k", "strategy"], "ascending": [False, True, False]}
    return table_of(means.reset_index().sort_values(**order), labels=len(labels))


def with_current_tables(page: str, study: Study) -> str:
    def current(block: re.Match[str]) -> str:
        match name := block[1]:
            case "findings":
                table = findings_table(study)
            case "correlations":
                table = correlations(study)
            case "headline":
                table = headline()
            case _:
                table = paper_table(study, int(name.removeprefix("table")))
        _caption, body = to_markdown(table).split("\n\n", maxsplit=1)
        return f"<!-- {name} -->\n\n{body}"

    return BLOCK.sub(current, page)


if __name__ == "__main__":
    shipped = load_study(HERE / "ewt-small")
    PAGE.write_text(with_current_tables(PAGE.read_text(), shipped))
    for draw in FIGURES:
        (PAGE.parent / f"figures/{draw.__name__}.png").write_bytes(draw(shipped).render("png"))
