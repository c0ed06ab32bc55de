"""Testing the paper's findings on a study."""

from collections import defaultdict
from typing import Any

import pandas as pd

from raybeam.report.intervals import Floats, combine, interval
from raybeam.report.paper.contrasts import CONTRASTS, Cell, published_findings
from raybeam.report.paper.tables import CELL, cell_runs, paper_cells, published_cells
from raybeam.report.study import Study, describe
from raybeam.report.tables import Entry, Table

ONE_SEED = "with one seed, the interval leaves out the variation between seeds"


def findings(study: Study) -> pd.DataFrame:
    """Return a row for each finding and model.

    `estimate`, its 95% interval from `low` to `high`, and the `paper`'s value are in points.
    `verdict` is `holds`, `reversed`, `undecided` or `not run`. `note` says what is missing.
    """
    means = published_cells()[[*CELL, "mean"]].itertuples(index=False)
    published = {Cell(*cell): mean for *cell, mean in means}
    marked = set(paper_cells(study).query("note != ''").set_index(CELL).index)
    finished = cell_runs(study).query("status == 'finished'").dropna(subset="correct")
    correct: dict[Cell, dict[int, Floats]] = defaultdict(dict)
    for *cell, seed, counts in finished[[*CELL, "seed", "correct"]].itertuples(index=False):
        correct[Cell(*cell)][seed] = counts

    def in_the_paper(weights: dict[Cell, float]) -> float:
        return sum(weight * published[cell] for cell, weight in weights.items())

    rows = []
    for finding in published_findings():
        whole, weights = finding.weights(published), finding.weights(correct)
        row: dict[str, Any] = {"paper": in_the_paper(whole), "verdict": "not run", "note": ""}
        if weights:
            contrast = combine((weight, correct[cell]) for cell, weight in weights.items())
            estimate, low, high = interval(contrast, finished.tokens.iloc[0])
            notes = []
            if len(weights) < len(whole):
                part = f"{len(weights)} of {len(whole)} cells"
                notes.append(f"{part}, on which the paper has {in_the_paper(weights):.2f}")
            if incomplete := len(marked & set(weights)):
                notes.append(f"seeds are missing in {incomplete} of the cells")
            if any(len(correct[cell]) == 1 for cell in weights):
                notes.append(ONE_SEED)
            row |= {"estimate": estimate, "low": low, "high": high}
            row |= {"verdict": finding.verdict(low, high), "note": "; ".join(notes)}
        about = {"number": finding.number, "finding": finding.statement, "model": finding.model}
        rows.append(about | {"contrast": CONTRASTS[finding.number]} | row)
    columns = "number finding model contrast estimate low high paper verdict note"
    return pd.DataFrame(rows, columns=columns.split())


def findings_table(study: Study) -> Table:
    data = findings(study)
    rows = [
        [
            Entry(f"{f.number}. {f.finding}"),
            Entry(str(f.model)),
            Entry(str(f.verdict), note=str(f.note)),
            Entry("" if f.verdict == "not run" else f"{f.estimate:.2f}"),
            Entry("" if f.verdict == "not run" else f"{f.low:.2f} to {f.high:.2f}"),
            Entry(f"{f.paper:.2f}"),
        ]
        for f in data.itertuples()
    ]
    caption = (
        "The paper's findings, as contrasts in points of dev accuracy, with 95% intervals over "
        f"seeds and sentences ({describe(study.runs)}). The paper's values are on CCGbank."
    )
    header = ["finding", "model", "verdict", "contrast", "95% interval", "paper"]
    return Table(caption, header, labels=3, rows=rows, data=data)
