"""The report, on results whose right answers are known."""

import html
import io
import re
import shutil
import subprocess
from dataclasses import replace

import pandas as pd
import pytest
from latex_reader import read_latex
from markdown_it import MarkdownIt
from studies import plausible, report, simulate, summaries, text_of

from raybeam.errors import InputError
from raybeam.report import (
    findings,
    formats,
    load_study,
    paper_cells,
    paper_table,
    published_cells,
    to_csv,
    to_latex,
    to_markdown,
)
from raybeam.report.paper.findings import findings_table
from raybeam.report.paper.tables import published_table
from raybeam.report.study import METHOD
from raybeam.report.tables import Entry, Table

CONTRASTS = {  # worked out from the paper's tables: main's, and simplified's
    1: [0.27, 10.28],
    2: [-0.02, 2.43],
    3: [7.03, 33.29],
    4: [10.68 - 0.18],
    5: [0.89, 2.21],
    6: [2.02, 2.44],
    7: [3.10, 2.67],
    8: [1.07, 0.86],
    9: [-0.12, -0.25],
}
NAMES = [r"S\NP", "a_b", "<b>", "=1+1", "$x$ 5% #1 {a}^~ *b* | `c` &amp; [d](e) _f_ 語 é"]


def as_published(path, *tables):
    """The paper trained anew for each table, so its tables disagree on the runs that they share.
    Here the first one wins. Three seeds are placed so as to give each mean and deviation."""
    for table in tables:
        cells = published_cells().query("table == @table")
        cells = cells.set_index([*METHOD, "decode_beam_size"]).to_dict("index")

        def percent(config, k, cells=cells):
            key = tuple(getattr(config, key) for key in METHOD)
            cell = cells.get((*key, k)) or cells[*key, 1]
            return cell["mean"] + cell["std"] * 1.5**0.5 * (config.seed - 1)

        simulate(path, f"table{table}", percent=percent)
    return load_study(path)


@pytest.mark.parametrize("number", range(1, 7))
def test_the_published_cells_give_back_the_published_table(number, tmp_path):
    table = paper_table(as_published(tmp_path, number), number)
    assert text_of(table) == text_of(published_table(number))
    expected = published_cells().query("table == @number").reset_index(drop=True)
    written = pd.read_csv(io.StringIO(to_csv(table)), keep_default_na=False)
    pd.testing.assert_frame_equal(written, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("tables", "numbers"),
    [([1, 2], [1]), ([2, 6], [2, 3, 4, 9]), ([3], [5, 6]), ([4], [7]), ([5], [8])],
)
def test_the_published_cells_give_back_the_published_contrasts(tables, numbers, tmp_path):
    found = findings(as_published(tmp_path, *tables))
    for number, rows in found.groupby("number"):
        assert rows.paper.tolist() == pytest.approx(CONTRASTS[number], abs=0.0051)
        if number in numbers:
            assert rows.estimate.tolist() == pytest.approx(rows.paper.tolist(), abs=1e-3)
            assert (rows.note == "").all()


def test_verdicts(tmp_path):
    def percent(config, _):
        lead = {"reset": 1, "continue": 0 if config.model == "main" else 2}[config.strategy]
        return 70 + lead + (config.beam_size == 8) * (config.model == "main") * (config.seed - 1)

    simulate(tmp_path, "table2", "strategy=continue,reset", percent)
    found = findings(load_study(tmp_path)).set_index(["number", "model"])
    assert found.verdict[2].to_dict() == {"main": "reversed", "simplified": "undecided"}
    assert found.estimate[2].tolist() == pytest.approx([-1, 1])
    assert found.note[2, "main"].startswith("8 of 16 cells")
    assert found.verdict[4, "both"] == "undecided"
    assert set(found.verdict[[3, 5, 6, 7, 8, 9]]) == {"not run"}


def test_the_best_strategy_must_beat_every_rival_and_not_their_mean(tmp_path):
    def percent(config, _):
        reset = 71 if config.model == "main" else 69.5
        return {"continue": 70, "reset": reset}.get(config.strategy, 60)

    found = findings(load_study(simulate(tmp_path, "table2", "epochs=1", percent)))
    second = found[found.number == 2]
    assert second.verdict.tolist() == ["reversed", "holds"]
    assert second.estimate.tolist() == pytest.approx([-1, 0.5])


def test_one_seed_is_said_to_leave_out_the_seeds(tmp_path):
    found = findings(load_study(simulate(tmp_path, "paper", "seed=0 epochs=1")))
    assert found.note.str.contains("leaves out the variation between seeds").all()


