"""The whole report: each table and chart as files, and one HTML page that shows them all."""

import gc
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
from raybeam.host import usable_cores
from raybeam.report.charts import Chart
from raybeam.report.formats import to_csv, to_latex, to_markdown
from raybeam.report.paper.contrasts import CONTRASTS
from raybeam.report.paper.figures import accuracy_by_k, accuracy_by_time, figure4, figure5
from raybeam.report.paper.findings import findings_table
from raybeam.report.paper.tables import TABLES, is_in_tables, paper_table, published_table
from raybeam.report.study import Study, describe, load_study
from raybeam.report.summary import SweepSummary
from raybeam.report.summary_chart import summary_chart
from raybeam.report.tables import Table
from raybeam.store.folder import ResultsFolder

FORMATS = {"md": to_markdown, "tex": to_latex, "csv": to_csv}
CHARTS = {chart.__name__: chart for chart in (accuracy_by_k, accuracy_by_time, figure4, figure5)}
MAY_BE_STALE = re.compile(rf"({'|'.join(CHARTS)}|grid-[\w-]*)\.(md|tex|csv|png|pdf)")
"""The files that one report may write and the next may not."""


class RenderedChart(NamedTuple):
    caption: str
    png: bytes
    pdf: bytes


def write_report(location: str, sweep: str | None = None) -> str:
    """Write the report into a results folder, and return the location of its page."""
    folder, study = ResultsFolder.open_existing(location), load_study(location, sweep)
    processes = min(len(CHARTS), usable_cores())  # charts take most of the time
    with ProcessPoolExecutor(processes, initializer=_start_worker) as pool:
        folder.write_report(_report_files(study, pool), MAY_BE_STALE)
    return folder.storage.location("report/index.html")


def sweep_summaries(study: Study) -> list[SweepSummary]:
    """Summarize each sweep on each corpus, unless the paper's tables already show it."""
    sweeps = study.sweeps.groupby(["sweep", "data_fingerprint"], sort=False)
    named = [(str(name), runs) for (name, _), runs in sweeps]
    return [SweepSummary.of(*sweep) for sweep in named if not is_in_tables(study, *sweep)]


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles interrupts
    gc.freeze()  # keeps the collector from scanning everything that the parent has imported


def _render(draw: Callable[[Any], Chart | None], data: Any) -> RenderedChart | None:
    if not (chart := draw(data)):
        return None
    png = chart.render("png")
    chart.figure.set_layout_engine(None)  # laying it out again would take longer than drawing it
    return RenderedChart(chart.caption, png, chart.render("pdf"))


def _report_files(study: Study, pool: Executor) -> dict[str, bytes]:
    files: dict[str, bytes] = {}

    def add_table(name: str, table: Table) -> Table:
        files.update({f"{name}.{end}": write(table).encode() for end, write in FORMATS.items()})
        return table

    def add_chart(name: str, future: Future[RenderedChart | None]) -> RenderedChart | None:
        if chart := future.result():
            files.update({f"{name}.png": chart.png, f"{name}.pdf": chart.pdf})
        return chart

    small = replace(study, evals=study.evals.drop(columns=["correct", "tokens"]))  # quick to pickle
    charts = {name: pool.submit(_render, draw, small) for name, draw in CHARTS.items()}
    summaries = [(s, pool.submit(_render, summary_chart, s)) for s in sweep_summaries(study)]
    tables = {
        n: (add_table(f"table{n}", paper_table(study, n)), published_table(n)) for n in TABLES
    }
    tests = {f"Table {n}": paper_table(study, n, "test") for n in TABLES}
    sweeps = []
    for i, (sweep, chart) in enumerate(summaries, start=1):
        name = f"grid-{i}-{re.sub(r'[^A-Za-z0-9_]+', '-', sweep.name)[:60]}".rstrip("-")
        sweeps.append((sweep.name, add_table(name, sweep.table()), add_chart(name, chart)))
        tests[f"{sweep.name} on {sweep.runs.dataset.iloc[0]}"] = sweep.table("test")

    loader = PackageLoader("raybeam.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.tests["filled"] = _has_results
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    page = environment.get_template("page.html").render(
        setting=describe(study.runs if len(study.runs) else study.sweeps),
        findings=add_table("findings", findings_table(study)),
        contrasts=CONTRASTS,
        tables=tables,
        charts=[add_chart(name, chart) for name, chart in charts.items()],
        sweeps=sweeps,
        tests={name: table for name, table in tests.items() if table.data["mean"].notna().any()},
        **_provenance(study),
    )
    return files | {"index.html": page.encode()}


def _has_results(table: Table) -> bool:
    return any(str(entry) for row in table.rows for entry in row[table.labels :])


def _provenance(study: Study) -> dict[str, Any]:
    asked = pd.concat([study.runs, study.sweeps])
    runs = asked.drop_duplicates("run_id")

    def listed(column: str) -> str:
        return ", ".join(map(str, runs[column].dropna().unique()))

    corpora = runs.dataset + " (fingerprint " + runs.data_fingerprint + ")"
    return {
        "runs": ", ".join(f"{n:,} {status}" for status, n in runs.status.value_counts().items()),
        "unfinished": runs[runs.error.notna()].to_dict("records"),
        "commands": asked.drop_duplicates("sweep_id").sort_values("launched_at").to_dict("records"),
        "facts": {
            "data": ", ".join(corpora.unique()),
            "devices": listed("device"),
            "precision": listed("precision_used"),
            "hours, summed over runs": f"{runs.seconds.sum() / 3600:.2f}",
            **{name: listed(f"{name}_version") for name in ("raybeam", "torch", "python")},
            "this report": f"raybeam {__version__}",
        },
    }
