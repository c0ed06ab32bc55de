"""`raybeam merge`, and the packed folders that it writes."""

import itertools
import json
import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest
from corpora import write_toy
from launches import assert_same_results, assert_tidy, in_process, raiser, stamps
from pandas.testing import assert_frame_equal
from studies import simulate

from raybeam.report import load_study, paper_cells
from raybeam.store import leases
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import hold_lease
from raybeam.store.schema import TABLES
from raybeam.store.storage import Storage
from raybeam.training.trainer import Trainer

KEYS = "model=simplified strategy=continue hidden_dim=8 beam_size=2 epochs=2 recipe=fast"
TRAIN = f"train {KEYS} --data corpus"
BOTH_WAYS = pytest.mark.parametrize("flag", ["", "--no-models"])


def output(command):
    result = in_process(command)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """`a` has seed 0 and a failed seed 1. `b` has seed 1, and `all` has both."""
    home, train_epoch = tmp_path_factory.mktemp("originals"), Trainer.train_epoch
    write_toy(home / "corpus", sentences=12)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        for seed, out in (0, "a"), (1, "b"), (0, "all"), (1, "all"):
            output(f"{TRAIN} seed={seed} --out {out}")
        fail = raiser(MemoryError)
        patch.setattr(
            Trainer, "train_epoch", lambda s, n, *r: (fail if n > 1 else train_epoch)(s, n, *r)
        )
        assert in_process(f"{TRAIN} seed=1 --out a").exit_code == 1
    return home


@pytest.fixture(autouse=True)
def in_a_copy(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "copy"))


def format_of(folder):
    return json.loads(Path(folder, "raybeam.json").read_text())["format"]


@BOTH_WAYS
@pytest.mark.parametrize(
    "folders", ["a b --out m", "b a --out m", "b --out a", "a --out b", "a b --out a"]
)
def test_a_finished_run_wins_and_a_second_merge_changes_nothing(folders, flag):
    out = Path(folders.split()[-1])
    sources = {name: stamps(Path(name)) for name in {"a", "b"} - {out.name}}
    assert "now holds 2 finished or diverged runs" in output(f"merge {folders} {flag}")
    assert_same_results(out, "all")
    assert len(pd.read_parquet(out / "sweeps")) == 2
    assert format_of(out) == (2 if flag else 1)
    assert all(stamps(Path(name)) == before for name, before in sources.items())
    if flag:
        assert [len(list((out / table).iterdir())) for table in TABLES] == [1, 1, 1, 1]
    else:
        assert_tidy(out)
        for kind in "models", "tensorboard":
            assert len(list((out / kind).iterdir())) == 2

    before = stamps(out)
    assert "Added 0 runs" in output(f"merge {folders} {flag}")
    assert stamps(out) == before


def test_an_unfinished_run_resumes_in_the_merged_folder():
    output("merge a --out m")
    assert "1/2 epochs done  MemoryError" in output("status m")
    assert "checkpoint of epoch 1" in output(f"{TRAIN} seed=1 --out m")
    assert "already in the folder" in output(f"{TRAIN} --out m")
    assert_same_results("m", "all")


def test_a_packed_folder_takes_further_sweeps_and_merges():
    output("merge a --out p --no-models")
    assert {path.name for path in Path("p").glob("[!.]*")} == {*TABLES, "raybeam.json"}
    assert pd.read_parquet("p/runs").status.tolist() == ["finished"]
    assert "but no model" in in_process("predict p").stderr
    assert "1 already done" in output(f"sweep quickstart {KEYS} --seeds 1 --data corpus --out p")

    output(f"{TRAIN} seed=1 --out p")
    assert_same_results("p", "all")
    output("merge all --out p --no-models")
    assert_same_results("p", "all")
    assert len(list(Path("p/runs").iterdir())) == len(list(Path("p/models").iterdir())) == 1

    assert "is trained again" in output(f"{TRAIN} --out p")
    assert_same_results("p", "all")
    assert "Problems" not in output("status p")
    output("merge p --out unpacked")
    assert_same_results("unpacked", "all")
    assert format_of("unpacked") == 1


def test_models_are_added_to_packed_runs():
    output("merge all --out p --no-models")
    packs = stamps(Path("p"))
    output("merge all --out p")
    assert packs.items() < stamps(Path("p")).items()
    assert "already in the folder" in output(f"{TRAIN} --out p")
    assert_same_results("p", "all")


