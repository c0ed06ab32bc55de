"""`raybeam status`"""

import os
import platform
from dataclasses import replace

import pytest
from corpora import write_toy
from launches import in_process, plan_of, raiser, wait_for
from typer.testing import CliRunner

from raybeam.cli import app
from raybeam.errors import InputError, StorageError
from raybeam.store import leases
from raybeam.store.leases import Activity, Lease, hold_lease
from raybeam.sweeps.ray import connection
from raybeam.training.launch import clean_up

KEYS = "recipe=fast model=simplified strategy=continue hidden_dim=8 beam_size=2 epochs=3"
TRAIN = f"train {KEYS} --data corpus"


def test_status(results_folder, before_epoch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.05)
    write_toy(tmp_path / "corpus", sentences=12)
    plan = plan_of(f"quickstart {KEYS} seed=0,1,2,3", "results", "corpus")
    replace(plan, command="raybeam sweep mine").record()
    in_process(TRAIN)
    for seed, error in (1, KeyError("[/b]")), (2, KeyboardInterrupt):
        before_epoch[3] = raiser(error)
        in_process(f"{TRAIN} seed={seed}")

    def status():
        result = in_process("status results")
        assert result.exit_code == 0
        return [" ".join(line.split()) for line in result.stdout.splitlines()]

    lines = status()
    assert lines[0].endswith("runs finished diverged running failed missing")
    assert lines[2].endswith("corpus 4 1 0 0 1 2")
    assert lines[lines.index("Failed:") + 1].endswith("seed1 2/3 epochs done KeyError: '[/b]'")
    assert lines[lines.index("Missing:") + 1].endswith("seed2 2/3 epochs done")
    assert any(
        line.startswith("Nothing is training. Time left") and "0:00:" in line for line in lines
    )
    assert "To resume: raybeam sweep mine" in lines

    ids = [run.id for run in plan.runs]
    with hold_lease(
        results_folder, ids, lambda: Activity(places={ids[1]: "gpu-box GPU 3"}, seconds_left=3723)
    ):
        lines = wait_for(lambda: "Running:" in (lines := status()) and lines)
    assert lines[2].endswith("corpus 4 1 0 1 0 2")
    assert lines[lines.index("Running:") + 1].endswith("on gpu-box GPU 3")
    assert lines[-1].endswith("is training. Time left: 1:02:03.")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (KeyboardInterrupt, "was interrupted"),
        (InputError("No worker came."), "stopped with an error: No worker came."),
        (StorageError("The bucket is gone."), "stopped with an error: The bucket is gone."),
    ],
)
def test_why_a_launch_stopped(error, reason, results_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "corpus", sentences=12)
    monkeypatch.setattr(connection, "connect", raiser(error))
    for _ in range(2):
        assert in_process(f"sweep quickstart {KEYS} --seeds 1 --data corpus").exit_code
    shown = in_process("status results").stdout
    assert shown.count(f"Process {os.getpid()} on {platform.node()} {reason}") == 1
    in_process(TRAIN)
    assert "Process" not in in_process("status results").stdout
    assert not list(tmp_path.glob("results/.stops/*"))


def test_a_kill_is_shown_even_after_another_command_has_cleaned_up(tmp_path, monkeypatch):
    (plan := plan_of("quickstart", tmp_path)).record()
    lease = Lease(holder="killed", run_ids=[plan.runs[0].id], host=platform.node(), pid=7)
    plan.folder.storage.write(".claims/killed.json", lease.model_dump_json().encode())
    monkeypatch.setattr(leases, "_is_running", lambda pid: False)
    for _ in "with its lease", "without":
        assert (
            f"Process 7 on {platform.node()} was killed" in in_process(f"status {tmp_path}").stdout
        )
        clean_up(plan_of("table1", tmp_path))
    assert not leases.read_leases(plan.folder.storage)


@pytest.mark.parametrize("out", ["--out old", "--out=old", "--out s3://bucket/old", ""])
def test_a_moved_folder_is_resumed_where_it_is_now(out, tmp_path):
    plan = plan_of("quickstart", tmp_path / "new place")
    replace(plan, command=f"raybeam sweep 'my grid.yaml' {out} --seeds 2").record()
    last_line = CliRunner().invoke(app, ["status", f"{tmp_path}/new place"]).stdout.splitlines()[-1]
    assert last_line.endswith(f"sweep 'my grid.yaml' --seeds 2 --out '{tmp_path}/new place'")
