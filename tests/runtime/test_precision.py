"""The precision that a run uses, and records."""

import pytest
import torch

from raybeam.config import Config
from raybeam.runtime import precision


@pytest.mark.parametrize(
    ("keys", "device", "native", "speedup", "expected"),
    [
        ({"beam_size": 8}, "cpu", True, 3, "bfloat16"),
        ({"beam_size": 8}, "cpu", True, 1, "float32"),
        ({"beam_size": 8}, "cpu", False, 3, "float32"),
        ({"beam_size": 1}, "cpu", True, 3, "bfloat16"),
        ({"beam_size": 2, "batch_size": 4}, "cpu", True, 3, "float32"),
        ({"beam_size": 64, "recipe": "paper"}, "cpu", True, 3, "float32"),
        ({"beam_size": 8}, "cuda", True, 3, "float32"),
        ({"precision": "bfloat16"}, "cpu", False, 1, "bfloat16"),
        ({"task": "parsing"}, "cpu", True, 3, "float32"),
        ({"model": "transformer"}, "cpu", True, 3, "float32"),
        ({"model": "transformer", "precision": "bfloat16"}, "cpu", True, 3, "float32"),
        ({"model": "transformer", "precision": "bfloat16"}, "cuda", True, 3, "tf32"),
        ({"precision": "float32"}, "cuda", True, 3, "float32"),
        ({"precision": "tf32"}, "cpu", True, 3, "float32"),
        ({"precision": "tf32"}, "cuda", True, 3, "tf32"),
    ],
)
def test_choice_of_precision(keys, device, native, speedup, expected, monkeypatch):
    seconds = {torch.float32: speedup, torch.bfloat16: 1}
    monkeypatch.setattr(precision, "product_seconds", seconds.get)
    monkeypatch.setattr(precision, "bfloat16_is_faster", precision.bfloat16_is_faster.__wrapped__)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert precision.choose_precision(Config.resolve(keys), torch.device(device)) == expected
