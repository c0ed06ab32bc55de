"""`raybeam report`"""

from raybeam.cli.terminal import say
from raybeam.report import load_study
from raybeam.report.page import MAY_BE_STALE, report_files
from raybeam.store.folder import ResultsFolder


def write_report(location: str, sweep: str | None) -> None:
    folder = ResultsFolder.open_existing(location)
    files = report_files(load_study(location, sweep))
    folder.write_report(files, MAY_BE_STALE)
    say(f"Wrote {len(files)} files. Open {folder.storage.location('report/index.html')}")
