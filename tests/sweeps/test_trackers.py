"""`--track`, with MLflow on a local store and W&B offline. Neither contacts anything."""

import json
import os
import sqlite3
import sys
import time
from contextlib import closing
from dataclasses import replace
from queue import Queue
from unittest.mock import Mock

import psutil
import pytest
from launches import in_process
from searches import CORPUS, TINY, drive, search_plan, table

import raybeam
from raybeam.sweeps import placement
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray.connection import connect
from raybeam.sweeps.trackers import NO_TELEMETRY, Tracker, tracking
from raybeam.training.events import Ended, Started

SPACE = TINY | {"lr": [0.1]}


@pytest.fixture(scope="module")
def running_ray():
    """Started before the trackers' variables are set, as a user's own Ray may be."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in NO_TELEMETRY.items():
            patch.setenv(name, value)
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")  # should offline mode ever be lost
        with connect(Placement()):
            yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def local_mlflow(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    yield
    sys.modules["mlflow"].set_tracking_uri(None)  # it would keep this one


@pytest.fixture
def offline_wandb(home, monkeypatch):
    variables = NO_TELEMETRY | {"WANDB_MODE": "offline", "WANDB_BASE_URL": "http://127.0.0.1:9"}
    variables |= {f"WANDB_{kind}_DIR": str(home / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in (variables | {"NETRC": str(home / "netrc")}).items():
        monkeypatch.setenv(name, value)
    import wandb

    yield wandb
    wandb.teardown()


def test_an_unknown_or_absent_tracker_is_refused(home, monkeypatch):
    result = in_process("sweep quickstart --track mlfow")
    assert (result.exit_code, "Did you mean mlflow?" in result.output) == (2, True)
    monkeypatch.setattr(placement, "find_spec", lambda name: None)
    assert "pip install wandb" in in_process("sweep quickstart --track wandb").output


def test_a_tracker_that_fails_is_dropped_with_one_notice(tmp_path):
    class Unreachable:
        def start(self, name, keys):
            raise ConnectionError("no answer")

    plan, notices = search_plan(tmp_path), []
    tracker = Tracker(Unreachable(), plan.folder, notices.append)
    for run in plan.runs:
        tracker.on(Started(run, "here", 0))
    tracker.close()
    assert notices == ["The tracker failed, and the sweep goes on without it: no answer"]


@pytest.mark.integration
def test_mlflow_gets_each_runs_keys_and_all_its_epochs(running_ray, local_mlflow):
    """The first run resumes after its first epoch, and ASHA prunes another."""
    drive(search_plan("results", scheduler="asha"), kill_after=1)
    space = TINY | {
        "lr": {"loguniform": [0.001, 0.3]},
        "search": {"samples": 4, "scheduler": "asha"},
    }
    runs = raybeam.sweep(space, data=CORPUS, out="results", track="mlflow", max_concurrent=1)
    assert set(runs.status) == {"finished", "pruned"}

    from mlflow.telemetry.client import get_telemetry_client

    assert get_telemetry_client() is None
    with closing(sqlite3.connect("mlflow.db")) as store:
        query = "select name, key, value{} from runs join {} using (run_uuid)"
        parameters = set(store.execute(query.format("", "params")))
        metrics = set(store.execute(query.format(", step", "metrics")))
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)] * 4
    names = {run.run_id: f"sweep-lr={run.lr}-{run.run_id[:8]}" for run in runs.itertuples()}
    assert {(names[run.run_id], "lr", str(run.lr)) for run in runs.itertuples()} < parameters
    assert {metric for metric in metrics if metric[1] == "dev_accuracy"} == {
        (names[row.run_id], "dev_accuracy", row.dev_accuracy, row.epoch)
        for row in table("results", "epochs").itertuples()
    }
    logged = {key for _, key, _, _ in metrics if not key.startswith("best/")}
    assert logged - set(table("results", "epochs")) == {"training_iteration"}


def follow(name, folder, while_running=lambda: None):
    """Track four runs at once, whose names have an escape code. The last one never ends."""
    plan, notices = search_plan(folder), []
    runs = [replace(run, label=f"\x1b[2J{i}", dataset="a\x1b") for i, run in enumerate(plan.runs)]
    with tracking(name, "sweep\x1b", plan.folder, notices.append) as (tracker,):
        for run in runs:
            tracker.on(Started(run, "here", 0))
        while_running()
        for run, status in zip(runs[:3], ["finished", "failed", "diverged"], strict=True):
            tracker.on(Ended(run, {"status": status, "best_epoch": 1}))
    return notices


@pytest.mark.integration
def test_mlflow_gets_failures_and_no_escape_codes(home, local_mlflow):
    assert follow("mlflow", home) == []
    with closing(sqlite3.connect("mlflow.db")) as store:
        assert "\x1b" not in "".join(store.iterdump())
        statuses = [status for (status,) in store.execute("select status from runs order by name")]
    assert statuses == ["FINISHED", "FAILED", "FAILED", "FAILED"]


@pytest.mark.integration
def test_wandb_gets_failures_and_no_escape_codes_from_one_process(home, offline_wandb):
    before, started = set(psutil.Process().children(recursive=True)), []

    def count_processes():
        deadline = time.monotonic() + 60
        while len(list(home.glob("wandb/*/*.wandb"))) < 4 and time.monotonic() < deadline:
            time.sleep(0.05)
        started.extend(set(psutil.Process().children(recursive=True)) - before)

    assert follow("wandb", home, count_processes) == []
    assert len(started) == 1
    exit_codes = {}
    for file in home.glob("wandb/offline-run-*/*.wandb"):
        records = {record.WhichOneof("record_type"): record for record in wandb_records(file)}
        run = records["run"].run
        keys = {item.key: json.loads(item.value_json) for item in run.config.update}
        assert (run.run_group, keys["dataset"]) == (r"sweep\x1b", r"a\x1b")
        exit_codes[run.display_name[:-9]] = records["exit"].exit.exit_code
    assert exit_codes == {rf"\x1b[2J{i}": code for i, code in enumerate([0, 1, 1, 1])}


@pytest.mark.integration
def test_a_failure_in_wandb_is_one_notice_and_leaves_no_run_open(home, offline_wandb, monkeypatch):
    exit_codes = Queue()
    first = Mock(finish=lambda exit_code: exit_codes.put(exit_code))
    monkeypatch.setattr(offline_wandb, "init", Mock(side_effect=[first, OSError("no answer")]))
    notice = "The tracker failed, and the sweep goes on without it: no answer"
    assert follow("wandb", home, lambda: time.sleep(0.2)) == [notice]
    assert exit_codes.get(timeout=10) == 1


@pytest.mark.integration
def test_wandb_without_a_login_cannot_start(home, offline_wandb, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    with pytest.raises(raybeam.InputError, match=r"wandb cannot start.*wandb login"):
        follow("wandb", home)


@pytest.mark.integration
def test_wandb_offline(running_ray, home, offline_wandb):
    (run,) = raybeam.sweep(SPACE, data=CORPUS, out="results", track="wandb").itertuples()

    (file,) = home.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(file))
    (logged,) = (record.run for record in records if record.HasField("run"))
    assert logged.display_name.endswith(f"lr=0.1-{run.run_id[:8]}")
    assert {item.key: item.value_json for item in logged.config.update}["lr"] == "0.1"
    history = [
        {(item.key or "/".join(item.nested_key)): json.loads(item.value_json) for item in items}
        for record in records
        if (items := record.history.item)
    ]
    epochs = table("results", "epochs")
    assert [row["dev_accuracy"] for row in history] == epochs.dev_accuracy.tolist()
    assert history[-1]["best/test_accuracy"] == run.test_accuracy
    assert "event" not in history[0]


def wandb_records(file):
    """Read a short log: after its header, each record has a checksum, a length and a type."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        from wandb.proto.wandb_internal_pb2 import Record

    rest = file.read_bytes()[7:]
    while rest:
        end = 7 + int.from_bytes(rest[4:6], "little")
        yield Record.FromString(rest[7:end])
        rest = rest[end:]
