"""The scripts of analysis/, and the queries in the docs."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from studies import simulate

from raybeam.report import load_study, paper_cells

ROOT = Path(__file__).parents[2]


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate("results", "table2", "strategy=continue,reset epochs=10")


@pytest.fixture
def script(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "analysis" / name), run_name="__main__")

    return run


@pytest.fixture(scope="module")
def regret():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "analysis/regret.py")))


def run_the_queries():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/results.md").read_text(), re.S):
        exec(code, names)
    return names


def test_the_best_configuration_is_not_averaged_over_other_keys(tmp_path, monkeypatch):
    def percent(config, _):
        return {1: {0.1: 10, 0.2: 90}, 2: {0.1: 70, 0.2: 70}}[config.beam_size][config.lr]

    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text("lr: [0.1, 0.2]\nbeam_size: [1, 2]\npatience: [null, 30]")
    simulate("results", "mine.yaml", percent=percent)
    names = run_the_queries()
    (best,) = names["best"].reset_index().to_dict("records")
    assert (best["beam_size"], best["lr"], best["dev_accuracy"]) == (1, 0.2, 0.9)
    assert len(names["means"]) == 8


@pytest.mark.usefixtures("results")
def test_the_queries_in_the_docs():
    names = run_the_queries()
    assert names["best"].iloc[0].tolist() == pytest.approx([0.781, 0.681])
    assert names["speed"].loc["Abacus", "main", "log_neighbors"].tolist() == [1000, 500, 250, 125]
    assert set(names["epochs_needed"]) == {8}
    assert names["overfit"].tolist() == pytest.approx([0.05] * 5)
    assert names["by_length"].iloc[0].tolist() == pytest.approx([0.711])


@pytest.mark.usefixtures("results")
def test_tables(script, capsys):
    script("tables.py", "results")
    output = capsys.readouterr().out
    assert "| main | continue | 71.10<sub>0.08</sub> | 72.10<sub>0.08</sub> |" in output
    assert re.search(r"reset +0.0 +1.0 +3.0 +7.0", output)


@pytest.mark.usefixtures("results")
def test_figures(script):
    script("figures.py", "results", "figures")
    assert len(list(Path("figures").glob("*.pdf"))) == 4


@pytest.mark.integration
def test_regret_draws_its_picture(script, tmp_path):
    script("regret.py", str(tmp_path / "regret.png"), "--rounds", "10")
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("loss", ["log_neighbors", "upper_bound"])
def test_on_replayed_beams_the_loss_is_the_same_convex_and_bounded(regret, loss):
    shape = regret.FEATURES, regret.LABELS
    teacher, a, b = (regret.project(100 * torch.randn(shape)) for _ in range(3))
    examples = regret.generate(teacher, 500)
    recording = regret.Recording(regret.STRATEGIES["continue"])
    visited = regret.losses(a, examples, recording, loss)
    beams = torch.stack(recording.beams, dim=1)
    at_a, between, at_b = (
        regret.losses(theta, examples, regret.replaying(beams), loss)
        for theta in (a, (a + b) / 2, b)
    )
    torch.testing.assert_close(at_a, visited)
    assert (between <= (at_a + at_b) / 2 + 1e-4).all()
    assert max(at_a.max(), at_b.max()) <= regret.U[loss]


@pytest.mark.integration
def test_regret_shrinks_and_the_bound_holds(regret):
    means = regret.measure("log_neighbors", 120)
    assert (means.regret <= means.regret_at_most + 1e-4).all()
    assert means.regret_at_most.iloc[-1] < means.regret.iloc[0] / 2
    assert (means.expected <= means.bound).all()


def test_the_manuals_tables_of_the_study_are_those_of_the_shipped_rows():
    manual = SimpleNamespace(**runpy.run_path(str(ROOT / "analysis/manual.py")))
    page, study = manual.PAGE.read_text(), load_study(ROOT / "analysis/ewt-small")
    assert paper_cells(study).seeds.tolist() == [3] * 232
    assert len(manual.BLOCK.findall(page)) == 9
    without_last_column = manual.BLOCK.sub(lambda b: re.sub(r"[\d.]+ \|\n", "|\n", b[0]), page)
    assert without_last_column != page
    assert manual.with_current_tables(without_last_column, study) == page
