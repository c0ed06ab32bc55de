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
    config_of,
    losses_and_gradients,
    random_dataset,
    small_trainer,
    train_and_record,
    trained,
)
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.operators import Operators
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset
from raybeam.data.reading import Reading
from raybeam.data.sources import load_corpus
from raybeam.runtime.backend import Backend
from raybeam.runtime.memory import CUDA_CONTEXT_BYTES, gpu_bytes
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.store.folder import ResultsFolder
from raybeam.training.comparison import with_checked_graphs
from raybeam.training.trainer import Trainer

models = pytest.mark.parametrize("model", TAGGERS)
strategies = pytest.mark.parametrize("strategy", STRATEGIES)
losses = pytest.mark.parametrize("loss", LOSSES)
CUDA = Backend(torch.device("cuda"))

KNOWN_RESULTS = {}


class KnownShapes(TorchDispatchMode):
    """torch is slow to work out a meta tensor's shape, so each distinct call is made only once."""

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        if operator.is_view or operator._schema.is_mutable:
            return operator(*args, **kwargs or {})
        given = (
            (x.device, x.dtype, x.shape, x.stride()) if torch.is_tensor(x) else x for x in args
        )
        if known := KNOWN_RESULTS.get(call := (operator, repr([*given, kwargs]))):
            return torch.empty_strided(*known[:2], dtype=known[2], device="meta")
        result = operator(*args, **kwargs or {})
        if torch.is_tensor(result) and result.is_meta and "tensor(" not in call[1]:
            KNOWN_RESULTS[call] = result.shape, result.stride(), result.dtype
        return result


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


def toy_dataset(task):
    """Phrases as spans, each word under the next as a tree, or the nouns as a sentence's target."""

    def for_task(sentence):
        words, tags, labels, _ = sentence
        if task == "spans":
            spans = (f"{'B' if x[:3] == 'DET' else 'I'}-{x.partition('/')[2]}" for x in labels[:-1])
            return Sentence(words, tags, (*spans, "O"))
        if task == "parsing":
            return Sentence(words, tags, (*tags[:-1], "root"), (*range(2, len(words) + 1), 0))
        if task == "seq2seq":
            nouns = (word for word, tag in zip(words, tags, strict=True) if tag == "NOUN")
            return Sentence(words, tags, tuple(nouns))
        return sentence

    sentences = list(map(for_task, load_corpus("toy").splits["train"][:60]))
    reading = Reading(units="tokens" if task == "seq2seq" else None)
    return Dataset.of(Corpus("toy", {"train": sentences[:40], "dev": sentences[40:]}, reading))


@pytest.mark.parametrize(
    "keys",
    [
        *({"task": task} for task in ("spans", "parsing", "seq2seq")),
        {"model": "transformer", "strategy": "mixed"},
    ],
)
def test_no_value_is_read_on_the_host_by_the_other_models(keys):
    dataset = toy_dataset(keys.get("task"))
    trainer = small_trainer(dataset, Backend(torch.device("meta")), **keys)
    with KnownShapes():
        trainer._backward(trainer.splits["train"].batch(np.array([1, 3])))
    assert all(parameter.grad.is_meta for parameter in trainer.parameters)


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
@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {"task": "spans"},
        {"task": "parsing"},
        {"task": "parsing", "model": "simplified"},
        {"task": "seq2seq"},
        {"task": "seq2seq", "beam_size": 1},
        {"task": "seq2seq", "dropout": 0.1},
        {"model": "transformer"},
        {"model": "simplified", "lookahead": 1},
        {"dropout": 0.1},
        {"char_dim": 4},
        {"encoder": "tiny"},
        {"encoder": "tiny", "freeze_encoder": True},
    ],
    ids=str,
)
def test_every_task_and_model_trains_and_decodes_as_on_the_cpu(
    keys, cuda_graphs, tmp_path, monkeypatch
):
    """The devices draw different masks, so a run with dropout agrees only roughly in training."""
    if "encoder" in keys:
        from encoders import save_encoder

        monkeypatch.setattr("raybeam.assets.cache.cache_folder", lambda: tmp_path)
        keys = keys | {"encoder": str(save_encoder(tmp_path / "tiny"))}
    usual = {"recipe": "fast", "strategy": "oracle", "beam_size": 3, "batch_size": 8, "dropout": 0}
    config = config_of(SMALL | usual | {"epochs": 2} | keys)
    dataset, backend = toy_dataset(config.task), Backend.choose(config, CUDA.device, cuda_graphs)
    with backend.arithmetic():
        assert with_checked_graphs(config, dataset, backend) == backend
        on_gpu, on_cpu = (Trainer(config, dataset, where) for where in (backend, CPU))
        found, expected = ([trained(t, n).train_loss for n in (1, 2)] for t in (on_gpu, on_cpu))
        assert found == pytest.approx(
            expected, rel=0.1 if config.dropout or config.tunes_encoder else 1e-3
        )
        on_cpu.model.load_state_dict(on_gpu.model.state_dict())
        ours, theirs = on_gpu.evaluate("dev"), on_cpu.evaluate("dev")
    assert (ours.outputs, ours.measures.metrics) == (theirs.outputs, theirs.measures.metrics)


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
