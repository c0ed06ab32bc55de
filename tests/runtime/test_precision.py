"""The precision that a run uses, and records."""

import pytest
import torch
from taggers import TAGGERS, losses_and_gradients, small_trainer
from torch.testing import assert_close

from raybeam.config import Config
from raybeam.kernels.build import INSTRUCTION_SETS
from raybeam.runtime import backend
from raybeam.runtime.backend import Backend
from raybeam.search import LOSSES


@pytest.mark.parametrize(
    ("keys", "device", "processor", "expected"),
    [
        ({"beam_size": 8}, "cpu", "avx512_bf16", "bfloat16"),
        ({"beam_size": 1}, "cpu", "neon_bf16", "bfloat16"),
        ({"beam_size": 8}, "cpu", "avx512", "float32"),
        ({"beam_size": 2, "batch_size": 4}, "cpu", "avx512_bf16", "float32"),
        ({"beam_size": 64, "recipe": "paper"}, "cpu", "avx512_bf16", "float32"),
        ({"beam_size": 8}, "cuda", "avx512_bf16", "float32"),
        ({"precision": "bfloat16"}, "cpu", "avx2", "bfloat16"),
        ({"task": "parsing"}, "cpu", "avx512_bf16", "float32"),
        ({"model": "transformer"}, "cpu", "avx512_bf16", "float32"),
        ({"model": "transformer", "precision": "bfloat16"}, "cpu", "avx512_bf16", "float32"),
        ({"model": "transformer", "precision": "bfloat16"}, "cuda", "avx512_bf16", "tf32"),
        ({"precision": "float32"}, "cuda", "avx512_bf16", "float32"),
        ({"precision": "tf32"}, "cpu", "avx512_bf16", "float32"),
        ({"precision": "tf32"}, "cuda", "avx512_bf16", "tf32"),
    ],
)
def test_choice_of_precision(keys, device, processor, expected, monkeypatch):
    (core,) = [one for one in INSTRUCTION_SETS if one.name == processor]
    monkeypatch.setattr(backend, "_load_core", lambda _: (core, None))
    assert Backend.choose(Config.resolve(keys), torch.device(device)).precision == expected


@pytest.mark.parametrize("model", TAGGERS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_on_the_plain_path_is_close_but_not_the_same(model, loss, device):
    low = Backend(torch.device(device), "bfloat16")
    trainer = small_trainer(backend=low, model=model, loss=loss, beam_size=2)
    with torch.no_grad():  # scores far apart, so that rounding does not reorder the beam
        output = trainer.model.Wo if model == "main" else trainer.model.W
        output.bias.copy_(torch.tensor([0.0, -9, -3, -14, -20, -27, -35]))
    rows = [1, 3]
    ours, gradients = losses_and_gradients(trainer, trainer.path.scorer, rows)
    exact, exact_gradients = losses_and_gradients(trainer, trainer.model, rows)
    assert (ours.dtype, ours.device.type) == (torch.float32, device)
    assert not torch.allclose(ours, exact, rtol=1e-5, atol=1e-5)
    assert_close(ours, exact, rtol=0.02, atol=0.02)
    for name, gradient in exact_gradients.items():
        assert (gradients[name] - gradient).norm() <= 0.05 * gradient.norm() + 1e-3, name
