"""`raybeam.train`, `raybeam.sweep` and `raybeam.load_corpus`."""

import os
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import assert_same_results, assert_tidy, in_process

import raybeam
from examples.window_scorer import Window
from raybeam.assets.cache import cache_folder
from raybeam.training.local import train_locally
from raybeam.training.timing import Probe

ROOT = Path(__file__).parents[1]
TINY = {"model": "simplified", "hidden_dim": 8, "epochs": 2, "recipe": "fast"}
FLAGS = "model=simplified hidden_dim=8 epochs=2 recipe=fast --data corpus"
SENTENCE = ["the", "fox", "ga", "hides"], ["DET", "NOUN", "PART", "VERB"]


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_toy(Path("corpus"), sentences=8)


@pytest.fixture
def without_ray(monkeypatch):
    """Train a sweep's runs in this process."""
    monkeypatch.setattr(
        "raybeam.console.sweep.run_sweep", lambda plan, _, *rest: train_locally(plan, *rest)
    )


def test_train_stores_what_the_command_stores_whatever_the_callers_settings(capsys):
    in_process(f"train {FLAGS} lr=0.02 --out command")
    splits = raybeam.load_corpus("corpus").splits
    held = {split: [sentence[:3] for sentence in text] for split, text in splits.items()}
    data, before = raybeam.load_corpus(held, name="corpus"), torch.get_rng_state()
    with torch.no_grad():
        run = raybeam.train(data=data, out=Path("call"), lr=np.float32(0.02), **TINY)
    assert torch.equal(torch.get_rng_state(), before)
    assert_same_results("call", "command")
    assert "epoch 2/2" in capsys.readouterr().out
    assert run.dev_accuracy == run.history.dev_accuracy.max()
    assert run.model.tag(*SENTENCE) == raybeam.load_model("command").tag(*SENTENCE)

    with ThreadPoolExecutor() as pool:
        again = pool.submit(raybeam.train, data=data, out="call", lr=0.02, progress=False, **TINY)
    assert again.result().ended_at == run.ended_at
    assert capsys.readouterr() == ("", "")


def test_a_model_that_is_an_object_loads_by_its_class_or_its_file(corpus):
    run = raybeam.train(data=corpus, **TINY | {"model": Window, "model.labels": 3})
    labels, folder = run.model.tag(*SENTENCE), run.model.location
    for code in Window, [f"{folder}/code/Window.py"]:
        assert raybeam.load_model(folder, code=code).tag(*SENTENCE) == labels
    with pytest.raises(raybeam.InputError, match="never run unasked"):
        raybeam.load_model(folder)


@pytest.mark.parametrize(
    ("loss", "cause"), [(lambda n: 1 / 0, "ZeroDivisionError"), (lambda n: sys.exit(), "sys.exit")]
)
def test_a_failed_run_raises_with_its_cause(loss, cause):
    with pytest.raises(raybeam.RunError, match=rf"failed: test_calls.py:\d+: .*{cause}") as raised:
        raybeam.train(data="corpus", loss=loss, **TINY)
    assert "lambda n: 1 / 0" in raised.value.__notes__[0]


def test_a_diverged_run_is_a_result():
    run = raybeam.train(data="corpus", optimizer="sgd", lr=1e30, batch_size=1, **TINY)
    assert (run.status, run.dev_accuracy) == ("diverged", None)
    with pytest.raises(raybeam.RunError, match="no model"):
        _ = run.model


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: raybeam.train(beamsize=2), "Did you mean beam_size"),
        (lambda: raybeam.train(holdout=0.1), "Did you mean hold_out"),
        (lambda: raybeam.train(beam_size=[1, 2]), "one value for beam_size"),
        (lambda: raybeam.train(lr={"uniform": [0.1, 0.2]}), "lr"),
        (lambda: raybeam.train(beam_size=True), "beam_size should be a valid integer"),
        (lambda: raybeam.train(model=None), "model takes a name"),
        (lambda: raybeam.train(plain="perhaps"), "plain should be a valid boolean"),
        (lambda: raybeam.train(out=None), "Expected a name or a path"),
        (lambda: raybeam.train(task="parsing", data=raybeam.load_corpus()), 'label="tree"'),
        (lambda: raybeam.sweep({"beam_size": []}), "beam_size has no values"),
        (lambda: raybeam.sweep({"seed": [1]}, seeds=0), "seeds takes a count"),
        (lambda: raybeam.sweep("quickstart", max_concurrent=0), "max-concurrent"),
        (lambda: raybeam.sweep("quickstat"), "Did you mean quickstart"),
        (lambda: raybeam.load_corpus("corpus", column="word=1"), "Did you mean columns"),
    ],
)
def test_a_wrong_call_raises_and_writes_nothing(call, message):
    with pytest.raises(raybeam.InputError, match=message):
        call()
    assert not Path("results").exists()


def scaled(n, *, by: float = 1.0):
    return (n.scores.logsumexp(1) - n.target.score[:, 0]) / by if by else 1 / 0


