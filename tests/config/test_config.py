"""Keys, presets, recipes and run ids."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from taggers import config_of
from typer.main import get_command

from raybeam import config
from raybeam.cli import app
from raybeam.config import components, ids
from raybeam.config.keys import Config, parse_value
from raybeam.config.recipes import RECIPES, Profile
from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.spaces.space import Grid, Space


def run_of(dataset="data", fingerprint="f", **keys):
    return Run(config_of(keys), dataset, fingerprint)


@pytest.mark.parametrize(
    "row",
    [
        "log_likelihood oracle log_neighbors 1",
        "dagger continue log_neighbors 1",
        "early_update stop perceptron_first 4",
        "laso_perceptron reset perceptron_first 4",
        "laso_margin reset margin_last 4",
        "bso reset cost_sensitive_margin_last 4",
        "globally_normalized stop log_beam 4",
        "beam_dagger continue log_neighbors 4",
    ],
)
def test_presets(row):
    c = Config.resolve({"preset": row.split()[0]})
    assert f"{c.preset} {c.strategy} {c.loss} {c.beam_size}" == row
    assert c.update_rule == "always"


def test_a_given_key_wins():
    c = Config.resolve({"beam_size": "8", "lr": "1e-2", "preset": "bso", "recipe": "paper"})
    assert (c.beam_size, c.strategy, c.lr, c.optimizer) == (8, "reset", 0.01, "sgd")


@pytest.mark.parametrize(
    ("keys", "run_id"),
    [
        ("", "eb10c5aaa599622f"),
        ("recipe=paper", "6e19d9a46a4ce9bc"),
        ("recipe=large_batch", "9a06f3a6413983d7"),
        ("model=simplified seed=2", "509f2d3322111b7b"),
        ("preset=bso", "f922e61c2bc6fcf1"),
        ("preset=log_likelihood recipe=paper epochs=8", "bf692eada555e847"),
        ("task=parsing", "647e22ce17dbfc3a"),
        ("task=parsing model=simplified beam_size=1", "84e7ce6cf2934a80"),
        ("model=transformer", "91e3f834e6b1b647"),
        ("model=transformer model.layers=3", "7825527b7f9f7865"),
        ("model=transformer strategy=mixed", "9c9466c968fbadd4"),
        ("strategy=mixed strategy.decay=0.9", "d10742563ec8dbee"),
        ("beam_warmup=0.5 precision=bfloat16", "682efd1aed0a540b"),
        ("accumulate_scores=false update_rule=on_cost_increase pos_dim=0", "b4e9fa14efeac038"),
        ("loss=mine.py:scaled", "b32720595d77b11a"),
        ("loss=mine.py:scaled loss.by=3", "f7dd8b8f286301a3"),
    ],
)
def test_released_run_ids_never_change(keys, run_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("def scaled(n, *, by=2.0):\n    return by * n.scores.logsumexp(1)\n")
    assert run_of(**dict(key.split("=") for key in keys.split())).id == run_id


def test_an_id_ignores_how_a_run_was_asked_for():
    assert run_of(preset="dagger").id == run_of(beam_size=1, epochs="16", dataset="moved").id
    assert run_of().id == run_of(recipe="paper", **RECIPES["fast"]).id


def test_an_id_follows_all_that_decides_the_result(monkeypatch):
    changes = {"seed": 1, "lr": 0.1, "hidden_dim": 8, "precision": "float32", "fingerprint": "g"}
    found = [run_of().id, *(run_of(**{key: value}).id for key, value in changes.items())]
    monkeypatch.setattr(ids, "ALGORITHM_VERSION", ids.ALGORITHM_VERSION + 1)
    assert len({*found, run_of().id}) == 7


def test_a_later_key_leaves_ids_as_they_are(monkeypatch):
    run = run_of()
    monkeypatch.setitem(ids.IMPLIED, "later", 0)
    assert ids.run_id(run.config.model_dump() | {"later": 0}, "f") == run.id
    assert ids.run_id(run.config.model_dump() | {"later": 1}, "f") != run.id


@pytest.mark.parametrize(
    ("task", "corpus", "run_id"),
    [
        ("tagging", Profile(50, "labels", True, True), "eb10c5aaa599622f"),
        ("spans", Profile(50, "labels", True, True), "1006dcfcc70e49e3"),
        ("parsing", Profile(50, "trees"), "647e22ce17dbfc3a"),
        ("seq2seq", Profile(50, "sequences"), "c363eff95bd5860c"),
    ],
)
def test_the_changelogs_upgrade_step_gives_the_runs_of_0_3_0(task, corpus, run_id):
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    (step,) = re.findall(rf"^\|.*\| `(recipe=fast task={task}.*)` \|$", changelog, re.M)
    config = Config.resolve(dict(key.split("=") for key in step.split()), corpus)
    assert Run(config, "data", "f").id == run_id


@pytest.mark.parametrize("name", ["main", "transformer"])
def test_a_later_option_of_a_model_leaves_ids_as_they_are(name, monkeypatch):
    def later(sizes, *, layers=2, heads=4, window=0): ...

    before = run_of(model=name).id
    line = components.find("model", name, "labels")._replace(location=f"config:later_{name}")
    monkeypatch.setattr(config, f"later_{name}", later, raising=False)
    monkeypatch.setattr(components, "BUILT_IN", [*components.BUILT_IN, line])

    points = Space("windows", [Grid({"model": [name], "model.window": ["0", "3"]})]).points()
    default, changed = (Run(point.config, "data", "f").id for point in points)
    assert before == run_of(model=name).id == default != changed
    assert [point.config.option("model.window") for point in points] == [0, 3]


def test_planning_the_papers_runs_imports_no_torch():
    code = """
import sys
from raybeam.config.run import Run
from raybeam.spaces.syntax import load_space
for name in "paper", "parsing":
    assert all(Run(point.config, "", "").work for point in load_space(name).points())
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_the_help_shows_only_keys_and_values_that_exist(command):
    (keys,) = (p for p in get_command(app).commands[command].params if p.name == "keys")
    examples = re.findall(r"([a-z_]+)=([\w,]+)", keys.help)
    assert examples
    assert all(parse_value(key, value) for key, values in examples for value in values.split(","))


def test_a_name_shows_what_is_unusual():
    name = run_of(preset="bso", recipe="paper", accumulate_scores="no", seed=3).name
    assert (
        name
        == "main-reset-cost_sensitive_margin_last-k4-accumulate_scores=false-recipe=paper-seed3"
    )


@pytest.mark.parametrize(
    "keys", [{"loss": "mine.py:f"}, {"loss": print}, {"vectors": "v.txt"}, {"encoder": "."}]
)
def test_resolving_loads_nothing_and_takes_only_stored_names(keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("open('ran', 'w').close()\ndef f(n): ...")
    Path("v.txt").write_text("a 1.0 2.0")
    with pytest.raises(InputError, match=r"Unknown loss|should match"):
        Config.resolve(keys)
    assert not Path("ran").exists()
