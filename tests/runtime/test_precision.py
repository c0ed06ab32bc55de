"""The precision that a run uses, and records."""

from operator import attrgetter

import pytest
import torch
from taggers import CPU, TAGGERS, losses_and_gradients, small_trainer
from torch.testing import assert_close

from raybeam.config.keys import Config
from raybeam.kernels.build import INSTRUCTION_SETS
from raybeam.runtime import backend
from raybeam.runtime.backend import Backend
from raybeam.search.entry import LOSSES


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
        ({"task": "seq2seq"}, "cpu", "avx512_bf16", "float32"),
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


KINDS = "cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"
USERS_SETTINGS = {
    "none": lambda: None,
    "present": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "older": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
}


def settings():
    return {kind: attrgetter(kind)(torch.backends).fp32_precision for kind in KINDS}


@pytest.fixture(params=USERS_SETTINGS)
def users_setting(request):
    USERS_SETTINGS[request.param]()
    yield
    torch.set_float32_matmul_precision("highest")
    for kind in torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul:
        kind.fp32_precision = "none"


@pytest.mark.usefixtures("users_setting")
@pytest.mark.parametrize(("precision", "on_gpu"), [("float32", "ieee"), ("tf32", "tf32")])
def test_a_run_sets_its_own_precision_and_restores_the_users(precision, on_gpu):
    before = settings()
    with Backend(torch.device("cuda"), precision).arithmetic():
        assert list(settings().values()) == [on_gpu] * 3 + ["ieee"] * 3
    assert settings() == before


def test_the_users_general_setting_still_takes_effect_after_a_run():
    with torch.backends.flags(fp32_precision="tf32"), CPU.arithmetic():
        pass
    assert settings()["mkldnn.matmul"] == "none"


@pytest.mark.usefixtures("users_setting")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_float32_is_float32_whatever_the_user_has_set(device):
    lstm, x = torch.nn.LSTM(256, 256), torch.randn(4, 64, 256)
    exact = lstm.double()(x.double())[0] @ lstm.weight_hh_l0.T
    with Backend(torch.device(device)).arithmetic():
        found = lstm.to(device, torch.float32)(x.to(device))[0] @ lstm.weight_hh_l0.T
    assert (found.cpu() - exact).norm() < 2e-5 * exact.norm()
