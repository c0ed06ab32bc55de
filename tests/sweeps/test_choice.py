"""Finding the fastest way, on a machine whose GPU and whose ways' speeds are imitated."""

import os
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
import torch
from launches import in_process, plan_of
from stacks import taped

from raybeam.runtime import self_check
from raybeam.runtime.apart import call_apart
from raybeam.runtime.backend import Backend
from raybeam.runtime.options import ComputeOptions
from raybeam.stacking.optimizer import StackOptimizer
from raybeam.stacking.timing import StackProbe
from raybeam.sweeps.dispatch import Dispatcher
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray import cluster, fitting, planner
from raybeam.training import choice, local, updates
from raybeam.training.progress import Progress
from raybeam.training.timing import Probe

TINY = "model=simplified hidden_dim=8 word_dim=4 pos_dim=2 label_dim=4 beam_size=2 epochs=1"
STUDY = f"table2 {TINY} lr=0.01,0.02 seed=0,1,2"  # three stacks of ten
CRASH, HANG = partial(os._exit, 3), partial(time.sleep, 600)
WRONG = "Mismatch: four updates differ."


@pytest.fixture
def machine(monkeypatch):
    """Each way gets a pace, a failure, or a function that a real process calls in its place."""

    def machine(cores=8, gpus=1, **ways):
        def probe(request, groups, compute, way, on_gpu):
            assert on_gpu == (way != "cpu")
            tried.append(way)
            return ways[way]

        def apart(way, seconds):
            return call_apart(way, 0.2 if way is HANG else seconds) if callable(way) else way

        tried = []
        monkeypatch.setattr(Probe, "of", probe)
        monkeypatch.setattr(choice, "call_apart", apart)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(cluster, "usable_cores", lambda: cores)
        for module, name in (cluster, "free_gpu_bytes"), (planner, "free_gpu_bytes"):
            monkeypatch.setattr(module, name, lambda: 2**36)
        for module, name in (fitting, "usable_memory"), (planner, "memory_limit"):
            monkeypatch.setattr(module, name, lambda: 2**37)
        return tried

    return machine


@pytest.fixture
def divide(tmp_path):
    def divide(arguments=STUDY, compute=None, **placement):
        plan, lines = plan_of(arguments, tmp_path / "results"), []
        given = Placement(**placement), compute or ComputeOptions(), cluster.Cluster.local()
        allocation, division = planner.Planner(plan, plan.missing(), *given, lines.append).divide()
        assert Counter(r for load in division.loads for r in load.runs) == Counter(plan.missing())
        ways = Counter(load.way for load in division.loads for _ in load.runs)
        return ways, allocation, division, lines

    return divide


@pytest.mark.parametrize(
    ("cpu", "plain", "graphs", "stack", "expected"),
    [
        (1, 4, 2, 1.5, {"cpu": 30}),
        (1, 4, 0.5, 0.01, {"stack": 30}),
        (1, 4, 1 / 3, 2, {"graphs": 9, "cpu": 21}),  # as three cores to seven
        (1, 1 / 3, 2, 2, {"plain": 9, "cpu": 21}),
        (1, 4, 1 / 3, WRONG, {"graphs": 9, "cpu": 21}),
        (1, 4, CRASH, HANG, {"cpu": 30}),
        (HANG, 4, WRONG, CRASH, {"plain": 30}),
        (1, CRASH, None, None, {"cpu": 30}),
        (WRONG, WRONG, None, None, {"plain": 30}),
    ],
)
def test_runs_are_shared_by_speed_and_a_fault_costs_a_line(
    cpu, plain, graphs, stack, expected, machine, divide
):
    paces = {"cpu": cpu, "plain": plain, "graphs": graphs, "stack": stack}
    tried = machine(**paces)
    ways, *_, (_, *lines, _) = divide()
    assert ways == expected
    assert tried == [way for way, pace in paces.items() if pace]
    faults = {WRONG: WRONG, CRASH: "exited with status 3", HANG: "did not answer in 0.2 s"}
    for way, line in zip(tried, lines, strict=True):
        assert faults.get(paces[way], "tokens/s") in line


def test_the_gpus_and_the_cores_beside_them_are_all_kept_busy(machine, divide, results_folder):
    machine(gpus=2, cpu=1, plain=2, graphs=0.5, stack=2)
    _, allocation, division, _ = divide()
    dispatcher = Dispatcher(division, results_folder, Progress(), allocation.concurrency)
    loads = list(filter(None, map(dispatcher.assign, range(30))))
    asked = [allocation.resources(load.way) for load in loads]
    assert asked == 2 * [{"cpu": 0, "gpu": 1}] + 6 * [{"cpu": 1, "gpu": 0}]


def test_a_stack_that_is_handed_back_avoids_a_way_that_failed(machine, divide):
    machine(cpu=1, plain=2, graphs=CRASH, stack=0.01)
    _, _, division, _ = divide()
    assert division.way_alone(division.loads[0].runs[0]) == "cpu"


def test_a_small_stack_does_not_hold_up_what_the_cores_finish_sooner(machine, divide):
    """The stack is faster for each run, but takes twice as long as a core does for one."""
    machine(cores=5, cpu=1, plain=2, graphs=2, stack=0.4)
    assert divide(f"table2 {TINY} seed=0")[0] == {"cpu": 5}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("recipe=auto", ["cpu", "plain"]),
        ("dropout=0.1", ["cpu", "plain", "graphs"]),
        ("loss=examples/focal_loss.py:focal", ["cpu", "plain"]),
    ],
)
def test_only_the_ways_that_suit_the_runs_are_tried(keys, expected, machine, divide):
    tried = machine(cpu=1, plain=1, graphs=1)
    divide(f"{STUDY} {keys}")
    assert tried == expected


