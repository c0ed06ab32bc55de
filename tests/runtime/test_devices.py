"""The GPU path: what a CPU can check of it, and, marked `gpu`, the rest. None of it needs Ray."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from taggers import (
    CPU,
    SMALL,
    TAGGERS,
    KnownShapes,
    losses_and_gradients,
    random_dataset,
    small_trainer,
    train_and_record,
    trained,
)
from torch.testing import assert_close

from benchmarks import agreement
from benchmarks.operators import Operators
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.runtime.backend import Backend
from raybeam.runtime.memory import CUDA_CONTEXT_BYTES, gpu_bytes
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.store.folder import ResultsFolder
from raybeam.training.trainer import Trainer

models = pytest.mark.parametrize("model", TAGGERS)
strategies = pytest.mark.parametrize("strategy", STRATEGIES)
losses = pytest.mark.parametrize("loss", LOSSES)
CUDA = Backend(torch.device("cuda"))


@strategies
@losses
@pytest.mark.parametrize(
    "keys", [{"model": "main"}, {"model": "simplified", "update_rule": "on_cost_increase"}]
)
def test_no_value_is_read_on_the_host(strategy, loss, keys):
    """A tensor on the meta device has no values, and cannot be mixed with one on the CPU."""
    trainer = small_trainer(
        backend=Backend(torch.device("meta")), strategy=strategy, loss=loss, **keys
    )
    with KnownShapes():
        total, gradients = losses_and_gradients(trainer, trainer.path.scorer, rows=[1, 3])
    assert total.shape == (2,)
    assert all(gradient.is_meta for gradient in gradients.values())


WITHOUT_POS = [
    {"pos_dim": 0, "model": model, "task": task}
    for task in ("tagging", "parsing")
    for model in (*TAGGERS, *["transformer"] * (task == "tagging"))
]


@pytest.mark.parametrize("keys", WITHOUT_POS)
def test_an_embedding_of_width_zero_is_stored_but_left_out_of_the_backward_pass(keys):
    trainer = small_trainer(backend=CPU, **keys)
    trainer._backward(trainer.splits["train"].batch(np.array([0, 3])))
    assert trainer.model.pos.weight.grad is None
    assert trainer.model.word.weight.grad.any()
    assert trainer.model.state_dict()["pos.weight"].shape == (4, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("keys", WITHOUT_POS)
@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_cuda_trains_without_pos_tags(keys, cuda_graphs):
    losses = []
    for backend in CPU, Backend(CUDA.device, cuda_graphs=cuda_graphs):
        with backend.arithmetic():
            trainer = small_trainer(backend=backend, strategy="oracle", batch_size=4, **keys)
            losses.append(trained(trainer, 1).train_loss)
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@strategies
@losses
def test_operator_calls_do_not_grow_with_batch_or_k(strategy, loss):
    def calls(sentences, k):
        dataset = random_dataset(labels=40, lengths=[3] * sentences)
        trainer = small_trainer(dataset, strategy=strategy, loss=loss, beam_size=k)
        with Operators() as operators:
            losses_and_gradients(trainer, trainer.model, range(sentences))
        return operators.calls

    assert calls(2, k=2) == calls(24, k=16) > 0


@pytest.mark.gpu
@models
@strategies
@losses
def test_cuda_agrees_with_the_cpu(model, strategy, loss):
    keys = {"model": model, "strategy": strategy, "loss": loss}
    with CUDA.arithmetic():
        on_gpu, on_cpu = small_trainer(backend=CUDA, **keys), small_trainer(**keys)
        assert_close(
            losses_and_gradients(on_gpu, on_gpu.path.scorer),
            losses_and_gradients(on_cpu, on_cpu.model),
            rtol=1e-3,
            atol=1e-4,
            check_device=False,
        )


@pytest.mark.gpu
@models
@strategies
@losses
def test_graphs_agree_with_eager(model, strategy, loss):
    keys = {"model": model, "strategy": strategy, "loss": loss, "optimizer": "sgd"}
    weights = []
    for backend in CUDA, Backend(CUDA.device, cuda_graphs=True):
        with backend.arithmetic():
            trainer = small_trainer(backend=backend, **keys)
            for sentences in [0, 1, 2, 3, 4], [1, 3], [1], [5, 4, 3, 2, 1], [3, 1]:
                trainer.update(np.array(sentences), lr=0.1)
        weights.append(trainer.model.state_dict())
    assert_close(*weights, rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
def test_every_task_and_model_trains_and_decodes_as_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr("raybeam.assets.cache.cache_folder", lambda: tmp_path)
    assert agreement.check_all(CUDA.device)


@pytest.mark.parametrize(
    ("spoilt", "verdict"),
    [(None, "agrees with"), ("update", "FAILED. Mismatch: epoch 1"), ("evaluate", "other outputs")],
)
def test_that_comparison_notices_a_wrong_device(spoilt, verdict, monkeypatch, capsys):
    """The CPU stands in for it, and is told from the reference by its number."""

    def method(self, *arguments):
        if self.backend.device.index == 0:
            for weight in self.parameters:
                weight.detach().mul_(-3)
        return sound(self, *arguments)

    if spoilt:
        sound = getattr(Trainer, spoilt)
        monkeypatch.setattr(Trainer, spoilt, method)
    monkeypatch.setattr(agreement, "CASES", [{"task": "spans", "epochs": 1, "batch_size": 20}])
    assert agreement.check_all(torch.device("cpu", 0)) == (not spoilt)
    assert verdict in capsys.readouterr().out


@pytest.mark.gpu
@models
@pytest.mark.parametrize("keys", [{"beam_size": 1}, {"beam_size": 8, "recipe": "large_batch"}])
@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_the_memory_estimate_is_enough(model, keys, cuda_graphs):
    dataset = random_dataset(labels=1200, lengths=[50] * 2000)
    config = Config.resolve({"model": model, "recipe": "fast", **keys})
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    trainer = Trainer(config, dataset, Backend(CUDA.device, cuda_graphs=cuda_graphs))
    trained(trainer, 1)
    trainer.evaluate("dev")
    assert torch.cuda.max_memory_reserved() < gpu_bytes(config, dataset) - CUDA_CONTEXT_BYTES / 2


def trial(out, device, precision, cuda_graphs):
    keys = SMALL | {"model": "simplified", "hidden_dim": 32, "label_dim": 16, "word_dim": 16}
    keys |= {"epochs": 2, "lr": 0.03, "precision": precision, "seed": int(cuda_graphs)}
    keys |= {"recipe": "fast"}
    dataset = Dataset.of(load_corpus("toy"))
    run = Run(Config.resolve(keys), dataset.name, dataset.fingerprint)
    backend = Backend.choose(run.config, torch.device(device), cuda_graphs)
    train_and_record(run, dataset, ResultsFolder.open(out), backend)


@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=pytest.mark.integration),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def test_several_processes_share_a_device(device, tmp_path):
    ResultsFolder.open(str(tmp_path)).create()
    cases = [("float32", False), ("bfloat16", False)]
    if device == "cuda":
        cases += [("tf32", False), ("float32", True), ("bfloat16", True)]
    with ProcessPoolExecutor(len(cases), multiprocessing.get_context("spawn")) as pool:
        for call in [pool.submit(trial, str(tmp_path), device, *case) for case in cases]:
            call.result()
    runs = pd.read_parquet(tmp_path / "runs")
    assert runs.status.tolist() == ["finished"] * len(cases), runs.traceback.tolist()
    assert (runs.device == device).all()
    assert (runs.precision_used == runs.precision).all()
    assert (runs.dev_accuracy > 0.8).all()