def test_a_sweep_returns_its_own_rows(without_ray, capsys):
    raybeam.train(data="corpus", seed=7, **TINY)
    space = {"loss": ["log_beam", scaled], "loss.by": (0, 2)}
    runs = raybeam.sweep(space, data="corpus", **TINY)
    assert list(runs.status) == ["finished", "failed", "finished"]
    assert list(runs["loss.by"].fillna(-1)) == [-1, 0, 2]
    assert "1 run failed. The first error: test_calls.py" in capsys.readouterr().err
    stored = pd.read_parquet("results/runs").set_index("run_id").loc[runs.run_id].reset_index()
    pd.testing.assert_frame_equal(runs[stored.columns], stored)
    resume = "raybeam.sweep({'loss': ['log_beam', scaled], 'loss.by': [0, 2]}, model='simplified'"
    assert f"To resume: {resume}" in in_process("status results").stdout


def test_a_dict_a_file_and_the_command_ask_for_the_same_runs(monkeypatch):
    monkeypatch.setattr(Probe, "pace", lambda *_: 1e-6)
    Path("space.yaml").write_text(
        "beam_size: [1, 2]\ndropout: [0, 0.1]\nexclude: {dropout: 0.1, seed: 1}"
    )
    printed = in_process(f"sweep space.yaml {FLAGS} --data toy --seeds 2 --dry-run").stdout
    space = {
        "beam_size": range(1, 3),
        "dropout": np.array([0, 0.1]),
        "exclude": {"dropout": 0.1, "seed": 1},
    }
    for given in space, Path("space.yaml"):
        runs = raybeam.sweep(given, data=["corpus", "toy"], seeds=2, dry_run=True, **TINY)
        assert (len(runs), set(runs.status)) == (12, {"missing"})
        assert set(runs.run_id) == set(re.findall(r"^([0-9a-f]{16})  ", printed, re.M))
    assert not Path("results").exists()


def test_the_best_model_of_several_corpora_is_not_guessed(without_ray):
    write_toy(Path("other"), sentences=5)
    runs = raybeam.sweep(TINY, data=["corpus", "other"], name="both")
    with pytest.raises(raybeam.InputError, match=rf"(?s)other \(.*models/{runs.run_id[1]}"):
        raybeam.load_model("results", sweep="both")


def test_dir_shows_the_public_names():
    assert {name for name in dir(raybeam) if name[0] != "_"} == set(raybeam.__all__) > {"train"}


def test_the_snippets_of_the_manual(without_ray, capsys, monkeypatch):
    monkeypatch.setattr("raybeam.config.recipes.MAX_EPOCHS", 1)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    Path("script.py").write_text("\n".join(snippets))
    variables = runpy.run_path("script.py", run_name="__main__")
    assert "['DET/subject', 'NOUN/subject', 'PART/subject', 'VERB']" in capsys.readouterr().out
    assert list(variables["runs"].status) == ["finished", "finished"]
    assert variables["run"].loss.startswith("focal.py:focal@")


def test_a_small_sweep_on_a_private_ray():
    runs = raybeam.sweep({"seed": [0, 1]}, data="corpus", max_concurrent=1, **TINY)
    assert list(runs.status) == ["finished", "finished"]
    assert len(pd.read_parquet("results/epochs")) == 4
    assert_tidy(Path("results"))


PROGRAM = """
import os, signal, threading, psutil, ray, raybeam
from raybeam.sweeps.ray.internals import loopback_without_api_server

def state():
    return dict(os.environ), [signal.getsignal(number) for number in signal.valid_signals()]

def sweep(seed):
    before = state()
    loss = lambda n: n.scores.logsumexp(1) - n.target.score[:, 0]
    runs = raybeam.sweep({"loss": loss}, data="corpus", seed=seed, hidden_dim=8, epochs=1)
    assert state() == before
    print("status:", *runs.status, ray.is_initialized())

(thread := threading.Thread(target=sweep, args=[0])).start()
thread.join()
with loopback_without_api_server():
    ray.init(address="local", num_cpus=1, include_dashboard=False)
sweep(1)
print("answer:", ray.get(ray.remote(lambda: 42).remote()))
"""


@pytest.mark.integration
def test_a_private_ray_from_a_thread_and_then_the_programs_own(tmp_path):
    Path("program.py").write_text(PROGRAM)
    home = {"HOME": str(tmp_path), "RAYBEAM_CACHE": str(cache_folder())}
    environment = os.environ | home | {"RAY_USAGE_STATS_ENABLED": "0", "CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run(
        [sys.executable, "program.py"], env=environment, capture_output=True, text=True, timeout=600
    )
    found = re.findall(r"^(?:status|answer): (.*)", ended.stdout, re.M)
    assert found == ["finished False", "finished True", "42"], ended.stderr


@pytest.mark.integration
def test_the_tutorial():
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, timeout=600)
    nbformat.write(notebook, "tutorial.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 1
    printed = "".join(output.get("text", "") for output in outputs)
    assert "[6/6 done" in printed
    assert "\x1b" not in printed
    assert printed.endswith("['DET/object', 'NOUN/object', 'PART/object', 'VERB']\n")
