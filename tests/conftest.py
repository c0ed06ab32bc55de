"""Slow imports wait until they are needed, as xdist loads this file before starting its workers."""

import gc
import os
from dataclasses import replace
from functools import cache

import pytest


def pytest_collection():
    gc.disable()  # most of what imports create is there to stay


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Keep the collector from scanning, again and again, what earlier files have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def frugal():
    """Each worker has one core, no test cuts the power, and what never changes is made once."""
    import pyarrow
    import torch
    from typer.main import get_command

    from raybeam.data.toy import toy_corpus

    def copy_of_toy():
        return replace(toy, splits={name: text.copy() for name, text in toy.splits.items()})

    toy = toy_corpus()
    pyarrow.set_cpu_count(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        patch.setattr("raybeam.data.sources.toy_corpus", copy_of_toy)
        patch.setattr("raybeam.training.local.usable_cores", lambda: 1)
        patch.setattr("typer.testing._get_command", cache(get_command))
        if not torch.cuda.is_available():  # it would format a traceback for each absent device
            patch.setattr(torch, "manual_seed", torch.default_generator.manual_seed)
        yield


@pytest.fixture(autouse=True)
def seeded(request):
    import pyarrow
    import torch

    may_use_s3 = request.keywords.get("integration") or request.keywords.get("slow")
    pyarrow.set_io_thread_count(8 if may_use_s3 else 1)
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def results_folder(tmp_path):
    from raybeam.store.folder import ResultsFolder

    folder = ResultsFolder.open(str(tmp_path / "results"))
    folder.create()
    return folder


@pytest.fixture
def before_epoch(monkeypatch):
    """Do something once, as that epoch is about to be trained."""
    from raybeam.training.trainer import Trainer

    actions, train_epoch = {}, Trainer.train_epoch

    def act_and_train(self, epoch, *rest):
        actions.pop(epoch, lambda: None)()
        return train_epoch(self, epoch, *rest)

    monkeypatch.setattr(Trainer, "train_epoch", act_and_train)
    return actions


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
