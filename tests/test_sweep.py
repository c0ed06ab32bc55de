"""Sweeps on a real Ray, each in a process of its own, as a user would start them."""

import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from raybeam.sweep import estimate, progress
from raybeam.sweep.machines import Machines, Node
from raybeam.training.config import Config
from raybeam.training.memory import default_gpu_share
from raybeam.training.run import Run

RAYBEAM = [sys.executable, "-m", "raybeam"]
ON_CPUS = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
SWEEP = "sweep quickstart strategy=continue epochs=2"


def raybeam(arguments, cwd):
    command = [*RAYBEAM, *arguments.split()]
    return subprocess.run(
        command, cwd=cwd, env=ON_CPUS, capture_output=True, text=True, timeout=240
    )


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def test_a_sweep_trains_only_what_the_folder_lacks(tmp_path):
    results = tmp_path / "results"
    first = raybeam(f"{SWEEP} beam_size=1,4 --seeds 1", tmp_path)
    assert (first.returncode, first.stderr) == (0, "")
    assert len(first.stdout.splitlines()) < 15, "Ray's own output should not show"
    accuracy = pd.read_parquet(results / "runs").set_index("beam_size").dev_accuracy
    assert accuracy[4] > accuracy[1] + 0.2

    before = stamps(results)
    assert raybeam(f"{SWEEP} beam_size=1,4 --seeds 1", tmp_path).returncode == 0
    assert stamps(results) == before

    grown = raybeam(f"{SWEEP} beam_size=1,4 --seeds 3", tmp_path)
    assert "6 runs, 2 already done, 4 to train" in grown.stdout
    assert before.items() <= stamps(results).items()
    runs = pd.read_parquet(results / "runs")
    assert sorted(runs.seed) == [0, 0, 1, 1, 2, 2]
    cell = 100 * runs[runs.beam_size == 4].dev_accuracy
    assert f"{cell.mean():.2f} ± {cell.std(ddof=0):.2f}" in grown.stdout
    assert set(pd.read_parquet(results / "sweeps").run_id) == set(runs.run_id)
    assert len(list((results / "tensorboard").iterdir())) == 6

    # The last trial ran in a reused actor, and gives what a process of its own gives.
    raybeam("train model=simplified hidden_dim=64 epochs=2 beam_size=1 seed=2 --out one", tmp_path)
    (weights,) = (tmp_path / "one").glob("models/*/model.safetensors")
    assert weights.read_bytes() == (results / weights.relative_to(tmp_path / "one")).read_bytes()


def test_a_failing_run_stops_no_other(tmp_path):
    result = raybeam(f"{SWEEP} beam_size=1 hidden_dim=2000000000,8 --seeds 1", tmp_path)
    assert (result.returncode, result.stderr) == (1, "")
    runs = pd.read_parquet(tmp_path / "results/runs").sort_values("hidden_dim")
    assert runs.status.tolist() == ["finished", "failed"]
    assert runs.error.iloc[1].startswith("RuntimeError")
    assert "(1 failed)" in result.stdout


def test_a_running_sweep_stays_on_loopback_survives_a_kill_and_can_be_interrupted(tmp_path):
    command = [*RAYBEAM, "sweep", "quickstart", "epochs=10000"]
    driver = psutil.Popen(command, cwd=tmp_path, env=ON_CPUS, stderr=subprocess.PIPE, text=True)
    try:
        wait_for(lambda: len(list(tmp_path.glob("results/epochs/*"))) > 1)
        assert pd.read_parquet(tmp_path / "results/epochs").epoch.min() == 1

        family = {p: " ".join(p.cmdline()) for p in [driver, *driver.children(recursive=True)]}
        sockets = [socket for process in family for socket in process.net_connections()]
        hosts = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
        assert "127.0.0.1" in {host.removeprefix("::ffff:") for host in hosts}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert not any("dashboard.py" in line for line in family.values())

        next(p for p, line in family.items() if line.startswith("ray::ImplicitFunc")).kill()
        (error,) = wait_for(lambda: pd.read_parquet(tmp_path / "results/runs").error.tolist())
        assert "died" in error

        processes = driver.children(recursive=True)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 130
        assert driver.stderr.read().startswith("Interrupted.")
        assert not psutil.wait_procs(processes, timeout=30)[1]
    finally:
        if driver.poll() is None:
            driver.terminate()
        driver.communicate()


def test_a_share_of_no_gpu_is_refused(tmp_path):
    result = raybeam("sweep quickstart --gpus-per-trial 0.5", tmp_path)
    assert result.returncode == 2
    assert "no usable GPU" in result.stderr
    assert not list(tmp_path.iterdir())


def test_trials_get_gpus_where_there_are_some(tmp_path):
    """Two GPUs that exist only in Ray's books. Their memory is unknown, so none is shared."""
    code = (
        "import torch, raybeam.cli; torch.cuda.device_count = lambda: 2; "
        "torch.cuda.is_available = lambda: True; raybeam.cli.main()"
    )
    command = [sys.executable, "-c", code, *f"{SWEEP} beam_size=1 --seeds 1".split()]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "98,99"}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=240)
    assert "one core and 1 of a GPU" in output


@pytest.mark.parametrize(
    ("gigabytes", "cores", "share"), [(80, 8, 0.125), (80, 64, 0.0625), (7, 8, 0.3333), (1, 8, 1)]
)
def test_the_default_share_follows_memory_and_cores(gigabytes, cores, share):
    assert default_gpu_share(2 * 10**9, gigabytes * 10**9, cores) == share


@pytest.mark.parametrize(
    ("nodes", "share", "expected"),
    [
        ([Node(cores=2, gpus=0)], 0, (6, 2)),
        ([Node(cores=8, gpus=0), Node(cores=8, gpus=1), Node(cores=1, gpus=2)], 0.3333, (3, 4)),
        ([Node(cores=64, gpus=0)], 0, (3, 10)),  # no sooner than the longest run
    ],
)
def test_the_estimate_spreads_the_runs_over_the_machines(nodes, share, expected, monkeypatch):
    monkeypatch.setattr(estimate, "run_seconds", lambda run, *_: 3600 * run.config.epochs)
    runs = [
        Run(Config.resolve({"epochs": epochs, "seed": seed}), "toy", "f")
        for seed, epochs in enumerate([3] + [1] * 9)
    ]
    assert estimate.estimate(runs, None, Machines(nodes), share, False) == pytest.approx(expected)


def test_time_left_follows_the_pace(monkeypatch):
    runs = [Run(Config.resolve({"epochs": 2, "seed": seed}), "toy", "f") for seed in range(3)]
    now = 100.0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    tracked = progress.Progress(runs, on_end=lambda run, row: None)
    tracked.start(runs[0])
    assert tracked.seconds_left() is None
    now += 10
    tracked.advance(runs[0], 1, 0.5)
    assert tracked.seconds_left() == pytest.approx(50)
    tracked.end(runs[0], {"status": "failed"})
    now += 1
    assert (tracked.failed, tracked.seconds_left()) == (1, pytest.approx(39))
