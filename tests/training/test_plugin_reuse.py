"""A stored run or model is used only with code that still computes what it did."""

import importlib
import json
import os
import random
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import in_process, raiser

import raybeam
from raybeam.assets.plugins.files import short_hash, split_name
from raybeam.models.encoder_decoder import EncoderDecoder
from raybeam.models.parsers import MainParser
from raybeam.training.plugin_check import differences

TINY = {"model": "simplified", "hidden_dim": 8, "epochs": 2, "recipe": "fast", "data": "corpus"}
FLAGS = "hidden_dim=8 epochs=2 recipe=fast --data corpus"
SENTENCES = [["the", "fox", "ga", "hides"]], [["DET", "NOUN", "PART", "VERB"]]
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def beside_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("K", "1")
    write_toy(Path("corpus"), sentences=8)


def train(**keys):
    return raybeam.train(progress=False, **TINY | keys)


def log_loss(n):
    return n.scores.logsumexp(1) - n.target.score[:, 0]


READING = """
import os, raybeam
from raybeam.models.taggers import Simplified
AT_IMPORT = float(os.environ["K"])
def k(): return float(os.environ["K"])
def loss(n): return k() * n.scores.logsumexp(1) - n.target.score[:, 0]
def early(n): return AT_IMPORT * n.scores.logsumexp(1) - n.target.score[:, 0]
def late(n, epoch): return k() ** (epoch - 1) * n.scores.logsumexp(1) - n.target.score[:, 0]
def strategy(n): return raybeam.Transition(n.top_k if k() == 1 else n.cheapest)
class Model(Simplified):
    def score(self, state, step): return k() * super().score(state, step)
def task(b, labels): return raybeam.Tagging(b.labels * (k() == 1), b.lengths, len(labels))
"""


@pytest.mark.parametrize(
    "key", ["loss=loss", "loss=early", "loss=late", "strategy=strategy", "model=Model", "task=task"]
)
def test_a_run_whose_plugin_reads_something_else_is_refused(key, monkeypatch):
    Path("mine.py").write_text(READING)
    command = f"train model=simplified {FLAGS}".replace(
        "model=simplified", key.replace("=", "=mine.py:")
    )
    assert in_process(command).exit_code == 0
    (ended,) = pd.read_parquet("results/runs").ended_at
    assert in_process(command).exit_code == 0
    monkeypatch.setenv("K", "1.01")
    refused = in_process(command)
    assert (refused.exit_code, "To train it anew" in refused.stderr) == (2, True), refused.output
    assert list(pd.read_parquet("results/runs").ended_at) == [ended]