def test_a_search_takes_the_one_way_in_which_the_machine_does_most(machine, divide, tmp_path):
    space = "recipe: fast\nlr: {uniform: [0.1, 0.2]}\nsearch: {samples: 20, scheduler: asha}"
    (tmp_path / "space.yaml").write_text(space)
    for graphs, expected in (0.2, "cpu"), (0.1, "graphs"):
        machine(cpu=1, plain=2, graphs=graphs)
        assert list(divide(f"{tmp_path}/space.yaml")[0]) == [expected]


def test_a_short_sweep_does_not_wait_for_the_gpu_to_be_tried(machine, divide):
    assert (machine(cpu=1e-9), divide()[0]) == (["cpu"], {"cpu": 30})


@pytest.mark.parametrize(
    ("options", "way", "gpu"),
    [
        ({"stack": 4}, "stack", 1),
        ({"gpus_per_trial": 0.5}, "plain", 0.5),
        ({"gpus_per_trial": 0}, "cpu", 0),
        ({"compute": ComputeOptions(cuda_graphs=True)}, "graphs", 0.125),
        ({"compute": ComputeOptions(plain=True)}, "plain", 0.125),
    ],
)
def test_an_option_overrides_the_choice(options, way, gpu, machine, divide):
    tried = machine()
    ways, allocation, *_ = divide(**options)
    assert (tried, ways, allocation.resources(way)["gpu"]) == ([], {way: 30}, gpu)


def test_a_dry_run_shows_the_measurements_and_the_choice(machine, tmp_path):
    machine(cpu=1, plain=4, graphs=1 / 3, stack=WRONG)
    result = in_process(f"sweep {STUDY} --dry-run --out {tmp_path}")
    shown = " ".join(result.stdout.split())
    assert shown.count("tokens/s in one trial") == 3
    assert f"Tried stacks, which failed. {WRONG}" in shown
    assert "The plan: 9 runs with CUDA graphs; 21 runs on the CPU (7 at once). About " in shown


@pytest.mark.parametrize(
    ("plain", "on_gpu"), [(0.5, True), (2, False), (WRONG, False), (CRASH, False), (HANG, False)]
)
def test_a_single_run_makes_the_same_choice(plain, on_gpu, machine, tmp_path, monkeypatch):
    machine(cpu=1, plain=plain)
    asked = []
    monkeypatch.setattr(self_check, "check_gpus", lambda: asked.append("for the GPU"))
    result = in_process(f"train {TINY} batch_size=64 --out {tmp_path}")
    assert (result.exit_code, bool(asked)) == (0, on_gpu)
    assert f"The run takes the {'GPU' if on_gpu else 'CPU'}." in result.stdout


def test_a_probe_fails_a_way_whose_updates_are_wrong(tmp_path, monkeypatch):
    def pace(kind, way):
        return kind.of(plan, [plan.runs[: 2 if way == "stack" else 1]], ComputeOptions(), way, 0)()

    def replays_nothing(work):
        work()
        return lambda: None

    plan = plan_of(f"table2 {TINY} batch_size=8 seed=0", tmp_path)
    graphs = replace(Backend(torch.device("cpu")), cuda_graphs=True)
    monkeypatch.setattr(ComputeOptions, "backend", lambda *_: graphs)
    monkeypatch.setattr(updates, "CudaRecorder", lambda: taped)
    assert pace(Probe, "graphs") > 0
    monkeypatch.setattr(updates, "CudaRecorder", lambda: replays_nothing)
    monkeypatch.setattr(StackOptimizer, "step", lambda *_: None)
    assert "differ from the plain path's" in pace(Probe, "graphs")
    assert "differ from the plain path's" in pace(StackProbe, "stack")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: print("noise", end="") or 0.25, 0.25),
        (lambda: os.kill(os.getpid(), 9), "It crashed: Killed."),
        (lambda: 1 / 0, "It exited with status 1. ZeroDivisionError: division by zero"),
        (sys.exit, "It exited with status 0."),
    ],
)
def test_a_process_apart_answers_or_is_described(function, expected):
    assert call_apart(function, 60) == expected


@pytest.mark.integration
def test_real_probes_cross_into_their_processes(tmp_path, monkeypatch):
    """Those processes find no GPU, and so time the CPU in each way."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(cluster, "free_gpu_bytes", lambda: 2**36)
    monkeypatch.setattr(choice, "QUICK_SECONDS", 0)
    result = in_process(f"sweep table2 {TINY} seed=0 --dry-run --out {tmp_path}")
    assert (result.exit_code, result.stdout.count("tokens/s in one trial")) == (0, 4)


@pytest.mark.parametrize(
    ("seeds", "options", "threads"),
    [(1, {}, 8), (3, {}, 2), (9, {}, 1), (9, {"max_concurrent": 2}, 4)],
)
def test_few_runs_share_the_cores_out(seeds, options, threads, machine, divide):
    machine(gpus=0)
    arguments = f"table2 {TINY} strategy=reset seed={','.join(map(str, range(seeds)))}"
    assert divide(arguments, **options)[1].resources("cpu") == {"cpu": threads, "gpu": 0}
    assert divide(arguments, ComputeOptions(threads=1))[1].cores == 1


@pytest.mark.parametrize(("option", "threads"), [("", 2), ("--threads 1", 1)])
def test_a_single_run_takes_all_cores_and_records_them(option, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "usable_cores", lambda: 2)
    in_process(f"train {TINY} batch_size=64 {option} --out {tmp_path}")
    assert pd.read_parquet(tmp_path / "runs").threads.tolist() == [threads]
