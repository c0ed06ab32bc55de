"""Tables, figures and findings made from a results folder. Nothing here imports torch or Ray."""

from raybeam.report.formats import to_csv, to_latex, to_markdown
from raybeam.report.paper.findings import findings
from raybeam.report.paper.tables import paper_cells, paper_table, published_cells
from raybeam.report.study import load_study

__all__ = [
    "findings",
    "load_study",
    "paper_cells",
    "paper_table",
    "published_cells",
    "to_csv",
    "to_latex",
    "to_markdown",
]