def test_the_check_covers_checkpoints_sweeps_and_packed_folders(before_epoch):
    def loss(n):
        return float(Path("scale").read_text()) * log_loss(n)

    def assert_refused(call, **keys):
        Path("scale").write_text("2")
        with pytest.raises(raybeam.InputError, match="the loss would differ"):
            call(**TINY, **keys)
        Path("scale").write_text("1")

    Path("scale").write_text("1")
    before_epoch[2] = raiser(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train(loss=loss)
    assert_refused(raybeam.train, loss=loss)
    assert train(loss=loss).status == "finished"
    in_process("merge results --out packed --no-models")
    assert_refused(raybeam.sweep, space={"loss": loss}, out="packed")
    assert list(raybeam.sweep({"loss": loss}, out="packed", **TINY).status) == ["finished"]
    Path("scale").unlink()
    with pytest.raises(raybeam.InputError, match="FileNotFoundError"):
        train(loss=loss)


def test_a_run_without_a_check_is_reused(monkeypatch):
    first = train(loss=(loss := lambda n: float(os.environ["K"]) * log_loss(n)))
    file = f"results/runs/{first.run_id}.parquet"
    pd.read_parquet(file).drop(columns="plugin_check").to_parquet(file)
    monkeypatch.setenv("K", "2")
    assert train(loss=loss).ended_at == first.ended_at


@pytest.mark.parametrize("draw", [random.random, lambda: os.urandom(1)[0] + os.urandom(1)[0] / 256])
def test_a_plugin_that_draws_random_numbers_is_reused(draw):
    first = train(loss=(loss := lambda n: draw() * log_loss(n)))
    assert train(loss=loss).ended_at == first.ended_at


@pytest.mark.parametrize(
    ("task", "file", "text"),
    [
        (
            "parsing",
            "conllu",
            "1\ta\t_\tX\t_\t_\t2\tdet\t_\t_\n2\tb\t_\tY\t_\t_\t0\troot\t_\t_\n\n",
        ),
        ("seq2seq", "tsv", "cat\tk a t\nox\to k s\n"),
    ],
    ids=["parsing", "seq2seq"],
)
def test_plugins_for_trees_and_sequences_are_checked_in_full(task, file, text):
    Path("own").mkdir()
    for split, times in ("train", 4), ("dev", 1):
        Path(f"own/{split}.{file}").write_text(
            text * times if times > 1 else text.replace("a", "b")
        )
    model = MainParser if task == "parsing" else EncoderDecoder
    run = train(data="own", task=task, model=type("Mine", (model,), {}), epochs=1)
    numbers = json.loads(run.plugin_check)
    expected = [
        "first weights",
        "loss",
        "gradient",
        "scores",
        "decoding scores",
        "decoding outputs",
    ]
    assert [name for name in numbers if any(numbers[name])] == expected


def test_rounding_passes_the_check():
    stored = json.loads(train(loss=log_loss).plugin_check)
    assert stored != (found := json.loads(train(loss=in_float64).plugin_check))
    assert not differences(stored, found)


def in_float64(n):
    return n.scores.double().logsumexp(1) - n.target.score[:, 0]


def test_the_object_itself_is_trained_and_not_checked():
    def make(calls):
        return lambda n: calls.append(len(n.scores)) or len(calls) * log_loss(n)

    calls, again = [], []
    first = train(loss=make(calls), batch_size=1)
    assert set(calls) == {1}
    assert train(loss=make(again), batch_size=1).ended_at == first.ended_at
    assert not again
    again.append(1)
    with pytest.raises(raybeam.InputError, match="has changed since it was named"):
        train(loss=first.loss, out="other")


def test_what_cannot_be_copied_trains_here_and_is_refused_for_a_sweep():
    with Path("log").open("w") as log:
        run = train(loss=(loss := lambda n: log.write(".") * log_loss(n)))
        assert run.status == "finished"
        with pytest.raises(raybeam.InputError, match="cannot be sent to Ray's workers"):
            raybeam.sweep({"loss": loss}, seed=1, **TINY)


CONFIG = {"scale": 2.0, "key": "sk-" + "secret"}
BUILT = []


class Scaled(torch.nn.Embedding):
    def __init__(self, sizes):
        super().__init__(sizes.words, sizes.moves)
        BUILT.append(1)

    def start(self, batch):
        return batch.words, 1

    def score(self, state, step):
        return CONFIG["scale"] * self(state[0][:, step, None].expand(-1, state[1]))

    def advance(self, state, parent, move):
        return state[0], move.shape[1]


def test_a_model_loads_by_its_class_while_that_computes_the_same(monkeypatch):
    run = train(model=Scaled)
    folder = f"results/models/{run.run_id}"
    stored = [path.read_bytes() for path in Path("results").rglob("*") if path.is_file()]
    assert not any(b"secret" in content for content in stored)
    beams = raybeam.load_model(folder, code=Scaled).beams(*SENTENCES)  # though BUILT has grown
    with pytest.raises(raybeam.InputError, match="has changed since it was named"):
        train(model=json.loads(Path(folder, "config.json").read_text())["config"]["model"], seed=1)
    assert raybeam.load_model(folder, code=__file__).beams(*SENTENCES) == beams

    monkeypatch.setitem(CONFIG, "scale", 3.0)
    for code in Scaled, f"{folder}/code/Scaled.py":
        with pytest.raises(raybeam.InputError, match="does not compute what it did"):
            raybeam.load_model(folder, code=code)
    assert run.model.beams(*SENTENCES) == beams
    monkeypatch.setitem(CONFIG, "scale", 2.0)
    monkeypatch.setattr(Scaled, "start", lambda self, batch: (batch.words[:, :99], 1))
    with pytest.raises(raybeam.InputError, match="differs from it"):
        raybeam.load_model(folder, code=Scaled)


def test_a_model_whose_file_imports_a_module_loads_from_that_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shutil.copy(EXAMPLES / "window_scorer.py", "windows.py")
    Path("mine.py").write_text("from windows import Window")
    run = train(model="mine.py:Window")
    folder, beams = Path(run.model.location), run.model.beams(*SENTENCES)
    assert "class Window" in (folder / "code/mine.imported.py").read_text()
    assert raybeam.load_model(folder, code=folder / "code/mine.py").beams(*SENTENCES) == beams

    # Earlier releases named the model by the hash of the file's text, and stored no check.
    old = short_hash("from windows import Window")
    card = folder / "config.json"
    card.write_text(
        card.read_text().replace(
            split_name(json.loads(card.read_text())["config"]["model"])[2], old
        )
    )
    (folder / "check.json").unlink()
    assert raybeam.load_model(folder, code=folder / "code/mine.py").beams(*SENTENCES) == beams
    del sys.modules["windows"]


HELPER = """
SCALE = 1
def scaled(n, calls=[]):
    import settings
    from pathlib import Path
    calls.append(1)
    factor = SCALE * settings.SCALE * float(Path("scale").read_text()) * (1 + len(calls) / 50)
    return factor * (n.scores.logsumexp(1) - n.target.score[:, 0])
"""


@pytest.mark.integration
def test_a_sweep_under_ray_trains_what_this_process_would(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in ("helper.py", HELPER), ("settings.py", "SCALE = 1"), ("scale", "2"):
        Path(name).write_text(text)
    helper, settings = map(importlib.import_module, ["helper", "settings"])
    helper.SCALE, settings.SCALE = 3, 5
    runs = raybeam.sweep({"loss": helper.scaled}, seeds=2, max_concurrent=1, **TINY)
    stored = pd.read_parquet("results/epochs")
    for seed, run_id in enumerate(runs.run_id):
        helper.scaled.__defaults__[0].clear()
        alone = train(loss=helper.scaled, seed=seed, out="alone")
        assert alone.run_id == run_id
        assert list(alone.history.train_loss) == list(stored[stored.run_id == run_id].train_loss)
    helper.scaled.__defaults__[0].clear()
    again = raybeam.sweep({"loss": helper.scaled}, seeds=2, **TINY)
    assert list(again.ended_at) == list(runs.ended_at)
    del sys.modules["helper"], sys.modules["settings"]
