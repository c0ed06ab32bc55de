"""Testing the paper's findings on a study."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from raybeam.report.intervals import contrast, values_of
from raybeam.report.paper.contrasts import CONTRASTS, STATEMENTS, Cell, published_findings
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
    finished = cell_runs(study).query("status == 'finished'").dropna(subset="dev_score")
    values = values_of(finished, map(Cell._make, finished[CELL].values), study.metric)

    def in_the_paper(contrasts: list[dict[Cell, float]]) -> float:
        return min(sum(w * published[cell] for cell, w in one.items()) for one in contrasts)

    rows = []
    for finding in published_findings():
        whole, tested = list(finding.weights(published)), list(finding.weights(values))
        row: dict[str, Any] = {"paper": in_the_paper(whole), "verdict": "not run", "note": ""}
        if tested:
            intervals = (contrast(values, weights) for weights in tested)
            estimate, low, high = map(min, zip(*intervals, strict=True))
            cells, all_cells = set().union(*tested), set().union(*whole)
            notes = []
            if len(cells) < len(all_cells):
                part = f"{len(cells)} of {len(all_cells)} cells"
                notes.append(f"{part}, on which the paper has {in_the_paper(tested):.2f}")
            if len(tested) < len(whole):
                notes.append(f"only {len(tested)} of its {len(whole)} rivals ran")
            if incomplete := len(marked & cells):
                notes.append(f"seeds are missing in {incomplete} of the cells")
            if any(len(values[cell]) == 1 for cell in cells):
                notes.append(ONE_SEED)
            row |= {"estimate": estimate, "low": low, "high": high}
            row |= {"verdict": finding.verdict(low, high, len(tested)), "note": "; ".join(notes)}
        number, model = finding.number, finding.model
        row |= {"finding": STATEMENTS[number], "contrast": CONTRASTS[number]}
        rows.append(row | {"number": number, "model": model})
    columns = "number finding model contrast estimate low high paper verdict note"
    return pd.DataFrame(rows, columns=columns.split())


def findings_table(study: Study) -> Table:
    """Lay out the findings that the study has runs for."""
    data = findings(study).query("verdict != 'not run'")
    found = list(data.itertuples())
    columns = _labels(data) | {
        "verdict": [Entry(str(f.verdict), note=str(f.note)) for f in found],
        "contrast": [Entry(f"{f.estimate:.2f}") for f in found],
        "95% interval": [Entry(f"{f.low:.2f} to {f.high:.2f}") for f in found],
        "paper": [Entry(f"{f.paper:.2f}") for f in found],
    }
    caption = (
        f"The paper's findings, as contrasts in points of dev {study.metric_name}, with "
        f"95% intervals over seeds and sentences ({describe(study.runs)}). The paper's values are "
        "on CCGbank, where it claims finding 2 for simplified alone."
    )
    return Table.of_columns(caption, columns, labels=3, data=data)


def findings_side_by_side(studies: Mapping[str, Study]) -> Table:
    """Give each named study a column with its verdicts, to show whether a finding holds in all."""
    found = {name: findings(study) for name, study in studies.items()}
    is_run = pd.concat([rows.verdict != "not run" for rows in found.values()], axis=1).any(axis=1)
    found = {name: rows[is_run] for name, rows in found.items()}
    first = next(iter(found.values()))
    columns = _labels(first)
    for name, rows in found.items():
        columns[name] = [
            Entry(str(f.verdict), note=f"{f.estimate:.2f}, {f.low:.2f} to {f.high:.2f}")
            if f.verdict != "not run"
            else Entry()
            for f in rows.itertuples()
        ]
    columns["paper, on CCGbank"] = [Entry(f"{points:.2f}") for points in first.paper]
    data = pd.concat(found, names=["setting"]).reset_index("setting")
    caption = "The paper's findings in each setting: verdict, contrast in points and 95% interval."
    if (data.note != "").any():
        caption += " Some lack cells or seeds, as each setting's own table says."
    return Table.of_columns(caption, columns, labels=2, data=data)


def _labels(found: pd.DataFrame) -> dict[str, list[Entry]]:
    statements = [Entry(f"{number}. {STATEMENTS[number]}") for number in found.number]
    return {"finding": statements, "model": [*map(Entry, found.model)]}
