"""Print the paper's tables and findings, and one custom table. Copy this to make your own.

python analysis/tables.py results
"""

import argparse

from raybeam.report import findings, load_study, paper_cells, paper_table, to_markdown

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder")
parser.add_argument("--sweep", help="a sweep's name or id, if there are several")
options = parser.parse_args()

study = load_study(options.folder, options.sweep)
cells = paper_cells(study).dropna(subset="mean")  # a DataFrame, with a row for each cell

for number in cells.table.unique():
    print(to_markdown(paper_table(study, number)))  # or to_latex, or to_csv

columns = ["number", "model", "estimate", "low", "high", "paper", "verdict"]
print(findings(study)[columns].round(2).to_string(index=False))

print("\nPoints gained over k=1, in Table 2:")
table2 = cells[cells.table == 2].pivot_table("mean", ["model", "strategy"], "beam_size")
print(table2.sub(table2.get(1, float("nan")), axis="index").round(2))
