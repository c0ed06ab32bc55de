"""The report on a user's own grid, on results whose right answers are known."""

import html
import re

import pandas as pd
import pytest
from studies import report, simulate, summaries, text_of

from raybeam.console.summary import print_summary
from raybeam.report import load_study
from raybeam.report.effects import effects_table, worth
from raybeam.report.figures import accuracy_by_time
from raybeam.report.standings import Ranking
from raybeam.report.sweep_charts import score_by_key, score_by_time

GRID = "lr: [0.1, 0.2]\nstrategy: [continue, reset]\nbeam_size: [1, 3]\nseed: [0, 1, 2]\nepochs: 2"


def additive(config, _):
    """`lr` is worth 4 points and the beam 2. `reset` loses 0.1, less than it varies by seed."""
    reset = (config.strategy == "reset") * (config.seed - 1.1)
    return 70 + 4 * (config.lr == 0.2) + 2 * (config.beam_size == 3) + reset


@pytest.fixture
def sweep(tmp_path):
    def run(space=GRID, percent=additive, **options):
        (tmp_path / "mine.yaml").write_text(space)
        return simulate(tmp_path / "results", tmp_path / "mine.yaml", percent=percent, **options)

    return run


def ranking_of(results):
    (summary,) = summaries(results)
    return Ranking.of(summary, load_study(results))


def test_the_table_is_over_what_varies(sweep):
    results = sweep("lr: [0.1, 0.2]\nbeam_size: [1, 3]\nloss: log_beam")
    table = summaries(results)[0].table()
    assert table.header == ["lr", "k=1", "k=3"]
    assert text_of(table) == [["0.1", "70.00", "72.00"], ["0.2", "74.00", "76.00"]]
    assert table.caption.startswith("mine model=main loss=log_beam.")


def test_the_ranking_tells_which_are_not_reliably_worse(sweep):
    ranking = ranking_of(sweep())
    cells = ranking.cells
    assert ranking.sweep.label(cells.index[0]) == "lr=0.2 strategy=continue beam_size=3"
    assert cells.difference.iloc[1:3].tolist() == pytest.approx([-0.1, -2.1])
    # Differences of -1.1, -0.1 and 0.9 have a deviation of 1, and t(2) is 4.303.
    assert cells.high.iloc[1] == pytest.approx(-0.1 + 4.303 / 3**0.5, abs=1e-3)
    assert cells.verdict.tolist() == ["best", *["not reliably worse"] * 2, *["reliably worse"] * 5]


def test_each_key_is_worth_what_it_adds(sweep):
    ranking = ranking_of(sweep())
    assert worth(ranking.sweep).to_dict() == pytest.approx(
        {"lr": 4, "beam_size": 2, "strategy": 0.1}
    )
    effects = effects_table(ranking).data.dropna(subset="average").set_index(["key", "value"])
    expected = {("lr", "0.1"): -4, ("strategy", "reset"): -0.1, ("beam_size", "1"): -2}
    assert effects.average.to_dict() == pytest.approx(expected)


def test_a_pruned_run_is_neither_ranked_nor_averaged(sweep):
    ranking = ranking_of(sweep(percent=lambda c, k: "pruned" if c.lr == 0.2 else additive(c, k)))
    assert set(ranking.cells.lr) == {0.1}
    assert effects_table(ranking).data.average.isna().all()


def test_times_are_compared_only_within_one_processor(sweep):
    def processor(config):
        return {1: "Slow", 2: None}.get(config.beam_size, "Quick")

    ranking = ranking_of(sweep("beam_size: [1, 2, 3, 4]\nepochs: 2", processor=processor))
    times = ranking.cells.set_index("beam_size").train_seconds
    assert times.dropna().to_dict() == {3: 6, 4: 8}
    chart = score_by_time(ranking.sweep, ranking.epochs)
    assert sorted(x for line in chart.figure.axes[0].lines for x in line.get_xdata()) == [6, 8]
    assert all("on Quick" in text for text in (chart.caption, ranking.table().caption))


def test_rows_that_name_no_processor_are_not_compared(sweep):
    results = sweep(processor=lambda _: None)
    ranking = ranking_of(results)
    assert "training" not in ranking.table().header
    assert score_by_time(ranking.sweep, ranking.epochs) is None
    paper = simulate(results.parent / "paper", "table1", "epochs=1", processor=lambda _: None)
    assert accuracy_by_time(load_study(paper)) is None


def test_each_verdict_folds_its_own_rows(sweep):
    def percent(config, _):
        return 70 if config.beam_size <= 18 else 60

    results = sweep(f"beam_size: {[*range(2, 26)]}\nepochs: 1", percent)
    assert report(results, charts=False).exit_code == 0
    page = (results / "report/index.html").read_text()
    for verdict, rows, folded in ("not-reliably-worse", 16, 1), ("reliably-worse", 7, 2):
        (body,) = re.findall(rf'<tbody class="{verdict}">.*?</tbody>', page, re.S)
        assert (f"({rows})" in body, f"{folded} more" in body) == (True, True)
        assert body.count('class="more"') == folded


def test_no_line_joins_names(sweep):
    ranking = ranking_of(sweep("loss: [log_beam, upper_bound, margin_last]\nlr: 0.1"))
    (panel,) = score_by_key(ranking.sweep, ranking.epochs).figure.axes
    assert len(panel.get_yticklabels()) == 3
    assert all(len(set(line.get_ydata())) == 1 or line.get_ls() == "None" for line in panel.lines)


def test_the_page_on_two_corpora_says_nothing_of_the_paper(sweep):
    sweep(data="first")
    results = sweep(percent=lambda c, k: 140 - additive(c, k), data="second")
    assert report(results, images=False).exit_code == 0
    kinds = {file.stem.partition("-")[0] for file in (results / "report").glob("[!.]*")}
    assert kinds == {"index", "ranking", "keys", "grid", "curves", "time", "corpora"}
    page = html.unescape((results / "report/index.html").read_text())
    assert "not run" not in page
    assert "None of the 8 configurations" in page
    assert page.index("lr=0.2") < page.index("lr=0.1") < page.index("Across the corpora")
    across = pd.read_csv(results / "report/corpora-1-mine.csv")
    assert (across["mean on first"] + across["mean on second"]).tolist() == pytest.approx([140] * 8)


def test_the_closing_table_marks_the_best_cell(sweep, capsys):
    print_summary("mine", load_study(sweep()).sweeps.to_dict("records"))
    output = capsys.readouterr().out
    assert "76.00 ± 0.00 *" in output
    assert output.count("*") == 2
    assert "* best on dev: lr=0.2 strategy=continue beam_size=3" in output
