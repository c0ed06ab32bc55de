"""Shares of GPUs, the autoscaler's limits and the time left, on imaginary cluster."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import yaml
from launches import in_process, plan_of
from taggers import random_dataset

from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.runtime.memory import default_gpu_share, host_bytes
from raybeam.runtime.options import ComputeOptions
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray import cluster, connection, planner
from raybeam.sweeps.ray import fitting as memory
from raybeam.sweeps.ray.cluster import Allocation, Cluster
from raybeam.sweeps.ray.internals import Autoscaler
from raybeam.sweeps.ray.machine import MIN_GPU_SHARE, Machine
from raybeam.training import progress
from raybeam.training.events import Ended, EpochStored, Started
from raybeam.training.timing import Probe

HEAD, CPU_BOX, GPU_BOX = (
    Machine(cores=0, gpus=0),
    Machine(cores=4, gpus=0),
    Machine(cores=8, gpus=2),
)


@pytest.mark.parametrize(
    ("machines", "addable", "asked", "expected"),
    [
        ([CPU_BOX], [], None, 0),
        ([HEAD], [GPU_BOX], 0.5, 0.5),
        ([CPU_BOX], [GPU_BOX], None, MIN_GPU_SHARE),
        ([GPU_BOX], [], 0, 0),
        ([CPU_BOX], [CPU_BOX], 0.5, "no usable GPU"),
        ([CPU_BOX, Machine(cores=0, gpus=1)], [], 1, "no usable GPU"),
        ([HEAD], [], None, "No machine in the cluster has a core"),
    ],
)
def test_what_no_machine_can_ever_meet_is_refused(machines, addable, asked, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            Cluster(machines, addable).min_gpu_share(asked)
    else:
        assert Cluster(machines, addable).min_gpu_share(asked) == expected


@pytest.mark.parametrize(("trials", "share"), [(4, 1), (5, 0.5), (100, 0.25)])
def test_few_trials_get_whole_gpus(trials, share, monkeypatch):
    monkeypatch.setattr(cluster, "gpu_bytes", lambda *_: 1)
    monkeypatch.setattr(cluster, "free_gpu_bytes", lambda: 100)
    run = Run(Config.resolve({}), "toy", "f")
    two_gpu_boxes = Cluster([HEAD, GPU_BOX], [GPU_BOX] * 2)
    assert two_gpu_boxes.allocate(Placement(), trials * [run], {"f": None}).gpu_share == share


def test_a_trial_reserves_a_core_for_each_thread():
    machines, run = [HEAD, CPU_BOX, GPU_BOX], Run(Config.resolve({}), "toy", "f")
    allocation = Cluster(machines, threads=3).allocate(Placement(gpus_per_trial=0), 9 * [run], {})
    assert (allocation.capacity, str(allocation)) == (1 + 2, "Each trial gets 3 cores.")
    assert Cluster(machines, threads=5).workers(0) == [GPU_BOX]
    with pytest.raises(InputError, match=r"has 9 cores \(--threads\)"):
        Cluster(machines, threads=9).min_gpu_share(None)


@pytest.mark.parametrize("command", ["train", "sweep quickstart", "sweep quickstart --dry-run"])
def test_more_threads_than_cores_are_refused(command, tmp_path):
    result = in_process(f"{command} --threads 9999 --out {tmp_path}")
    assert (result.exit_code, "--threads is 9999" in result.stderr) == (2, True)


def test_a_run_computes_with_its_threads():
    with ComputeOptions(plain=True, threads=2).backend(Config.resolve({}), False).arithmetic():
        assert torch.get_num_threads() == 2
    assert torch.get_num_threads() == 1


def test_the_autoscalers_workers_are_found_through_its_monitor(tmp_path):
    types = {"head": {"max_workers": 0}, "gpu": {"resources": {"GPU": 1}, "max_workers": 9}}
    types["own"] = {"min_workers": 2, "max_workers": 2}
    (tmp_path / "c").write_text(yaml.dump({"max_workers": 3, "available_node_types": types}))
    flags = ["--gcs-address=127.0.0.1:7", f"--autoscaling-config={tmp_path}/c", "--logs-dir=l"]
    with subprocess.Popen(
        [sys.executable, "-c", "input()", *flags], stdin=subprocess.PIPE
    ) as monitor:
        ours, others = (Autoscaler.find(f"localhost:{port}") for port in (7, 77))
        monitor.kill()
    assert (ours.log, others) == (Path("l/monitor.log"), None)
    assert Cluster.of([HEAD], ours) == Cluster([HEAD], 3 * [Machine(0, 1)] + 2 * [HEAD], 2, ours)
    assert Cluster.of([HEAD], others) == Cluster([HEAD])


def test_a_private_ray_and_its_estimate_get_only_the_usable_cores(ray, monkeypatch):
    for module in cluster, connection:
        monkeypatch.setattr(module, "usable_cores", lambda: 77)
    monkeypatch.setattr(ray, "init", init := Mock())
    connection._start_private()
    assert init.call_args.kwargs["num_cpus"] == Cluster.local().capacity(0) == 77


@pytest.mark.parametrize(("spare", "trials"), [(100, 5), (14, 5), (13, 3), (12, 2), (1, 1)])
def test_the_largest_runs_must_fit_side_by_side(spare, trials, monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda config, *_: config.beam_size)
    monkeypatch.setattr(memory, "usable_memory", lambda: memory.DRIVER_BYTES + spare)
    runs = [Run(Config.resolve({"beam_size": k}), "toy", "f") for k in (1, 8, 1, 4, 1)]
    on_four_cores, notices = Allocation(0, capacity=4, concurrency=5), []
    fitted = memory.fit_in_memory(on_four_cores, runs, {"f": None}, notices.append)
    assert fitted == Allocation(0, 4, trials)
    assert len(notices) == (trials < 4)


def test_the_papers_largest_run_takes_under_2_gib_and_a_wider_one_more():
    dataset = random_dataset(labels=1300, lengths=[100, 20])
    usual, wide = (Config.resolve({"beam_size": 8, "hidden_dim": n}) for n in (256, 4096))
    assert host_bytes(usual, dataset, False) < 2**31 < host_bytes(wide, dataset, False)


@pytest.mark.parametrize(("gibibytes", "trials"), [(64, "4 trials"), (3, "2 trials")])
def test_a_dry_run_counts_the_jobs_cores_and_memory(gibibytes, trials, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "usable_cores", lambda: 4)
    monkeypatch.setattr(memory, "usable_memory", lambda: gibibytes * 2**30)
    monkeypatch.setattr(Probe, "pace", lambda *_: 1e-6)
    result = in_process(f"sweep quickstart --dry-run --gpus-per-trial 0 --out {tmp_path}")
    assert f"with {trials} at once" in result.stdout


@pytest.mark.parametrize(
    ("gigabytes", "cores", "share"), [(80, 8, 0.125), (80, 64, 0.0625), (7, 8, 0.3333), (1, 8, 1)]
)
def test_the_default_share_follows_memory_and_cores(gigabytes, cores, share):
    assert default_gpu_share(2 * 10**9, gigabytes * 10**9, cores) == share


@pytest.mark.parametrize(
    ("machines", "share", "expected"),
    [
        ([Machine(cores=2, gpus=0)], 0, (6, 2)),
        (
            [Machine(cores=8, gpus=0), Machine(cores=8, gpus=1), Machine(cores=1, gpus=2)],
            0.3333,
            (3, 4),
        ),
        ([Machine(cores=64, gpus=0)], 0, (3, 10)),  # no sooner than the longest run
    ],
)
def test_the_estimate_spreads_the_runs_over_the_machines(
    machines, share, expected, tmp_path, monkeypatch
):
    plan = plan_of("quickstart strategy=reset beam_size=1 epochs=1 seed=0", tmp_path)
    runs = [
        replace(run := plan.runs[0], config=run.config.model_copy(update={"epochs": n, "seed": i}))
        for i, n in enumerate([3] + [1] * 9)
    ]
    monkeypatch.setattr(Probe, "pace", lambda *_: 3600 / plan.work(run))
    monkeypatch.setattr(planner, "limited", lambda probe: probe)
    monkeypatch.setattr(memory, "check_workers_memory", lambda *_: None)
    given = Placement("auto", share), ComputeOptions(), Cluster(machines), print
    allocation, division = planner.Planner(plan, runs, *given).divide(timed=True)
    assert (division.seconds / 3600, allocation.at_once) == pytest.approx(expected)


def test_time_left_follows_the_pace(monkeypatch):
    runs = [Run(Config.resolve({"epochs": 2, "seed": seed}), "toy", "f") for seed in range(3)]
    now = 100.0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    tracked = progress.Progress()
    tracked.expect(runs)
    tracked.on(Started(runs[0], "here", epochs_done=0))
    assert tracked.seconds_left() is None
    now += 10
    tracked.on(EpochStored(runs[0], {"epoch": 1, "dev_accuracy": 0.5}))
    assert tracked.seconds_left() == pytest.approx(50)
    tracked.on(Ended(runs[0], {"status": "failed"}))
    now += 1
    assert (tracked.failed, tracked.seconds_left()) == (1, pytest.approx(39))
