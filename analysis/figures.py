"""Draw the report's figures at another size, and one custom figure. Copy this to make your own.

python analysis/figures.py results figures
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from raybeam.report import load_study
from raybeam.report.figures import accuracy_by_k, figure4, figure5

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder")
parser.add_argument("out", type=Path)
parser.add_argument("--sweep", help="a sweep's name or id, if there are several")
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

study = load_study(options.folder, options.sweep)

for draw in figure4, figure5, accuracy_by_k:
    if chart := draw(study):  # None if none of its runs has finished
        chart.figure.set_figwidth(6.3)  # the width of an ACL page's text
        (options.out / f"{draw.__name__}.pdf").write_bytes(chart.render("pdf"))

# How often does the beam lose its best hypothesis, as training goes on?
runs = study.runs.drop_duplicates("run_id").query(
    "status == 'finished' and strategy == 'continue' and loss == 'log_neighbors'"
    " and accumulate_scores and update_rule == 'always' and epochs == base_epochs"
)
figure = Figure(layout="constrained")
panel = figure.subplots()
for (model, k), epochs in study.epochs.merge(runs, on="run_id").groupby(["model", "beam_size"]):
    rate = epochs.groupby("epoch").cost_increase_rate.mean()
    panel.plot(rate, "o-" if model == "main" else "s--", label=f"{model}, k={k}")
panel.set(xlabel="epoch", ylabel="share of steps with a cost increase", ylim=0)
panel.legend()
figure.savefig(options.out / "cost_increases.pdf")
