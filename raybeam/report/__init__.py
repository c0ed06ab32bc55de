"""Tables, figures and findings made from a results folder. Nothing here imports torch or Ray.

The figures are in `raybeam.report.figures`, so that tables do not wait for matplotlib.
"""

from raybeam.report.findings import findings
from raybeam.report.formats import to_csv, to_latex, to_markdown
from raybeam.report.paper import paper_cells, paper_table, published_cells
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
