"""Every fast path against the plain scorer under autograd."""

import gc
import os
import subprocess
import sys
import weakref

import pytest
import torch
from taggers import TAGGERS, losses_and_gradients, random_dataset, search_arguments, small_trainer
from torch.testing import assert_close

from raybeam import decode
from raybeam.models.taped import TapedScorer
from raybeam.models.taped.matrix import Matrix
from raybeam.runtime.precision import AutocastScorer
from raybeam.search import LOSSES, STRATEGIES
from raybeam.search.beam import best

models = pytest.mark.parametrize("model", TAGGERS)
strategies = pytest.mark.parametrize("strategy", STRATEGIES)
losses = pytest.mark.parametrize("loss", LOSSES)


@pytest.fixture(params=[False, True], ids=["mkl", "onednn"])
def either_library(request, monkeypatch):
    """Both ways to take a float32 product, whichever this processor would choose."""
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("torch was built without oneDNN")
    monkeypatch.setattr("raybeam.models.taped.matrix.onednn_for_float32", lambda: request.param)


def assert_taped_equals_plain(trainer, rows=range(6)):
    assert_close(
        losses_and_gradients(trainer, TapedScorer(trainer.model), rows),
        losses_and_gradients(trainer, trainer.model, rows),
        rtol=1e-4,
        atol=2e-5,
    )


@models
@strategies
@losses
@pytest.mark.parametrize(
    ("beam_size", "labels", "accumulate_scores", "update_rule"),
    [
        (1, 7, True, "always"),
        (3, 7, False, "on_cost_increase"),
        (4, 3, True, "always"),  # fewer labels than k
        (3, 200, True, "always"),  # sparse products, and no table of labels
    ],
)
def test_taped_scorer(model, strategy, loss, beam_size, labels, accumulate_scores, update_rule):
    keys = {"model": model, "strategy": strategy, "loss": loss, "beam_size": beam_size}
    keys |= {"accumulate_scores": accumulate_scores, "update_rule": update_rule}
    assert_taped_equals_plain(small_trainer(random_dataset(labels), **keys))


@models
@strategies
@losses
def test_taped_scorer_with_a_wide_beam(model, strategy, loss, either_library):
    assert_taped_equals_plain(small_trainer(model=model, strategy=strategy, loss=loss, beam_size=6))


@models
@pytest.mark.parametrize("rows", [[1], [2]], ids=["one word", "one sentence"])
def test_taped_scorer_on_the_smallest_batches(model, rows):
    assert_taped_equals_plain(small_trainer(model=model), rows)


@models
def test_taped_scorer_when_nothing_is_charged(model):
    trainer = small_trainer(random_dataset(labels=1), model=model, loss="margin_last")
    total, gradients = losses_and_gradients(trainer, trainer.scorer)
    assert not total.any()
    assert not any(gradient.any() for gradient in gradients.values())


@models
@pytest.mark.parametrize("scoring", ["accumulated", "last_step", "log_softmax"])
@pytest.mark.parametrize("beam_size", [1, 3, 10])
def test_taped_scorer_decodes_the_same(model, scoring, beam_size):
    trainer = small_trainer(model=model)
    taped, plain = (
        decode(scorer, *search_arguments(trainer), beam_size=beam_size, scoring=scoring)
        for scorer in (TapedScorer(trainer.model), trainer.model)
    )
    assert taped.tolist() == plain.tolist()


@models
def test_a_tape_is_freed_without_the_cycle_collector(model):
    trainer = small_trainer(model=model)
    gc.disable()
    try:
        state = trainer.scorer.start(search_arguments(trainer)[0])
        trainer.scorer.score(state, 0).sum().backward()
        parts = weakref.ref(state.history), weakref.ref(state.readout)
        del state
        assert [part() for part in parts] == [None, None]
    finally:
        gc.enable()


@models
@strategies
@losses
@pytest.mark.parametrize(
    "low", [lambda model: TapedScorer(model, torch.bfloat16), AutocastScorer], ids=["cpu", "gpu"]
)
def test_bfloat16_is_close(model, strategy, loss, low):
    trainer = small_trainer(model=model, strategy=strategy, loss=loss, beam_size=2)
    with torch.no_grad():  # scores far apart, so that rounding does not reorder the beam
        output = trainer.model.Wo if model == "main" else trainer.model.W
        output.bias.copy_(torch.tensor([0.0, -9, -3, -14, -20, -27, -35]))
    rows = [1, 3]
    ours, gradients = losses_and_gradients(trainer, low(trainer.model), rows)
    exact, exact_gradients = losses_and_gradients(trainer, trainer.model, rows)
    assert ours.dtype == torch.float32
    assert_close(ours, exact, rtol=0.02, atol=0.02)
    for name, gradient in exact_gradients.items():
        assert (gradients[name] - gradient).norm() <= 0.05 * gradient.norm() + 1e-3, name


def test_bfloat16_needs_no_avx512():
    """The libraries read their limits once, so this takes a process of its own."""
    limits = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    case = f"{__file__}::test_bfloat16_is_close[cpu-log_neighbors-continue-main]"
    command = [sys.executable, "-m", "pytest", case]
    done = subprocess.run(command, env=os.environ | limits, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_are_padded_without_a_trace(dtype, either_library):
    """Small whole numbers are exact in bfloat16."""
    weight = torch.randint(-1, 2, (5, 4)).float()[:, :3]
    matrix, expected = Matrix(weight, dtype), torch.zeros(5, 3)
    for rows in 1, 37, 250, 301, 9:
        x, dy = torch.randint(-1, 2, (rows, 8)).float().split([3, 5], dim=1)
        assert torch.equal(matrix(x), x @ weight.T)
        assert torch.equal(matrix.backward(x, dy), dy @ weight)
        expected += dy.T @ x
    assert torch.equal(matrix.take_gradient(), expected)


@pytest.mark.parametrize(("width", "moves", "n"), [(1, 9, 3), (4, 30, 5), (4, 3, 5), (2, 2, 9)])
def test_best_is_topk(width, moves, n):
    scores = torch.randn(50, width, moves)
    expected = scores.flatten(1).argsort(descending=True)[:, :n]
    assert best(scores, n).tolist() == expected.tolist()
