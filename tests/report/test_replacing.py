"""A report replaces only what a report wrote and nobody changed."""

from pathlib import Path

import pytest

from raybeam.report.replacing import replace_report
from raybeam.store.storage import Storage


@pytest.fixture
def report(results_folder, monkeypatch):
    def write(text, *names):
        replace_report(results_folder.storage, dict.fromkeys(names, text.encode()), print)
        return {path.name: path.read_text() for path in Path("report").glob("[!.]*")}

    monkeypatch.chdir(results_folder.storage.root)
    return write


def test_the_users_files_and_edits_stay(report, capsys):
    report("first", "findings.md", "table1.tex", "table2.tex", "table3.tex")
    mine = dict.fromkeys(["table2-2024-camera-ready.tex", "findings.md", "table3.tex"], "mine")
    for name, text in mine.items():
        Path("report", name).write_text(text)
    for text in "second", "third":
        ours = dict.fromkeys(["findings.new.md", "table1.tex"], text)
        assert report(text, "findings.md", "table1.tex") == mine | ours
        assert "findings.new.md" in capsys.readouterr().out

    Path("report/findings.md").unlink()
    assert report("last", "findings.md") == mine | {"findings.md": "last"}


def test_without_a_record_only_equal_files_are_taken_over(report):
    report("old", "a.md", "b.md")
    Path("report/.written").unlink()
    assert report("new", "a.md") == {"a.md": "old", "a.new.md": "new", "b.md": "old"}
    assert report("old", "a.md", "b.md") == {"a.md": "old", "b.md": "old"}


def test_an_interrupted_report_leaves_nothing_that_looks_edited(report, monkeypatch):
    def write_until_b(storage, name, content, write=Storage.write):
        if name.endswith("b.md"):
            raise KeyboardInterrupt
        write(storage, name, content)

    report("first", "a.md", "b.md")
    with monkeypatch.context() as patch:
        patch.setattr(Storage, "write", write_until_b)
        with pytest.raises(KeyboardInterrupt):
            report("second", "a.md", "b.md")
    assert report("third", "a.md", "b.md") == {"a.md": "third", "b.md": "third"}
