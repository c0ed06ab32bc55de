"""The whole report: each table and figure as files, and one page that holds them all."""

import gc
import os
import re
import signal
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from raybeam import __version__
from raybeam.report import figures
from raybeam.report.claims import CONTRASTS
from raybeam.report.findings import findings_table
from raybeam.report.formats import to_csv, to_latex, to_markdown
from raybeam.report.grid_curves import grid_curves
from raybeam.report.grids import own_grids
from raybeam.report.paper import TABLES, paper_table, published_table
from raybeam.report.study import Study, describe
from raybeam.report.tables import Table

FORMATS = {"md": to_markdown, "tex": to_latex, "csv": to_csv}
CHARTS = {
    "accuracy_by_k": figures.accuracy_by_k,
    "accuracy_by_time": figures.accuracy_by_time,
    "figure4": figures.figure4,
    "figure5": figures.figure5,
}
MAY_BE_STALE = re.compile(rf"({'|'.join(CHARTS)}|grid-[\w-]*)\.(md|tex|csv|png|pdf)")
"""The files that one report may write and the next may not."""


class Picture(NamedTuple):
    caption: str
    png: str  # base64


class Drawing(NamedTuple):
    caption: str
    files: dict[str, bytes]  # by format


def report_files(study: Study) -> dict[str, bytes]:
    """The report's contents, by file name. The figures, which take longest, share the cores."""
    processes = min(len(CHARTS), os.cpu_count() or 1)
    with ProcessPoolExecutor(processes, initializer=_become_painter) as painters:
        return _report_files(study, painters)


def _become_painter() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers an interrupt
    gc.freeze()  # or each collection would go through all that the parent has imported


def _draw(draw: Callable[[Any], figures.Chart | None], source: Any) -> Drawing | None:
    if not (chart := draw(source)):
        return None
    png = chart.render("png")
    chart.figure.set_layout_engine(None)  # laying it out again would take longer than drawing it
    return Drawing(chart.caption, {"png": png, "pdf": chart.render("pdf")})


def _report_files(study: Study, painters: Executor) -> dict[str, bytes]:
    files: dict[str, bytes] = {}

    def add_table(name: str, table: Table) -> Table:
        files.update({f"{name}.{end}": write(table).encode() for end, write in FORMATS.items()})
        return table

    def add_chart(name: str, drawing: Future[Drawing | None]) -> Picture | None:
        if not (drawn := drawing.result()):
            return None
        files.update({f"{name}.{end}": content for end, content in drawn.files.items()})
        return Picture(drawn.caption, b64encode(drawn.files["png"]).decode())

    light = replace(study, evals=study.evals.drop(columns=["correct", "tokens"]))  # to send
    drawings = {name: painters.submit(_draw, chart, light) for name, chart in CHARTS.items()}
    own = [(grid, painters.submit(_draw, grid_curves, grid)) for grid in own_grids(study)]
    grids = []
    tables = {
        n: (add_table(f"table{n}", paper_table(study, n)), published_table(n)) for n in TABLES
    }
    tests = {f"Table {n}": paper_table(study, n, "test") for n in TABLES}
    for i, (grid, drawing) in enumerate(own, start=1):
        name = f"grid-{i}-{re.sub(r'[^A-Za-z0-9_]+', '-', grid.name)[:60]}".rstrip("-")
        picture = add_chart(name, drawing)
        grids.append((grid.name, add_table(name, grid.table()), picture))
        tests[f"{grid.name} on {grid.runs.dataset.iloc[0]}"] = grid.table("test")

    loader = PackageLoader("raybeam.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.tests["filled"] = lambda table: any(map(str, _numbers(table)))
    page = environment.get_template("page.html").render(
        setting=describe(study.runs if len(study.runs) else study.sweeps),
        findings=add_table("findings", findings_table(study)),
        contrasts=CONTRASTS,
        tables=tables,
        pictures=[add_chart(name, drawing) for name, drawing in drawings.items()],
        grids=grids,
        tests={name: table for name, table in tests.items() if table.data["mean"].notna().any()},
        **_provenance(study),
    )
    return files | {"index.html": page.encode()}


def _numbers(table: Table) -> list[Any]:
    return [entry for row in table.rows for entry in row[table.labels :]]


def _provenance(study: Study) -> dict[str, Any]:
    asked = pd.concat([study.runs, study.sweeps])
    runs = asked.drop_duplicates("run_id")

    def listed(column: str) -> str:
        return ", ".join(map(str, runs[column].dropna().unique()))

    corpora = runs.dataset + " (fingerprint " + runs.data_fingerprint + ")"
    return {
        "runs": ", ".join(f"{n:,} {status}" for status, n in runs.status.value_counts().items()),
        "unfinished": runs[runs.error.notna()].to_dict("records"),
        "launches": asked.drop_duplicates("sweep_id").sort_values("launched_at").to_dict("records"),
        "facts": {
            "data": ", ".join(corpora.unique()),
            "devices": listed("device"),
            "precision": listed("precision_used"),
            "hours, summed over runs": f"{runs.seconds.sum() / 3600:.2f}",
            **{name: listed(f"{name}_version") for name in ("raybeam", "torch", "python")},
            "this report": f"raybeam {__version__}",
        },
    }
