"""Streams, graphs and self-checks: on a CPU with stand-ins, and, marked `gpu`, for real."""

import itertools
import os
import subprocess
import sys
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from stacks import mixed_configs, taped
from taggers import CPU, SMALL, TAGGERS, random_dataset, train_and_record, trained
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import gpu
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.runtime.backend import Backend
from raybeam.runtime.graphs import CudaRecorder
from raybeam.stacking import streams
from raybeam.stacking.optimizer import StackOptimizer
from raybeam.stacking.shapes import stacked_run_bytes
from raybeam.stacking.stack import Stack, check_stack, stack_backend
from raybeam.stacking.streams import overlapped
from raybeam.stacking.taggers import stacked_class
from raybeam.stacking.training import HandedBack, train_stacks
from raybeam.training import updates
from raybeam.training.comparison import Mismatch, with_checked_graphs
from raybeam.training.events import Notice
from raybeam.training.trainer import Trainer

models = pytest.mark.parametrize("model", TAGGERS)
recipes = pytest.mark.parametrize("recipe", ["fast", "paper"])
CUDA = torch.device("cuda")
DATASET = random_dataset(labels=3, lengths=(3, 3, 3, 3, 3))
SMALL_BENCHMARK = "model=simplified beam_size=2 hidden_dim=8 --device cpu --data toy --sentences 4"


def test_pieces_take_turns_and_a_full_stream_waits(monkeypatch):
    """`a` fills its queue, and the device finishes nothing before `b` has had five turns."""
    log = []
    monkeypatch.setattr(streams, "MAX_QUEUED", 2)
    streams_of = iter([Mock(query=lambda: log.count("b") >= 5), Mock(query=lambda: True)])
    events = {}
    monkeypatch.setattr(torch.cpu, "Stream", lambda: next(streams_of))
    monkeypatch.setattr(torch.cpu, "stream", lambda own: events.update(now=own) or nullcontext())
    monkeypatch.setattr(torch.cpu, "Event", lambda: events["now"])
    for letter in overlapped([iter("aaaa"), iter("bbbbbb")], CPU.device):
        log.append(letter)
    assert "".join(log) == "abababbbab"


def test_an_error_in_one_piece_ends_the_others():
    with pytest.raises(SystemExit):
        list(overlapped([itertools.count(), map(sys.exit, [1]), itertools.count()], CPU.device))


def test_a_recorder_warms_up_and_keeps_one_pool_for_as_long_as_its_graphs(monkeypatch):
    log, pools, own = [], iter("AB"), Mock()

    class Graph:
        def replay(self):
            log.append("replay")

    @contextmanager
    def capture(graph, pool, stream):
        assert stream is own
        log.append(f"capture in {pool}")
        yield

    stand_ins = {"CUDAGraph": Graph, "graph": capture, "graph_pool_handle": partial(next, pools)}
    stand_ins |= {"current_stream": lambda: own, "default_stream": Mock, "stream": nullcontext}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    record, work = CudaRecorder(), partial(log.append, "work")
    replays = [record(work), record(work)]
    replays.pop()()
    assert log == [*2 * ["work", "capture in A", "work"], "replay"]
    replays.clear()
    record(work)
    assert log[-2] == "capture in B"


@pytest.fixture
def graphs(monkeypatch):
    """Put a recorder in the place of CUDA's."""
    monkeypatch.setattr("raybeam.stacking.stack._trusted", set())
    return lambda recorder: monkeypatch.setattr(updates, "CudaRecorder", lambda: recorder)


def replays_nothing(work):
    work()
    return lambda: None


def test_a_stack_is_trusted_only_if_it_and_its_graphs_agree_with_the_plain_path(
    graphs, monkeypatch
):
    configs, backend = mixed_configs(2, model="simplified"), replace(CPU, cuda_graphs=True)
    graphs(replays_nothing)
    with pytest.raises(Mismatch, match="differ from the plain path's by"):
        check_stack(configs, DATASET, backend)
    graphs(taped)
    with monkeypatch.context() as patch:  # each run gets its neighbour's learning rate
        step = StackOptimizer.step
        patch.setattr(StackOptimizer, "step", lambda self, lr, graphs: step(self, lr[::-1], graphs))
        with pytest.raises(Mismatch):
            check_stack(configs, DATASET, backend)
    check_stack(configs, DATASET, backend)
    graphs(replays_nothing)
    check_stack(mixed_configs(2, model="simplified", seed=1), DATASET, backend)  # is remembered


def test_sound_graphs_pass_their_check_with_random_numbers_too(graphs):
    graphs(taped)
    config = Config.resolve(SMALL | {"model": "simplified", "strategy": "mixed", "dropout": 0.3})
    assert with_checked_graphs(config, DATASET, replace(CPU, cuda_graphs=True)).cuda_graphs


@pytest.mark.parametrize(
    ("recorder", "cause"),
    [
        (replays_nothing, "differ"),
        (Mock(side_effect=RuntimeError("no capture\nadvice")), "capture"),
    ],
)
def test_a_run_whose_graphs_fail_says_so_and_takes_the_plain_path(
    recorder, cause, graphs, results_folder
):
    graphs(recorder)
    config, events = Config.resolve(SMALL | {"model": "simplified", "epochs": 1}), []
    backend = replace(CPU, cuda_graphs=True)
    row = train_and_record(Run(config, "d", "f"), DATASET, results_folder, backend, events.append)
    (notice,) = (event.text for event in events if isinstance(event, Notice))
    assert (row["status"], cause in notice, "advice" in notice) == ("finished", True, False)
    expected = trained(Trainer(config, DATASET, CPU), 1)
    assert results_folder.read("epochs").train_loss.item() == expected.train_loss


