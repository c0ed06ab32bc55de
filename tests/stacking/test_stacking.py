"""`raybeam sweep --stack`: its plan, what it does when a stack fails, and whole sweeps."""

import itertools
from collections import Counter

import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import (
    alive,
    assert_tidy,
    epochs_seen,
    family,
    finish,
    in_process,
    launch,
    named,
    plan_of,
    raybeam,
    wait_for,
)
from taggers import CPU, random_dataset

from benchmarks.simulated_cluster import simulated_cluster
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.runtime.options import ComputeOptions
from raybeam.stacking import training
from raybeam.stacking.loads import Cost, Division, Load, deal, for_cores
from raybeam.stacking.shapes import stack_key, stacked_run_bytes
from raybeam.stacking.stack import Stack
from raybeam.stacking.training import train_stacks
from raybeam.sweeps.dispatch import MAX_RETRIES, Dispatcher
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray import fitting
from raybeam.sweeps.ray import planner as planning
from raybeam.sweeps.ray.cluster import Cluster
from raybeam.sweeps.ray.connection import connect
from raybeam.sweeps.ray.machine import Machine
from raybeam.training.comparison import Mismatch
from raybeam.training.events import Notice, Started
from raybeam.training.local import train_locally
from raybeam.training.progress import Progress
from raybeam.training.records import record_end

GIB = 2**30
PACES = {"cpu": 100, "plain": 80, "graphs": 90, "stack": 1}
TINY = "hidden_dim=8 word_dim=4 pos_dim=2 label_dim=4 precision=float32 recipe=fast"
DATASET = random_dataset(labels=3, lengths=(3, 2))