@pytest.mark.parametrize("file", ["model.safetensors", "vocabulary.json", "config.json"])
@pytest.mark.parametrize("folders", ["b all --out m", "all --out b", "b --out all"])
def test_a_whole_model_wins_over_a_truncated_one(folders, file):
    (damaged,) = Path("b/models").glob(f"*/{file}")
    damaged.write_bytes(damaged.read_bytes()[:100])
    output(f"merge {folders}")
    assert ResultsFolder.open(folders.split()[-1]).has_whole_model(damaged.parent.name)
    assert_same_results(folders.split()[-1], "all")


def test_a_whole_checkpoint_wins_over_a_truncated_one():
    (damaged,) = shutil.copytree("a", Path("c")).glob("checkpoints/*/*")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    output("merge c a --out m")
    assert "checkpoint of epoch 1" in output(f"{TRAIN} seed=1 --out m")


def test_a_folder_copied_over_a_packed_one_is_repaired():
    output("merge all --out p --no-models")
    shutil.copytree("a", "p", dirs_exist_ok=True, ignore=shutil.ignore_patterns("raybeam.json"))
    assert load_study("p").sweeps.status.tolist() == ["finished", "finished"]
    assert "2 already done" in output(f"sweep quickstart {KEYS} --seeds 2 --data corpus --out p")
    assert_same_results("p", "all")
    assert len(pd.read_parquet("p/sweeps")) == 4


@BOTH_WAYS
def test_a_run_that_is_not_whole_is_named_and_loses(flag):
    (damaged,) = Path("b/evals").glob("[0-9a-f][0-9a-f]*")
    damaged.unlink()
    merged = output(f"merge b --out m {flag}")
    assert (f"evals/{damaged.name} is missing" in merged, "Added 0" in merged) == (True, True)
    output(f"merge all --out b {flag}")
    assert_same_results("b", "all")


@BOTH_WAYS
@pytest.mark.integration
def test_a_merge_that_is_killed_between_its_writes_can_be_repeated(flag, monkeypatch):
    class Killed(BaseException):
        pass

    retry = Storage.retry
    for fatal in itertools.count():
        out, writes = shutil.copytree("a", f"m{fatal}"), itertools.count()

        def die_from_then_on(self, verb, name, operation, writes=writes, fatal=fatal):
            renewal = threading.current_thread() is not threading.main_thread()
            in_tables = name.split("/")[0] in ("runs", "epochs")
            if verb != "read" and in_tables and not renewal and next(writes) >= fatal:
                raise Killed
            return retry(self, verb, name, operation)

        with monkeypatch.context() as patch:
            patch.setattr(Storage, "retry", die_from_then_on)
            try:
                output(f"merge b --out {out} {flag}")
                break
            except Killed:
                pass
        output(f"merge b --out {out} {flag}")
        assert_same_results(out, "all")
    assert fatal >= 2


@BOTH_WAYS
def test_runs_in_training_are_not_replaced(flag, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.05)
    with hold_lease(ResultsFolder.open("a"), pd.read_parquet("b/runs").run_id):
        refused = in_process(f"merge b --out a {flag}")
    assert (refused.exit_code, "is training some of these" in refused.stderr) == (2, True)
    assert format_of("a") == 1


def test_a_wrong_source_is_refused_before_anything_is_written():
    schema = "b/runs/0-schema.parquet"
    pd.read_parquet(schema).assign(novelty=0).to_parquet(schema)
    for source, message in ("corpus", "not a raybeam results folder"), ("b", "would lose: novelty"):
        refused = in_process(f"merge a {source} --out m")
        assert (refused.exit_code, message in refused.stderr) == (2, True)
    assert not Path("m").exists()


def test_a_run_id_cannot_lead_out_of_the_folder():
    output("merge b --out p --no-models")
    for table in "runs", "epochs", "evals":
        pack = f"p/{table}/00-packed.parquet"
        pd.read_parquet(pack).assign(run_id="../../outside").to_parquet(pack)
    assert "00-packed.parquet is damaged" in output("merge p --out m")
    assert not Path("outside.parquet").exists()


def test_a_packed_study_gives_the_same_cells():
    simulate(
        "study",
        "paper",
        "epochs=1",
        lambda c, k: "diverged" if c.seed == 2 and c.beam_size == 8 else 70 + k,
    )
    assert "480 finished or diverged runs" in output("merge study --out p --no-models")
    assert_frame_equal(paper_cells(load_study("p")), paper_cells(load_study("study")))
