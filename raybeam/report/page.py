"""The whole report: each table and chart as files, and one HTML page that shows them all."""

from base64 import b64encode
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from raybeam import __version__
from raybeam.errors import printable_lines, warn
from raybeam.report.answer import Answer
from raybeam.report.decoding import Decode, decoding_chart, decoding_table
from raybeam.report.effects import effects_table
from raybeam.report.files import ReportFiles, suffix
from raybeam.report.labels import duration, short_labels
from raybeam.report.paper.section import paper_section
from raybeam.report.paper.tables import cell_runs, paper_settings
from raybeam.report.replacing import replace_report
from raybeam.report.standings import Ranking, across_corpora
from raybeam.report.study import PAPER_SPACES, Study, describe, read_study
from raybeam.report.summary import SweepSummary
from raybeam.report.sweep_charts import learning_curves, score_by_key, score_by_time
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import KEYS, TEXT

CHARTS_OF_SWEEPS = {"grid": score_by_key, "curves": learning_curves, "time": score_by_time}


def write_report(location: str, sweep: str | None = None, decode: Decode = lambda _: None) -> str:
    """Write the report into a results folder, and return the location of its page."""
    folder, study = ResultsFolder.open_existing(location), read_study(location, sweep, shared=True)
    papers = paper_settings(study)
    loader = PackageLoader("raybeam.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.tests["drawn"] = lambda chart: bool(chart and chart.result())
    with ReportFiles() as files:
        page = environment.get_template("page.html").render(
            sections=_sections(study, papers, folder, files, decode),
            paper=paper_section(papers, files),
            **_provenance(pd.concat([study.sweeps, *(paper.runs for paper in papers)])),
        )
        contents = files.contents() | {"index.html": printable_lines(page).encode()}
    return replace_report(folder.storage, contents, warn)["index.html"]


def _sections(
    study: Study, papers: list[Study], folder: ResultsFolder, files: ReportFiles, decode: Decode
) -> list[dict[str, Any]]:
    """Return what templates/sweep.html shows of each sweep: the latest first, and `train` last.

    The paper's sweeps share one section, which leaves the details to the paper's own tables.
    """
    runs = study.sweeps
    shown = runs.run_id.isin([run_id for paper in papers for run_id in cell_runs(paper).run_id])
    is_papers = (shown & runs.sweep.isin(PAPER_SPACES)).groupby(runs.sweep).transform("all")
    papers_name = ", ".join(runs.sweep[is_papers].unique())
    sections, number = [], 0
    for name, rows in runs.groupby(runs.sweep.mask(is_papers, papers_name), sort=False):
        sweeps, parts, detailed = SweepSummary.split(str(name), rows), [], name != papers_name
        rankings = {t: Ranking.of(s, study) for t, s in zip(_titles(sweeps), sweeps, strict=True)}
        if across := across_corpora(rankings):
            files.table(f"corpora{suffix(number + 1, str(name))}", across.table)
        for title, ranking in rankings.items():
            ending = suffix(number := number + 1, f"{name} {title}")
            overview = _overview(ranking, folder, files, ending)
            parts.append(overview | {"title": title})
            if detailed:
                parts[-1] |= _details(
                    ranking, files, ending, across.best[title] if across else None
                )
            parts[-1] |= _decoding(overview["answer"], files, ending, decode)
        section = {"name": name, "detailed": detailed, "across": across, "parts": parts}
        order = name != "train", rows.launched_at.max()
        sections.append(section | {"setting": describe(rows), "order": order})
    return sorted(sections, key=lambda section: section["order"], reverse=True)


def _titles(sweeps: list[SweepSummary]) -> list[str]:
    """Name the parts of a sweep that stand side by side, by what differs between them."""
    if len(sweeps) == 1:
        return [""]
    mixed = len({sweep.name_of() for sweep in sweeps}) > 1
    titles = [s.runs.dataset.iloc[0] + f", judged by {s.name_of()}" * mixed for s in sweeps]
    return [
        title + f" (fingerprint {sweep.runs.data_fingerprint.iloc[0]})" * (titles.count(title) > 1)
        for title, sweep in zip(titles, sweeps, strict=True)
    ]


def _overview(
    ranking: Ranking, folder: ResultsFolder, files: ReportFiles, ending: str
) -> dict[str, Any]:
    """Return the best configuration on one corpus, and how the others compare with it."""
    sweep, ranked = ranking.sweep, len(ranking.sweep.ranked)
    return {
        "sweep": sweep,
        "statuses": _statuses(sweep.runs),
        "answer": Answer(ranking, folder) if ranked else None,
        "ranking": files.table(f"ranking{ending}", ranking.table()) if ranked > 1 else None,
    }


def _details(
    ranking: Ranking, files: ReportFiles, ending: str, reference: int | None
) -> dict[str, Any]:
    """Return the charts, the table of every configuration, and what each key is worth."""
    sweep = ranking.sweep
    details: dict[str, Any] = {"test": None, "effects": None}
    for kind, draw in CHARTS_OF_SWEEPS.items():
        details[f"{kind}_chart"] = files.chart(kind + ending, draw, sweep, ranking.epochs)
    details["cells"] = files.table(f"grid{ending}", sweep.table())
    if sweep.axes and sweep.runs[f"test_{sweep.metric}"].notna().any():
        details["test"] = sweep.table("test")
    if sweep.best is not None and (len(sweep.axes) > 1 or (sweep.axes and sweep.search)):
        details["effects"] = files.table(f"keys{ending}", effects_table(ranking, reference))
    return details


def _decoding(
    answer: Answer | None, files: ReportFiles, ending: str, decode: Decode
) -> dict[str, Any]:
    """Return what the best configuration's search loses, if its model and data are at hand."""
    if not answer or answer.run_with_model is None:
        return {"decoding": None}
    if not (decoding := decode(answer.run_with_model.run_id)):
        return {"decoding": None}
    sweep, name = answer.ranking.sweep, f"decoding{ending}"
    return {
        "decoding": decoding,
        "decoding_table": files.table(name, decoding_table(sweep, decoding)),
        "decoding_chart": files.chart(name, decoding_chart, sweep, decoding),
    }


def _statuses(runs: pd.DataFrame) -> str:
    counts = runs.drop_duplicates("run_id").status.value_counts()
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def _provenance(asked: pd.DataFrame) -> dict[str, Any]:
    runs = asked.drop_duplicates("run_id")

    def listed(column: str) -> str:
        return ", ".join(map(str, runs[column].dropna().unique()))

    names = [runs[key].dropna().drop_duplicates() for key in KEYS if KEYS[key] == TEXT]
    shortened = {
        f"{values.name}={short}": value
        for values in names
        for value, short in zip(values, short_labels(values), strict=True)
        if short != value and values.name != "own_keys"
    }
    corpora = runs.dataset + " (fingerprint " + runs.data_fingerprint + ")"
    return {
        "unfinished": runs[runs.error.notna()].to_dict("records"),
        "commands": asked.drop_duplicates("sweep_id").sort_values("launched_at").to_dict("records"),
        "facts": {
            "runs": _statuses(runs),
            "data": ", ".join(corpora.unique()),
            **shortened,
            "devices": listed("device"),
            "processors": listed("processor"),
            "precision": listed("precision_used"),
            "time, summed over runs": duration(runs.seconds.sum()),
            **{name: listed(f"{name}_version") for name in ("raybeam", "torch", "python")},
            "this report": f"raybeam {__version__}",
        },
    }