def test_a_partial_sweep_is_marked(tmp_path):
    def percent(config, _):
        outcomes = {1: [70, 80, 90], 2: [90, "diverged", 80], 4: ["failed", "missing", "missing"]}
        return outcomes[config.beam_size][config.seed]

    simulate(tmp_path, "table2", "model=main strategy=reset beam_size=1,2,4", percent)
    table = paper_table(load_study(tmp_path), 2)
    oracle, reset, *_ = text_of(table)
    assert oracle[2:] == ["", "", "", ""]
    assert reset[2:] == ["80.00 ± 8.16", "85.00 ± 5.00 (1 diverged)", "(1 failed, 2 missing)", ""]
    assert table.data.seeds.tolist()[4:8] == [3, 2, 0, 0]
    assert "data simulated; recipe=paper task=tagging; 16 epochs; 3 seeds" in table.caption


@pytest.mark.parametrize(
    "other", [{"data": "other"}, {"keys": "recipe=fast"}, {"keys": "lr=1"}, {"keys": "epochs=32"}]
)
def test_other_data_or_recipes_never_share_a_cell(other, tmp_path):
    simulate(tmp_path, "table1", percent=lambda *_: 60)
    simulate(tmp_path, "table2", percent=lambda *_: 80, **other)
    with pytest.raises(InputError, match=r"(?s)Choose by.*table1.*table2"):
        load_study(tmp_path)
    for sweep, mean in {"table1": 60, "table2": 80}.items():
        assert set(paper_cells(load_study(tmp_path, sweep))["mean"].dropna().round(6)) == {mean}
    result = report(tmp_path, "--sweep", "tabel1")
    assert (result.exit_code, "Did you mean table1?" in result.stderr) == (2, True)


def test_the_whole_report(tmp_path):
    assert report(simulate(tmp_path, "paper", "epochs=2")).exit_code == 0
    folder = tmp_path / "report"
    tables = [pd.read_csv(folder / f"table{number}.csv") for number in range(1, 7)]
    assert (pd.concat(tables).seeds == 3).sum() == 232
    assert set(tables[5].epochs) == {4}
    for name in "figure4", "figure5", "accuracy_by_k", "accuracy_by_time":
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")

    page = (folder / "index.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page), "the page should need no other file"
    dev, test = page.partition('id="paper"')[2].split('<details class="test">')
    assert [("78.10" in part, "68.10" in part) for part in (dev, test)] == [(1, 0), (0, 1)]
    assert "Published accuracy, on CCGbank: another corpus" in dev
    assert "raybeam sweep paper epochs=2" in test


@pytest.fixture
def oddly_named(tmp_path):
    def percent(config, k):
        return "failed" if config.seed == 2 else plausible(config, k)

    space = tmp_path / "=1+1 <b>.yaml"
    space.write_text("union: table1\nmodel: main\nepochs: 2")
    return simulate(tmp_path / "results", space, percent=percent, data=" ".join(NAMES))


@pytest.mark.filterwarnings("ignore:Glyph .* missing from font")
def test_names_stay_text(oddly_named):
    assert report(oddly_named).exit_code == 0
    page = (oddly_named / "report/index.html").read_text()
    assert not re.search(r"(a_b|=1\+1) <b>|<i>failed", page)
    assert "&lt;i&gt;failed" in page
    assert " ".join(NAMES) in html.unescape(page)

    table = summaries(oddly_named)[0].table()
    rendered = MarkdownIt().enable("table").render(to_markdown(table))
    assert rendered.startswith(f"<p>{html.escape(table.caption)}</p>")
    assert set(pd.read_csv(io.StringIO(to_csv(table))).table) == {"'=1+1 <b>"}
    assert r"S\textbackslash{}NP a\_b \textless{}b\textgreater{} =1+1 \$x\$ 5\%" in to_latex(table)


def test_the_latex_is_well_formed_and_says_what_the_table_says(oddly_named, tmp_path):
    study = load_study(oddly_named)
    odd = summaries(oddly_named)[0].table()
    names = [*NAMES, "[1]", "a--b", '"q"', "\\end{tabular}"]
    odd = replace(odd, rows=[[Entry(name, "0.10", name, True)] * len(odd.header) for name in names])
    for table in paper_table(study, 1), findings_table(study), odd:
        caption, (header, *rows) = read_latex(document := to_latex(table))
        assert (caption, header, rows) == (table.caption, table.header, text_of(table))
        if shutil.which("pdflatex"):
            (tmp_path / "table.tex").write_text(document)
            command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "table.tex"]
            result = subprocess.run(command, cwd=tmp_path, capture_output=True)
            assert result.returncode == 0, result.stdout[-1000:]


@pytest.mark.parametrize("symbol", formats.LATEX)
def test_the_check_of_the_latex_notices_each_missing_escape(symbol, monkeypatch):
    table = Table("", ["name"], 1, [[Entry(f"{symbol}a")]], pd.DataFrame())
    assert read_latex(to_latex(table))[1] == [["name"], [f"{symbol}a"]]
    monkeypatch.delitem(formats.LATEX, symbol)
    with pytest.raises(AssertionError):
        read_latex(to_latex(table))
