"""The report, `status` and `load_model` agree on the best run, and compare only like with like."""

import re

import pytest
from launches import in_process
from studies import simulate, summaries

import raybeam
from raybeam.errors import InputError
from raybeam.store.folder import ResultsFolder
from raybeam.store.models.choice import find_model


@pytest.fixture(autouse=True)
def with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ResultsFolder, "runs_with_models", lambda f: set(f.read("runs").run_id))


def sweep(keys, percent=lambda *_: 50, data="toy", **measures):
    """`measures` gives further columns of the finished runs, each from a run's row."""
    keys = f"recipe=fast epochs=1 strategy=continue {keys}"
    table = ResultsFolder.open(simulate("results", "quickstart", keys, percent, data)).table("runs")
    for row in table.read().to_pylist():
        table.write(row["run_id"], [row | {name: of(row) for name, of in measures.items()}])


def named_by_all():
    """Return the row of the one run that all three call the best."""
    (summary,) = summaries("results")
    best = summary.finished.iloc[0]
    assert best.config == summary.best
    assert find_model("results", None).root.endswith(best.run_id)
    assert re.findall(r"Best on \w+: (\w+)", in_process("status results").stdout) == [best.run_id]
    return best


def test_the_edit_rate_decides_between_equal_scores():
    sweep("beam_size=2,3,4,5 seed=0", dev_edit_rate=lambda row: abs(row["beam_size"] - 4) / 10)
    assert named_by_all().beam_size == 4


def test_a_whole_tie_does_not_depend_on_the_order_of_the_sweep():
    sweep("beam_size=2,3,4,5 seed=0,1")
    assert named_by_all().run_id == ResultsFolder.open("results").read("runs").run_id.min()


def test_a_lucky_seed_does_not_lift_a_worse_configuration():
    sweep("beam_size=2,3 seed=0,1", lambda c, k: {2: [90, 10], 3: [60, 70]}[k][c.seed])
    assert named_by_all()[["beam_size", "seed"]].tolist() == [3, 1]


def test_f1_decides_if_any_run_selects_by_it():
    text = 2 * [(["Ada", "ran"], ["B-PER", "O"])]
    keys = {"recipe": "fast", "task": "tagging", "epochs": 1, "hidden_dim": 4}
    for select in "accuracy", "f1":
        raybeam.train(data=text, select=select, **keys)
    table = ResultsFolder.open("results").table("runs")
    for row in table.read().to_pylist():
        table.write(row["run_id"], [row | {"dev_f1": 0.9 if row["select"] == "accuracy" else 0.1}])
    assert named_by_all()["select"] == "accuracy"
    assert "dev F1 90.00%" in in_process("status results").stdout


def refusal(chosen=None):
    with pytest.raises(InputError) as error:
        find_model("results", chosen)
    return str(error.value)


@pytest.mark.parametrize("status", ["diverged", "failed", "missing"])
def test_another_corpus_does_not_stand_in_for_a_run_that_did_not_finish(status):
    sweep("beam_size=2 seed=0")
    sweep("beam_size=2 seed=0", lambda *_: status, data="mine")
    assert re.search(r"mine \(.*\n.*\n.*has no finished run \(1 ", refusal())
    assert refusal().index("toy (") < refusal().index("mine (")
    (chosen,) = re.findall(r"--sweep (\w+)$", refusal(), re.M)
    assert find_model("results", chosen).location() in refusal()


def test_a_parser_is_not_ranked_against_a_tagger():
    sweep("beam_size=2 seed=0,1", lambda *_: 90)
    folder = ResultsFolder.open("results")
    tagger, parser = folder.table("runs").read().to_pylist()
    folder.table("runs").write(parser["run_id"], [parser | {"task": "parsing", "dev_uas": 0.5}])
    assert all(text in refusal() for text in (tagger["run_id"], parser["run_id"], "task=parsing"))
    assert {*re.findall(r"dev (\w+) 90", in_process("status results").stdout)} == {
        "accuracy",
        "LAS",
    }