class PeakMemory(TorchDispatchMode):
    held = peak = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not any(returned.alias_info for returned in operator._schema.returns):
            for storage in (tensor.untyped_storage() for tensor in tree_leaves(result)):
                self.add(storage.nbytes())
                weakref.finalize(storage, self.add, -storage.nbytes())
        return result

    def add(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)


@pytest.mark.parametrize(("model", "k"), [("main", 1), ("simplified", 8)])
def test_the_models_estimate_is_near_what_a_search_holds(model, k):
    configs = [Config.resolve({"model": model, "beam_size": k, "loss": "log_neighbors"})]
    dataset = random_dataset(labels=1200, lengths=[12] * 8)
    stack = Stack(configs, dataset, replace(CPU, device=torch.device("meta")))
    with PeakMemory() as memory:
        stack.update(np.arange(8), lr=np.array([0.1]))
    estimate = 4 * 96 * stacked_class(configs[0]).activation_count(stack.pipeline.sizes, k)
    assert memory.peak <= estimate < 2 * memory.peak


def test_the_benchmark_in_a_small_form(capsys):
    assert gpu.main([*SMALL_BENCHMARK.split(), "strategy=reset", "--no-tests"]) == 0
    output = capsys.readouterr().out
    assert output.count("a stack") == output.count("Projected time of the 36 runs") == 2
    assert output.count("1 stack with 12 runs: ") == 2
    assert "These are projections" in output


@pytest.mark.integration
def test_the_benchmark_and_the_gpu_tests_need_no_ray(tmp_path):
    (tmp_path / "ray.py").write_text("raise ModuleNotFoundError('Ray is not installed')")
    checkout = Path(__file__).parents[2]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{checkout}", "CUDA_VISIBLE_DEVICES": ""}
    environment["RAYBEAM_CACHE"] = str(tmp_path)
    command = [sys.executable, "-m", "benchmarks.gpu", *SMALL_BENCHMARK.split()]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" in result.stdout
    for case in "task=spans", "task=parsing", "task=seq2seq", "encoder=tiny":
        assert f"\n{case}: agrees with the CPU." in result.stdout
    assert "Projected time of the 60 runs" in result.stdout


@pytest.mark.gpu
@models
@recipes
def test_stacks_that_overlap_on_a_gpu_agree_with_the_cpu(model, recipe):
    dataset, found = random_dataset(), {}
    stacks = [mixed_configs(model=model, recipe=recipe, beam_size=k, batch_size=2) for k in (1, 3)]

    def train(configs, device):
        backend = replace(stack_backend(configs[0], device == CUDA), dtype=torch.float64)
        stack = Stack(configs, dataset, backend)
        for epoch in 1, 2:
            yield from stack.train_epoch(epoch)
        dev = stack.evaluate("dev", range(len(configs))).values()
        labels = np.stack([evaluation.measures.counts["correct"] for evaluation in dev])
        found.setdefault(device.type, {})[configs[0].beam_size] = (
            stack.path.weights.rows.cpu(),
            labels,
        )

    for device in CPU.device, CUDA:
        list(overlapped([train(configs, device) for configs in stacks], device))
    assert_close(found["cuda"], found["cpu"], rtol=1e-7, atol=1e-7)


@pytest.mark.gpu
@recipes
def test_a_trial_of_stacks_trains_its_runs_to_the_end(recipe, results_folder):
    """Runs end at different epochs, so a stack drops its graphs while the other replays its own."""
    dataset = random_dataset()
    stacks = [
        tuple(Run(c, "d", "f") for c in mixed_configs(model=model, recipe=recipe, beam_size=k))
        for model, k in (("main", 3), ("simplified", 1))
    ]
    backend = stack_backend(stacks[0][0].config, on_gpu=True)
    events = list(train_stacks(stacks, {"f": dataset}, results_folder, backend, ""))
    assert not [event for event in events if isinstance(event, HandedBack)]
    runs = results_folder.read("runs")
    assert runs.status.tolist() == ["finished"] * 14
    assert set(zip(runs.device, runs.compute_path, strict=True)) == {(CUDA.type, "stack")}


@pytest.mark.gpu
@models
@recipes
def test_a_gpu_passes_the_self_checks(model, recipe):
    configs = mixed_configs(model=model, recipe=recipe, hidden_dim=64)
    check_stack(configs, random_dataset(), stack_backend(configs[0], on_gpu=True))
    graphs = Backend(CUDA, cuda_graphs=True)
    assert with_checked_graphs(configs[5], random_dataset(), graphs) == graphs


@pytest.mark.gpu
@models
@pytest.mark.parametrize("k", [1, 8])
def test_a_stack_fits_in_its_estimate(model, k):
    dataset = random_dataset(labels=1200, lengths=[*range(1, 50)] * 4)
    dataset = replace(dataset, splits=dict.fromkeys(("train", "dev"), dataset.splits["dev"]))
    configs = [
        Config.resolve({"model": model, "beam_size": k, "recipe": "fast", "lr": i / 1000})
        for i in range(1, 9)
    ]
    stack = Stack(configs, dataset, stack_backend(configs[0], on_gpu=True))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    trained(stack, 1)
    stack.evaluate("dev", range(8))
    assert torch.cuda.max_memory_reserved() < 8 * stacked_run_bytes(configs[0], dataset)
