"""Whole updates and decodings on the meta device, whose tensors have no values for the host."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from taggers import KnownShapes

from benchmarks.agreement import CASES, config_of, toy_dataset
from raybeam.models.encoders.features import EncoderFeatures
from raybeam.runtime.backend import Backend
from raybeam.training.trainer import Trainer

ALL = [*CASES, {"strategy": "mixed"}, {"task": "spans", "model": "simplified"}]


@pytest.mark.parametrize("keys", ALL, ids=str)
def test_an_update_and_a_decoding_read_no_value_and_need_no_triton(keys, tmp_path, monkeypatch):
    def encode(self, text, dtype):  # before training, an encoder's vectors do come to the host
        return np.zeros((sum(map(len, text)), len(self.mean)), dtype)

    if "encoder" in keys:  # transformers would look at the mask, to see if it can do without
        masking = pytest.importorskip("transformers.masking_utils")
        monkeypatch.setattr(masking, "is_tracing", lambda *_: True)
        monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # knows no meta
        monkeypatch.setattr(EncoderFeatures, "_encode", encode)
    monkeypatch.setattr("raybeam.assets.cache.cache_folder", lambda: tmp_path)
    optimizers = sys.modules["torch.optim.optimizer"]
    monkeypatch.setattr(optimizers, "_get_fused_kernels_supported_devices", lambda: ["meta"])
    config = config_of(keys, tmp_path)
    trainer = Trainer(config, toy_dataset(config.task, size=3), Backend(torch.device("meta")))
    with KnownShapes():
        trainer.update(np.array([0, 1]), lr=0.1)
        ((_, prediction, scores),) = trainer.decoder.search(
            trainer.splits["dev"], config.beam_size, config.scoring
        )
    assert (prediction.labels.is_meta, scores.shape) == (True, (1, 1))
