"""Planning, and the warning about too few updates."""

from contextlib import nullcontext

import pytest
from corpora import write_toy
from launches import in_process, plan_of

from raybeam.sweeps import connection, estimate, runner


@pytest.mark.parametrize(
    ("arguments", "updates"),
    [
        ("table1", 512),  # the toy corpus has 1,000 sentences, and so 32 minibatches
        ("table1 epochs=31,100", 992),
        ("table1 preset=dagger", 512),
        ("table1 epochs=32", None),
        ("table6", None),
        ("table1 recipe=fast", None),
        ("table1 batch_size=32", None),
        ("quickstart", None),
    ],
)
def test_too_few_updates_are_noticed_unless_the_user_chose(arguments, updates, tmp_path):
    plan = plan_of(arguments, tmp_path)
    warning = plan.few_updates_warning(plan.runs)
    assert f"only {updates} updates" in warning if updates else warning is None


def test_naming_the_default_recipe_changes_no_run_id(tmp_path):
    default, named = (plan_of(f"table1 {keys}", tmp_path) for keys in ("", "recipe=fast"))
    assert [run.id for run in default.runs] == [run.id for run in named.runs]


def test_each_command_warns_once_and_only_if_it_would_train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "connect", nullcontext)
    monkeypatch.setattr(estimate, "run_seconds", lambda *_: 1.0)
    monkeypatch.setattr(runner, "_train_on_ray", lambda *_: None)
    write_toy(tmp_path / "corpus", sentences=12)
    rest = "model=simplified hidden_dim=8 epochs=2 --data corpus"
    commands = "sweep table1 --dry-run", "sweep table1", "train", "train"
    outputs = [in_process(f"{command} {rest}").stdout for command in commands]
    assert [output.count("Try recipe=paper") for output in outputs] == [1, 1, 1, 0]
