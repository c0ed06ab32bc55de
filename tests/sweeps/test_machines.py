"""Shares of GPUs, the autoscaler's limits and the time left, on imaginary machines."""

import subprocess
import sys

import pytest
import yaml

from raybeam.config import Config, Run
from raybeam.errors import InputError
from raybeam.runtime.memory import default_gpu_share
from raybeam.sweeps import estimate, machines, progress
from raybeam.sweeps.autoscaler import NodeType, worker_types
from raybeam.sweeps.machines import Machines, Node

HEAD, CPU_BOX, GPU_BOX = Node(cores=0, gpus=0), Node(cores=4, gpus=0), Node(cores=8, gpus=2)


@pytest.mark.parametrize(
    ("nodes", "addable", "asked", "expected"),
    [
        ([CPU_BOX], [], None, 0),
        ([HEAD], [GPU_BOX], 0.5, 0.5),
        ([CPU_BOX], [GPU_BOX], None, machines.SMALLEST_SHARE),
        ([GPU_BOX], [], 0, 0),
        ([CPU_BOX], [CPU_BOX], 0.5, "no usable GPU"),
        ([CPU_BOX, Node(cores=0, gpus=1)], [], 1, "no usable GPU"),
        ([HEAD], [], None, "No node of the cluster has a core"),
    ],
)
def test_what_no_node_can_ever_meet_is_refused(nodes, addable, asked, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            Machines(nodes, addable).least_gpu_share(asked)
    else:
        assert Machines(nodes, addable).least_gpu_share(asked) == expected


@pytest.mark.parametrize(("trials", "share"), [(4, 1), (5, 0.5), (100, 0.25)])
def test_few_trials_get_whole_gpus(trials, share, monkeypatch):
    monkeypatch.setattr(machines, "gpu_bytes", lambda *_: 1)
    monkeypatch.setattr(machines, "_free_gpu_bytes", lambda: 100)
    run = Run(Config.resolve({}), "toy", "f")
    assert Machines([HEAD, GPU_BOX], [GPU_BOX] * 2).gpu_share(None, [run], None, trials) == share


def test_the_autoscalers_workers_are_found_through_its_monitor(tmp_path):
    types = {"head": {"max_workers": 0}, "gpu": {"resources": {"GPU": 1}, "max_workers": 9}}
    (tmp_path / "c").write_text(yaml.dump({"max_workers": 3, "available_node_types": types}))
    flags = ["--gcs-address=127.0.0.1:7", f"--autoscaling-config={tmp_path}/c"]
    with subprocess.Popen(
        [sys.executable, "-c", "input()", *flags], stdin=subprocess.PIPE
    ) as monitor:
        found = worker_types("localhost:7"), worker_types("localhost:77")
        monitor.kill()
    assert found == ([NodeType({"GPU": 1}, 0, 3)], [])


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
    assert estimate.estimate(runs, None, Machines(nodes), share, False, 10) == pytest.approx(
        expected
    )


def test_time_left_follows_the_pace(monkeypatch):
    runs = [Run(Config.resolve({"epochs": 2, "seed": seed}), "toy", "f") for seed in range(3)]
    now = 100.0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    tracked = progress.Progress(on_end=lambda run, row: None, tell=print)
    tracked.expect(runs)
    tracked.start(runs[0], "here", epochs_done=0)
    assert tracked.seconds_left() is None
    now += 10
    tracked.advance(runs[0], 1, 0.5)
    assert tracked.seconds_left() == pytest.approx(50)
    tracked.end(runs[0], {"status": "failed"})
    now += 1
    assert (tracked.failed, tracked.seconds_left()) == (1, pytest.approx(39))
