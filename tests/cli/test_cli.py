"""The commands that need no Ray, and all that is refused before Ray starts."""

import json
import re
import subprocess
import sys

import pandas as pd
import pytest
from launches import RAYBEAM
from launches import in_process as raybeam

from raybeam.config.keys import Config, choices
from raybeam.spaces.syntax import built_in_spaces
from raybeam.sweeps.ray import connection
from raybeam.training.trainer import Trainer

QUICK = "recipe=fast model=simplified epochs=1 hidden_dim=8 beam_size=1"


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_ray(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(connection, "_start_private")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train beamsize=2", "Did you mean beam_size?"),
        ("train k=2", "Did you mean beam_size?"),
        ("train --data ~nobody-here/x", "no such folder"),
        ("sweep table2 --out /dev/null/x", "/dev/null is a file"),
        ("train strategy=contine", "Did you mean continue?"),
        ("train model=Main", "Did you mean main?"),
        ("train recipe=x", "Choose from: auto, fast, paper, large_batch."),
        ("train accumulate_scores=flase", "Did you mean false?"),
        ("train beam_size=0", "beam_size should be greater than or equal to 1, not '0'"),
        ("train lr=nan", "lr should be a finite number"),
        ("train beam_size=1,2", "use sweep"),
        ("train epochs", "Expected KEY=VALUE"),
        ("train seed=1 seed=2", "given twice"),
        ("train --data tyo", "Did you mean toy?"),
        ("train --out ftp://localhost/x", "give a path or an s3:// URI"),
        ("train --out r\udce9sultats", r"r\udce9sultats: the path is not UTF-8"),
        ("merge nowhere --out here", "not a raybeam results folder"),
        ("status nowhere", "not a raybeam results folder"),
        ("sweep table2 --max-concurrent 0", "--max-concurrent"),
        ("sweep tabel2", "Did you mean table2?"),
        ("sweep mine.yaml", "mine.yaml: no such file"),
        ("sweep table2 preset=daggr", "Did you mean dagger?"),
        ("sweep table2 --data no/where", "no/where: no such folder"),
        ("report nowhere", "not a raybeam results folder"),
        ("sweep table2 --seeds 0", "--seeds"),
        ("sweep table2 seed=1 --seeds 2", "not both"),
        ("sweep table2 --gpus-per-trial 2", "--gpus-per-trial"),
        ("sweep table2 --gpus-per-trial nan", "--gpus-per-trial"),
    ],
)
def test_a_wrong_call_exits_with_2_and_writes_nothing(arguments, message, tmp_path):
    result = raybeam(arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "holds other files"),
        ("raybeam.json", '{"format": 99}', "format 99"),
        ("raybeam.json", "{", "damaged"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    result = raybeam("sweep quickstart --out .")
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_the_help_lists_every_key_and_value(command):
    words = set(re.findall(r"[\w.=-]+", raybeam(f"{command} --help").stdout))
    keys = Config.model_fields.keys() - {"own_keys"}
    assert keys <= {word.split("=")[0] for word in words}
    text = " ".join(raybeam(f"{command} --help").stdout.split()).replace("- ", "-")
    assert all(f"{key} {Config.model_fields[key].description}" in text for key in keys)
    assert {value for key in keys for value in choices(key)} <= words


def test_the_help_lists_every_built_in_space():
    words = set(re.findall(r"\w+", raybeam("sweep --help").stdout))
    assert built_in_spaces().keys() - words == {"table2", "table3", "table4", "table5"}


def test_data():
    counts = json.loads(raybeam("data toy --json").stdout)
    assert (counts["train"]["sentences"], counts["train"]["labels"]) == (1000, 17)
    assert f"{counts['dev']['tokens']:,}" in raybeam("data toy").stdout


def test_a_log_of_train_has_whole_lines():
    lines = raybeam(f"train {QUICK}").stdout.splitlines()
    assert [line.split()[0] for line in lines[-6:]] == [
        "epoch",
        "training",
        "Run",
        "Test",
        "Model:",
        "Against",
    ]


def test_a_sweep_reuses_what_train_made(tmp_path):
    _, *runs, estimate = raybeam("sweep quickstart --dry-run").stdout.splitlines()
    assert [run.split("-")[3] for run in runs] == ["k4"] * 4 + ["k2"] * 4 + ["k1"] * 4
    assert re.fullmatch(r"About .* (minutes?|hours), with \d+ trials? at once.*", estimate)
    assert not list(tmp_path.iterdir())

    assert "100%" in raybeam(f"train {QUICK}").stdout
    assert "already in the folder" in raybeam(f"train {QUICK}").stdout
    _, missing, _ = raybeam(f"sweep quickstart {QUICK} --seeds 1 --dry-run").stdout.splitlines()
    assert "simplified-reset-log_neighbors-k1" in missing

    result = raybeam(f"sweep quickstart {QUICK} strategy=continue --seeds 1")
    assert result.exit_code == 0
    assert f"{100 * pd.read_parquet('results/runs').dev_accuracy.item():.2f}" in result.stdout
    assert sorted(pd.read_parquet("results/sweeps").sweep) == ["quickstart", "train"]


def test_a_failed_run_exits_with_1_and_is_tried_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "evaluate", lambda *_: {}["[/bold]"])
        result = raybeam(f"train {QUICK}")
    assert result.exit_code == 1
    assert "failed: KeyError: '[/bold]'" in result.stdout
    assert raybeam(f"train {QUICK}").exit_code == 0
    assert pd.read_parquet("results/runs").status.tolist() == ["finished"]


def test_train_exits_with_1_if_there_is_no_model():
    result = raybeam("train epochs=1 hidden_dim=8 beam_size=1 optimizer=sgd lr=1e30")
    assert (result.exit_code, "diverged" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("raybeam.cli", {"torch", "ray", "pyarrow"}),
        (
            "raybeam.console.sweep, raybeam.console.train, raybeam.console.status, "
            "raybeam.console.report, raybeam.console.compare",
            {"torch", "ray"},
        ),
        ("raybeam.sweeps.ray.preflight", {"torch"}),
        ("raybeam.training.run, raybeam.stacking.training, raybeam.sweeps.ray.planner", {"ray"}),
    ],
)
def test_what_is_not_imported(modules, absent):
    code = f"import gc; gc.disable(); import sys, {modules}; print(*sys.modules); gc.freeze()"
    assert not absent & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


@pytest.mark.parametrize(
    ("module", "statement"), [("typer", "raise"), ("pyarrow", "raise ImportError")]
)
def test_an_interrupt_during_an_import_ends_quietly(module, statement, tmp_path):
    """The stand-in for a library is interrupted as it loads, and may turn that into an error."""
    (tmp_path / f"{module}.py").write_text(
        f"import signal\ntry: signal.raise_signal(signal.SIGINT)\nexcept BaseException: {statement}"
    )
    (tmp_path / "pandas.py").write_text("import pyarrow")
    ended = subprocess.run([*RAYBEAM, "status", "results"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "Interrupted.\n")