class Notices(Progress):
    def __init__(self):
        super().__init__()
        self.notices = []

    def on(self, event):
        super().on(event)
        if isinstance(event, Notice):
            self.notices.append(event.text)


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Plan for GPUs of so much memory, each 100 times as fast as a core."""

    def planned(arguments, cluster, memory=80 * GIB, stack="auto"):
        monkeypatch.setattr(Machine, "call", lambda *_: memory)
        monkeypatch.setattr(fitting, "check_workers_memory", lambda *_: None)
        monkeypatch.setattr(planning, "try_ways", lambda ways, *_: {w: PACES[w] for w in ways})
        plan, placement = plan_of(arguments, tmp_path / "planned"), Placement("auto", stack=stack)
        runs = plan.missing()
        planner = planning.Planner(plan, runs, placement, ComputeOptions(), cluster, print)
        allocation, division = planner.divide()
        assert Counter(run for load in division.loads for run in load.runs) == Counter(runs)
        return plan, allocation, division

    return planned


def stacks_of(division):
    return [stack for load in division.loads if load.way == "stack" for stack in load.stacks]


def test_the_paper_makes_24_stacks_of_20_which_share_a_gpu_as_far_as_they_fit(planned):
    plan, _, division = planned(
        "paper recipe=fast", Cluster([Machine(cores=1, gpus=1)]), memory=24 * GIB
    )
    assert [len(stack) for stack in stacks_of(division)] == 24 * [20]
    assert all(len({stack_key(run.config) for run in stack}) == 1 for stack in stacks_of(division))
    (dataset,) = plan.datasets.values()
    needs = [x.total(lambda run: stacked_run_bytes(run.config, dataset)) for x in division.loads]
    assert 12 * GIB < max(needs) < 24 * GIB
    assert 3 <= len(division.loads) < 12


@pytest.mark.integration
def test_two_nodes_of_four_gpus_are_kept_busy_and_none_is_oversubscribed(planned, results_folder):
    """Ray reserves what the trials that start first ask for."""
    with simulated_cluster() as head, connect(Placement(head.address)):
        from ray.util.placement_group import placement_group, placement_group_table

        for _ in range(2):
            head.add_node(cores=6, gpus=4)
        _, allocation, division = planned("paper", Cluster.from_ray(), memory=8 * GIB, stack=None)
        dispatcher = Dispatcher(division, results_folder, Progress(), 480)
        loads = list(filter(None, map(dispatcher.assign, range(100))))
        assert Counter(load.way for load in loads) == {"stack": 8, "cpu": 4}

        def reserve(way):
            bundle = {name.upper(): n for name, n in allocation.resources(way).items() if n}
            return placement_group([bundle])

        groups = [reserve(load.way) for load in loads]
        assert all(group.wait(60) for group in groups)
        stacked = [i for i, load in enumerate(loads) if load.way == "stack"]
        nodes = [placement_group_table(groups[i])["bundles_to_node_id"][0] for i in stacked]
        assert sorted(Counter(nodes).values()) == [4, 4]
        assert not placement_group([{"GPU": 0.01}]).wait(0.2)

    dispatcher.on_trial_error(stacked[0], "")
    assert dispatcher.assign("the next").way == "stack"


def test_few_stacks_are_split_over_the_gpus_and_other_runs_go_alone(planned):
    arguments = "table2 model=main beam_size=4 seed=0 strategy=reset,stop,mixed lr=0.01,0.02,0.03"
    _, allocation, division = planned(arguments, Cluster([Machine(4, 4)]))
    assert sorted(map(len, stacks_of(division))) == [1, 1, 2, 2]
    assert {run.config.strategy for run in division.runs("plain")} == {"mixed"}
    assert str(division) == (
        "The plan: 6 runs in 4 stacks of up to 2 (4 trials, 4 at once); 3 runs on the GPU."
    )
    assert allocation.resources("plain") == {"cpu": 0, "gpu": 1}


@pytest.mark.parametrize(
    ("stack", "memory", "sizes"), [(3, 80, [3, 2]), (9, 80, [5]), (4, 2, []), ("auto", 80, [])]
)
def test_stacks_on_a_cpu(stack, memory, sizes, planned):
    arguments = "table2 model=main beam_size=4 seed=0"
    *_, division = planned(arguments, Cluster([Machine(4, 0)]), memory * GIB, stack)
    assert list(map(len, stacks_of(division))) == sizes
    assert all(len(load.stacks) == 1 for load in division.loads)


def test_spare_cores_take_only_what_they_finish_before_the_gpus():
    def taken(spare, slowness, epochs=(100, 1, 3, 2, 50), lone=()):
        costs = {run(n): Cost(slowness * n, n) for n in epochs}
        costs |= {run(n): Cost(slowness * n, None) for n in lone}
        return [run.config.epochs for run in for_cores(costs, 1, spare, spare + 1)]

    def run(epochs):
        return Run(Config.resolve({"epochs": epochs}), "d", "f")

    assert (taken(1, 40), taken(3, 40), taken(3, 200), taken(0, 2)) == ([1, 2], [1, 2, 3], [], [])
    assert taken(2, 40, lone=[5]) == [5, 1, 2]


def test_a_trial_has_one_precision():
    stacks = [(Run(Config.resolve({"precision": p}), "d", "f"),) for p in ("tf32", "auto", "tf32")]
    trials = deal(stacks, devices=1, streams=8, memory=9, need=lambda _: 1, work=lambda _: 1)
    assert [len(trial.stacks) for trial in trials] == [2, 1]


@pytest.fixture
def runs():
    keys = dict(key.split("=") for key in TINY.split()) | {"model": "simplified", "epochs": 2}
    return [Run(Config.resolve(keys | {"lr": i / 100}), "d", "f") for i in range(1, 6)]


def dispatcher_of(stacks, folder):
    division, progress = Division([Load("stack", stacks)], devices=1, spare=2), Notices()
    return Dispatcher(division, folder, progress, 9), progress


def train_as_trials(dispatcher, folder):
    """Train the stacks in this process. Return their sizes, and the runs that would go alone."""
    sizes, alone = [], []
    for trial in itertools.count():
        if (load := dispatcher.assign(trial)) is None:
            break
        if load.way == "cpu":
            alone += load.runs
            continue
        sizes.append([len(stack) for stack in load.stacks])
        for event in train_stacks(load.stacks, {"f": DATASET}, folder, CPU, "here"):
            dispatcher.on(trial, event)
    return sizes, alone


def test_running_out_of_memory_halves_a_stack_and_fails_no_run(runs, results_folder, monkeypatch):
    def train_epoch(trainer, epoch, *rest):
        if epoch == 2 and len(trainer.configs) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        trained.extend(trainer.configs)
        return original(trainer, epoch, *rest)

    original, trained = Stack.train_epoch, []
    monkeypatch.setattr(Stack, "train_epoch", train_epoch)
    monkeypatch.setattr(training, "check_stack", lambda *_: None)
    dispatcher, progress = dispatcher_of((tuple(runs[:4]), tuple(runs[4:])), results_folder)
    assert train_as_trials(dispatcher, results_folder) == ([[4, 1], [2], [2]], [])
    assert progress.notices == ["A stack of 4 ran out of memory, so it goes on in halves."]
    assert (dispatcher.is_done(), progress.done, progress.running, len(trained)) == (
        True,
        5,
        {},
        10,
    )
    assert results_folder.read("runs").status.tolist() == 5 * ["finished"]


@pytest.mark.parametrize("error", [Mismatch("They differ."), MemoryError()], ids=repr)
def test_the_runs_of_a_stack_that_keeps_failing_go_alone(error, runs, results_folder, monkeypatch):
    def check_stack(*_):
        raise error

    monkeypatch.setattr(training, "check_stack", check_stack)
    dispatcher, progress = dispatcher_of((tuple(runs[:2]),), results_folder)
    sizes, alone = train_as_trials(dispatcher, results_folder)
    assert set(alone) == set(runs[:2])
    assert results_folder.read("runs").empty
    if isinstance(error, Mismatch):
        assert progress.notices == [
            "A stack failed, so its runs go on alone. Mismatch: They differ."
        ]
    else:
        assert (sizes, "ran out of memory" in progress.notices[0]) == ([[2]], True)


def test_a_lost_stack_is_retried_without_its_ended_runs_and_at_last_taken_apart(
    runs, results_folder
):
    dispatcher, progress = dispatcher_of((tuple(runs[:3]),), results_folder)
    results_folder.table("epochs").write(runs[0].id, [{"run_id": runs[0].id, "epoch": 1}])
    record_end(results_folder, runs[0], "diverged")
    for trial in range(MAX_RETRIES + 1):
        assert dispatcher.assign(trial).runs == runs[bool(trial) : 3]
        dispatcher.on(trial, Started(runs[1], "here", 0))
        dispatcher.on_trial_error(trial, "")
    assert [dispatcher.assign(trial) for trial in "ab"] == [Load.of(run) for run in runs[1:3]]
    assert (progress.done, progress.failed, len(progress.notices)) == (1, 0, MAX_RETRIES + 1)


def test_a_dry_run_shows_the_plan_for_what_the_folder_lacks(tmp_path):
    keys = f"model=simplified beam_size=2 seed=0 epochs=1 {TINY}"
    places = f"--data {write_toy(tmp_path / 'corpus', sentences=4)} --out {tmp_path / 'results'}"
    in_process(f"train {keys} {places}")
    shown = in_process(
        f"sweep table2 {keys} {places} --stack 5 --dry-run --gpus-per-trial 0"
    ).stdout
    assert "Trial 1: 4 × simplified-k2-seed0\n" in shown
    assert "4 runs in 1 stack of up to 4 (1 trial, 1 at once)." in shown
    assert shown.endswith("About 1 minute.\n")


@pytest.mark.parametrize(
    ("space", "stack", "message"),
    [
        ("lr: 0.1", "0", "auto or a whole number from 1, not 0"),
        ("lr: 0.1", "all", "auto or a whole number from 1, not 'all'"),
        ("lr: {uniform: [0.1, 0.2]}\nsearch: {samples: 2, scheduler: asha}", "2", "in advance"),
    ],
)
def test_what_is_refused(space, stack, message, tmp_path):
    (tmp_path / "space.yaml").write_text(space)
    result = in_process(f"sweep {tmp_path}/space.yaml --stack {stack} --out {tmp_path}/results")
    assert (result.exit_code, message in " ".join(result.stderr.split())) == (2, True)
    assert not (tmp_path / "results").exists()


def assert_as_without_stacks(arguments, tmp_path, noise):
    unstacked = plan_of(arguments, tmp_path / "unstacked", str(tmp_path / "corpus"))
    train_locally(unstacked, ComputeOptions(), Progress())
    rows = {
        "runs": ["status", "last_epoch"],
        "epochs": ["epoch", "lr"],
        "evals": ["split", "decoder"],
    }
    for table, columns in rows.items():
        ours, theirs = (pd.read_parquet(tmp_path / f / table) for f in ("results", "unstacked"))
        assert ours[["run_id", *columns]].equals(theirs[["run_id", *columns]])
        if table == "runs":
            assert (ours.dev_accuracy - theirs.dev_accuracy).abs().mean() < noise
    assert_tidy(tmp_path / "results")
    return pd.read_parquet(tmp_path / "results/runs")


@pytest.mark.integration
def test_a_stacked_sweep_that_is_killed_ends_with_the_same_rows(tmp_path):
    arguments = f"table2 model=simplified beam_size=2 seed=0 epochs=8 lr=0.1 {TINY}"
    write_toy(tmp_path / "corpus", sentences=8)
    with launch(f"sweep {arguments} --data corpus --stack 5", tmp_path) as driver:
        [trial] = wait_for(lambda: named("ray::ImplicitFunc", family(driver)), every=0.2)
        wait_for(lambda: any(tmp_path.glob("results/checkpoints/*/*")), every=0.01)
        trial.kill()
        result = finish(driver)
    assert (result.returncode, result.stderr) == (0, "")
    assert "So will the 4 stacked with it." in result.stdout
    assert set(assert_as_without_stacks(arguments, tmp_path, noise=0.01).compute_path) == {"stack"}


@pytest.mark.slow
def test_all_of_table_2_goes_on_after_the_command_is_killed(tmp_path):
    arguments = f"table2 epochs=3 lr=0.1 {TINY}"
    sweep = f"sweep {arguments} --data corpus --stack 5"
    write_toy(tmp_path / "corpus", sentences=12)
    with launch(sweep, tmp_path) as driver:
        seen = wait_for(
            lambda: len(now := epochs_seen(tmp_path / "results")) > 20 and now, every=0.5
        )
        trials = named("ray::ImplicitFunc", family(driver))
        driver.kill()
        wait_for(lambda: not alive(trials), seconds=30)
    assert raybeam(sweep, tmp_path).returncode == 0
    assert seen < epochs_seen(tmp_path / "results")
    assert len(assert_as_without_stacks(arguments, tmp_path, noise=0.01)) == 120


@pytest.mark.slow
def test_stacks_and_lone_runs_on_a_node_with_gpus(tmp_path):
    """Its GPUs exist only in Ray's books, so the stacks of a trial take turns on a core."""
    keys = "strategy=reset,stop,oracle,continue,mixed beam_size=2 epochs=2 lr=0.1"
    arguments = f"table2 {keys} {TINY}"
    write_toy(tmp_path / "corpus", sentences=12)
    with simulated_cluster() as head:
        head.add_node(cores=3, gpus=2)
        result = raybeam(
            f"sweep {arguments} --data corpus --stack auto --address {head.address}", tmp_path
        )
    assert (result.returncode, result.stderr) == (0, "")
    assert "(2 trials, 2 at once)" in result.stdout
    runs = assert_as_without_stacks(arguments, tmp_path, noise=0.01)
    assert set(runs.compute_path) == {"stack", "core_scorer"}
