"""Folders whose files were deleted, damaged or copied. A run counts once, and only if whole."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from corpora import write_toy
from launches import assert_same_results, assert_tidy, in_process, plan_of, raiser, stamps

from raybeam.report import load_study
from raybeam.store import leases
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import hold_lease
from raybeam.store.models.choice import find_model
from raybeam.store.schema import TABLES
from raybeam.store.tables import table as stored

KEYS = "model=simplified strategy=continue hidden_dim=8 beam_size=2 epochs=2 recipe=fast"
TRAIN = f"train {KEYS} --data corpus"
SWEEP = f"sweep quickstart {KEYS} --seeds 2 --data corpus"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("original")
    write_toy(home / "corpus", sentences=12)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        for command in TRAIN, f"{TRAIN} seed=1", SWEEP:
            assert in_process(command).exit_code == 0
    return home


@pytest.fixture
def run_id(original, tmp_path, monkeypatch):
    """The id of the run of TRAIN, in a copy of the original that is now the working folder."""
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    return pd.read_parquet("results/runs").query("seed == 0").run_id.item()


def output(command):
    result = in_process(command)
    assert result.exit_code == 0, result.output
    return result.output


def overwrite_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:40] + b"\xff" * 60 + content[100:])


DAMAGES = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "damaged in the middle": overwrite_middle,
}


def assert_repaired(original):
    assert_same_results("results", original / "results")
    assert len(pd.read_parquet("results/sweeps")) == 4
    assert "Problems" not in output("status results")
    assert_tidy(Path("results"))


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("table", ["epochs", "evals"])
def test_a_run_without_whole_rows_is_missing_everywhere(table, damage, run_id, original):
    DAMAGES[damage](Path(f"results/{table}/{run_id}.parquet"))
    fault = f"{table}/{run_id}.parquet is {'missing' if damage == 'deleted' else 'damaged'}"
    assert f"Run {run_id} counts as missing, because {fault}" in output("status results")
    study = load_study("results", "quickstart")
    assert study.sweeps.status.tolist() == ["missing", "finished"]
    assert study.sweeps.error.iloc[0] == fault
    assert run_id not in {*study.epochs.run_id, *study.evals.run_id}
    assert not find_model("results", None).root.endswith(run_id)

    assert f"Run {run_id} is trained again" in output(TRAIN)
    assert_repaired(original)
    kept = Path(f"results/set-aside/runs/{run_id}.parquet").read_bytes()
    assert kept == (original / f"results/runs/{run_id}.parquet").read_bytes()


def test_a_sweep_plans_a_run_without_whole_rows(run_id):
    Path(f"results/evals/{run_id}.parquet").unlink()
    assert [
        run.id for run in plan_of(f"quickstart {KEYS} seed=0,1", "results", "corpus").missing()
    ] == [run_id]


def test_one_changed_bit_in_a_number_is_found(run_id):
    path = Path(f"results/runs/{run_id}.parquet")
    content = bytearray(path.read_bytes())
    content[content.index(pd.read_parquet(path).seconds.to_numpy().tobytes()[:4])] ^= 1
    path.write_bytes(content)
    assert f"{path} is damaged" in output("status results")


@pytest.mark.parametrize(
    ("table", "change", "fault"),
    [
        ("epochs", lambda rows: rows[:1], "has 1 of its 2 epochs"),
        ("evals", lambda rows: rows.assign(accuracy=0.999), "disagrees with its row in runs/"),
    ],
)
def test_rows_of_another_attempt_do_not_make_a_run_whole(table, change, fault, run_id, original):
    path = f"results/{table}/{run_id}.parquet"
    change(pd.read_parquet(path)).to_parquet(path)
    assert f"{table}/{run_id}.parquet {fault}" in output("status results")
    output(TRAIN)
    assert_repaired(original)


@pytest.mark.parametrize("cached", [False, True])
def test_copies_count_once_and_are_set_aside(cached, run_id, original, monkeypatch):
    names = [
        "{} copy.parquet",
        "{}.sync-conflict-20260101-A.parquet",
        "{}.parquet~",
        "Copy of {}.parquet",
    ]
    files = [path for table in TABLES for path in Path("results", table).iterdir()]
    copies = [shutil.copy(f, f.with_name(name.format(f.stem))) for f in files for name in names]
    if cached:
        monkeypatch.setattr(stored, "MIN_FILES_TO_CACHE", 1)
        ResultsFolder.open("results").cache_tables()
    status = output("status results")
    assert all(f"{copy} is a surplus copy" in status for copy in copies)
    assert "To repair: raybeam" in status
    study, clean = load_study("results"), load_study(original / "results")
    for table in "sweeps", "epochs", "evals":
        pd.testing.assert_frame_equal(getattr(study, table), getattr(clean, table))

    assert "2 already done" in output(SWEEP)
    assert_repaired(original)
    assert len(list(Path("results/set-aside").glob("*/*"))) == len(copies)


@pytest.mark.parametrize("fate", ["deleted", "emptied", "failed"])
def test_a_copy_that_is_better_than_the_original_takes_its_place(fate, run_id, original):
    path = Path(f"results/runs/{run_id}.parquet")
    shutil.copy(path, path.with_stem(f"{run_id} (conflicted copy)"))
    DAMAGES.get(fate, lambda p: pd.read_parquet(p).assign(status="failed").to_parquet(p))(path)
    assert "2 already done" in output(SWEEP)
    assert_repaired(original)


def test_a_repair_leaves_a_run_in_training_alone(run_id, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.05)
    copy = shutil.copy(f"results/epochs/{run_id}.parquet", f"results/epochs/{run_id} 2.parquet")
    with hold_lease(ResultsFolder.open("results"), [run_id]):
        assert "another process is using it" in output(SWEEP)
    assert Path(copy).exists()


@pytest.mark.parametrize("damage", ["deleted", "emptied"])
def test_a_damaged_schema_file(damage, run_id, original):
    for table in TABLES:
        DAMAGES[damage](Path(f"results/{table}/0-schema.parquet"))
    assert output("status results").count("0-schema.parquet is") == 4
    assert "2 already done" in output(SWEEP)
    assert_repaired(original)


def test_a_missing_table_of_sweeps(run_id, original):
    shutil.rmtree("results/sweeps")
    assert "lacks the sweep of 2 of the runs" in output("status results")
    report = in_process("report results")
    assert (report.exit_code, "run the sweep or train command again" in report.stderr) == (2, True)
    assert find_model("results", None).is_folder()
    assert "2 already done" in output(SWEEP)
    assert len(pd.read_parquet("results/sweeps")) == 2
    assert "Problems" not in output("status results")


def test_a_missing_marker_is_named(run_id):
    Path("results/raybeam.json").unlink()
    for command in SWEEP, "status results":
        assert 'raybeam.json is missing. Write {"format": 1}' in in_process(command).stderr


def test_the_users_own_files_are_named_and_left_alone(run_id):
    Path("results/runs/notes.txt").write_text("mine")
    Path("results/runs/old").mkdir()
    pd.DataFrame({"a": [1]}).to_parquet("results/runs/summary.parquet")
    before = stamps(Path("results"))
    for command in "status results", SWEEP:
        assert output(command).count("is no part of the table") == 3
    assert len(load_study("results", "quickstart").sweeps) == 2
    assert stamps(Path("results")) == before


@pytest.mark.parametrize("damage", [lambda path: shutil.rmtree(path.parent), overwrite_middle])
def test_train_makes_a_model_again_and_a_sweep_does_not(damage, run_id, original):
    weights = Path(f"results/models/{run_id}/model.safetensors")
    damage(weights)
    assert "2 already done" in output(SWEEP)
    assert (f"lacks the model of {run_id}" in output("status results")) != weights.exists()
    assert f"its model in models/{run_id} is missing or damaged" in output(TRAIN)
    assert weights.read_bytes() == (original / weights).read_bytes()
    assert_repaired(original)


def test_a_run_that_diverged_late_is_whole_only_with_its_evals(run_id):
    path = f"results/runs/{run_id}.parquet"
    pd.read_parquet(path).assign(status="diverged").drop(columns="dev_accuracy").to_parquet(path)
    assert "2 already done" in output(SWEEP)
    Path(f"results/evals/{run_id}.parquet").unlink()
    assert f"evals/{run_id}.parquet is missing" in output("status results")


def test_an_interrupted_repair_goes_on(run_id, original, before_epoch):
    Path(f"results/evals/{run_id}.parquet").unlink()
    before_epoch[2] = raiser(KeyboardInterrupt)
    assert in_process(TRAIN).exit_code == 130
    output(f"{TRAIN} seed=1")
    assert "checkpoint of epoch 1" in output(TRAIN)
    assert_repaired(original)


def test_the_best_run_without_a_model_is_passed_over_aloud(run_id, capsys):
    runs = pd.read_parquet("results/runs").sort_values("dev_accuracy")
    assert runs.dev_accuracy.is_unique
    worse, best = runs.run_id
    shutil.rmtree(f"results/models/{best}")
    assert find_model("results", None).root.endswith(worse)
    assert f"The best run, {best}, has no model" in capsys.readouterr().err


def test_what_a_kill_leaves_is_deleted(run_id):
    Path("results/.staging/0123456789abcdef-half").write_bytes(b"PAR1")
    Path("results/.claims/empty.json").write_text("{}")
    os.utime("results/.claims/empty.json", (0, 0))
    output("status results")
    output(SWEEP)
    assert_tidy(Path("results"))


def test_a_write_survives_the_deletion_of_its_staged_file(results_folder, monkeypatch):
    sweeps = [lambda: leases.delete_leftovers(results_folder.storage)]
    monkeypatch.setattr(os, "fsync", lambda _: sweeps and sweeps.pop()())
    results_folder.storage.write("report/index.html", b"whole")
    assert (sweeps, results_folder.storage.read("report/index.html")) == ([], b"whole")


@pytest.mark.parametrize("out", ["corpus/results", "corpus/test-run", "corpus/train_1"])
def test_a_results_folder_inside_the_corpus_is_no_split(out, run_id):
    output(f"{TRAIN} --out {out}")
    assert "already in the folder" in output(f"{TRAIN} --out {out}")
    assert pd.read_parquet(f"{out}/runs").run_id.item() == run_id
