"""Users' models, tasks, losses and strategies as plug-ins, and the examples of them."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import assert_same_results, in_process, raiser
from taggers import CPU, SMALL, config_of, random_dataset, train_and_record

import raybeam
from raybeam.config.run import Run
from raybeam.inference.predictor import Predictor
from raybeam.spaces.syntax import load_space
from raybeam.training.events import EpochStored
from raybeam.training.trainer import Trainer

EXAMPLES = Path(__file__).parents[2] / "examples"
WINDOW, QUOTA = f"{EXAMPLES}/window_scorer.py:Window", f"{EXAMPLES}/quota_task.py:AtMostOnce"
FOCAL = f"{EXAMPLES}/focal_loss.py:focal"
QUICK = "hidden_dim=16 epochs=3 batch_size=8 lr=0.03 --data corpus"


@pytest.fixture(autouse=True)
def beside_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "corpus", sentences=16)


def train(keys, out="results"):
    result = in_process(f"train {keys} {QUICK} --out {out}")
    assert result.exit_code == 0, result.output
    return pd.read_parquet(f"{out}/runs").sort_values("ended_at").iloc[-1]


def test_the_example_of_a_loop(capsys):
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    greedy, beam = (int(line[5:-1]) for line in capsys.readouterr().out.splitlines())
    assert greedy < 50 < 95 < beam


def test_the_example_of_a_loss():
    usual, flat, focal = (
        train(f"model=simplified precision=float32 {keys}")
        for keys in ("", f"loss={FOCAL} loss.gamma=0", f"loss={FOCAL}")
    )
    assert (flat.own_keys, focal.own_keys) == ('{"loss.gamma": 0.0}', '{"loss.gamma": 2.0}')
    loss = pd.read_parquet("results/epochs").query("epoch == 1").set_index("run_id").train_loss
    assert loss[flat.run_id] == pytest.approx(loss[usual.run_id], rel=1e-3)
    assert loss[focal.run_id] < 0.99 * loss[usual.run_id]


def test_the_examples_of_a_scorer_and_a_task_and_the_code_that_their_model_needs():
    write_toy(Path("corpus"), sentences=300)
    run = train(f"model={WINDOW} model.labels=3 task={QUOTA} loss={FOCAL}")
    assert run.dev_accuracy > 0.5
    code = f"results/models/{run.run_id}/code"
    assert "is never run unasked" in in_process("evaluate results corpus").stderr
    with pytest.raises(raybeam.InputError, match=r"window_scorer\.py"):
        raybeam.load_model("results", code=[f"{code}/quota_task.py"])

    files = f"--code {code}/quota_task.py --code {EXAMPLES}/window_scorer.py"
    figures = json.loads(in_process(f"evaluate results corpus --json {files}").stdout)
    assert figures["accuracy"] == run.dev_accuracy
    model = raybeam.load_model("results", code=list(Path(code).iterdir()))
    (beam,) = model.beams([["hides"] * 3], [["VERB"] * 3], beam_size=50)
    assert max(hypothesis.labels.count("VERB") for hypothesis in beam) == 1


def test_a_model_with_a_plugin_loss_loads_without_it():
    Path("mine.py").write_text(
        "open('ran', 'w').close()\ndef f(n): return n.scores.logsumexp(1) - n.target.score[:, 0]"
    )
    train("loss=mine.py:f")
    Path("ran").unlink()
    assert len(raybeam.load_model("results").tag(["fox"], ["NOUN"])) == 1
    assert not Path("ran").exists()


def test_an_id_follows_the_code_and_its_keys_but_not_its_place():
    def run_id(**keys):
        return Run(config_of(keys), "data", "f").id

    text = (EXAMPLES / "focal_loss.py").read_text()
    Path("focal_loss.py").write_bytes(text.replace("\n", "\r\n").encode())
    assert run_id(loss=FOCAL) == run_id(loss="focal_loss.py:focal", **{"loss.gamma": "2"})
    Path("focal_loss.py").write_text(text.replace("1e-6", "1e-5"))
    others = run_id(loss="focal_loss.py:focal"), run_id(loss=FOCAL, **{"loss.gamma": "1"})
    assert len({run_id(loss=FOCAL), *others}) == 3


def test_a_search_space_with_options():
    shutil.copytree(EXAMPLES, "mine")
    Path("mine/space.yaml").write_text(
        "loss: [log_beam, focal_loss.py:focal]\nloss.gamma: [1, 2, 3]\nexclude: {loss.gamma: 2.0}\n"
    )
    points = load_space("mine/space.yaml").points()
    assert [point.config.options.get("loss.gamma") for point in points] == [None, 1, 3]


def test_a_run_that_draws_random_numbers_goes_on_as_if_never_stopped(monkeypatch):
    write_toy(Path("corpus"), sentences=60)
    keys, train_epoch = "model=transformer strategy=mixed beam_warmup=0.6", Trainer.train_epoch
    assert train(keys, out="undisturbed").dev_accuracy > 0.4

    def interrupt_the_third(self, epoch, *rest):
        if epoch == 3:
            raise KeyboardInterrupt
        return train_epoch(self, epoch, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", interrupt_the_third)
        assert in_process(f"train {keys} {QUICK}").exit_code == 130
    torch.manual_seed(1)
    train(keys)
    assert_same_results("results", "undisturbed")


STATEFUL = """
import collections, torch
from raybeam.models.taggers import Simplified
class M(Simplified):
    batches = 0
    def start(self, batch):
        self.batches += self.training
        return super().start(batch)
    def score(self, state, step):
        return super().score(state, step) * (1 + self.batches / 10)
    def get_extra_state(self):
        return {{"batches": self.batches, "more": {}}}
    def set_extra_state(self, state):
        self.batches, self.more = state["batches"], state["more"]
"""


def test_a_models_extra_state_is_resumed_and_stored(before_epoch):
    more = "[(1, 'é'), {2: None}, {0.5}, collections.Counter('aa'), torch.tensor([7])]"
    Path("mine.py").write_text(STATEFUL.format(more))
    run = train("model=mine.py:M", out="undisturbed")
    before_epoch[3] = raiser(KeyboardInterrupt)
    assert in_process(f"train model=mine.py:M {QUICK}").exit_code == 130
    assert "Resuming" in in_process(f"train model=mine.py:M {QUICK}").stdout
    assert_same_results("results", "undisturbed")

    model = Predictor.load("results", code=["mine.py"]).pipeline.model
    assert model.batches == 2 * run.best_epoch
    assert repr(model.more) == "[(1, 'é'), {2: None}, {0.5}, Counter({'a': 2}), tensor([7])]"


def test_a_trial_that_tune_stops_is_not_taken_for_a_plugin_that_exits(results_folder):
    def stop(event):
        if isinstance(event, EpochStored):
            sys.exit(0)

    run = Run(config_of(SMALL | {"loss": FOCAL}), "data", "f")
    with pytest.raises(SystemExit):
        train_and_record(run, random_dataset(), results_folder, CPU, stop)
    assert results_folder.read("runs").empty


def test_a_plugin_that_exits_in_another_command_is_named(monkeypatch):
    exits = "    def eval(self): return exit(0) if 'LEAVE' in os.environ else super().eval()"
    Path("mine.py").write_text(f"import os; from sys import exit{STATEFUL.format(0)}{exits}")
    train("model=mine.py:M")
    monkeypatch.setenv("LEAVE", "")
    result = in_process("evaluate results corpus --code mine.py")
    assert (result.exit_code, "mine.py:15: The plug-in called" in result.stderr) == (1, True)


def test_a_plugin_knows_its_file(tmp_path):
    for folder in "one", "other":
        Path(folder).mkdir()
        Path(folder, "mine.py").write_text("def f(n): return __file__")
        loss = config_of({"loss": f"{folder}/mine.py:f"}).bind("loss")
        assert loss(None) == str(tmp_path / folder / "mine.py")


@pytest.mark.parametrize("parameter", ["w=None", "w"])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("2", 2), ("-0.5", -0.5), ("1e-3", 0.001), ("false", False), ("none", None)],
        *[(text, text) for text in ("big", "007", "1_0", "nan", "1.2.3")],
    ],
)
def test_an_option_without_a_type_gets_what_its_text_spells(parameter, text, value):
    Path("mine.py").write_text(f"def f(n, *, {parameter}): return w")
    config = config_of({"loss": "mine.py:f", "loss.w": text})
    assert repr(config.bind("loss")(None)) == repr(value)
    assert config.options == {"loss.w": text}  # as in released run ids


TASK = """
from raybeam import Prediction as P, Tagging
class T(Tagging):
    def __init__(self, batch, labels):
        super().__init__(batch.labels, batch.lengths, len(labels))
    def prediction(self, moves):
        return {}
"""


@pytest.mark.parametrize(
    ("source", "keys", "status", "message"),
    [
        ("", "loss=nowhere.py:f", 2, "nowhere.py: No such file"),
        ("", "loss=mine.py", 2, "FILE.py:NAME"),
        ("def focal(n): ...", "loss=mine.py:focl", 2, "Did you mean focal?"),
        ("\ndef f(", "loss=mine.py:f", 2, "mine.py:2: "),
        ("\nimport its_helper", "loss=mine.py:f", 2, "mine.py:2: ModuleNotFoundError"),
        ("def f(n, *, width=1): ...", "loss=mine.py:f loss.widht=2", 2, "Did you mean loss.width?"),
        ("def f(n, *, w=1): ...", "loss=mine.py:f loss.w=x", 2, "loss.w should be a valid integer"),
        ("def f(n, *, w): ...", "loss=mine.py:f", 2, "loss.w has no default"),
        ("", "strategy=mixed strategy.decay=2", 2, "strategy.decay should be less"),
        ("def f(n): ...", f"strategy=focal_loss.py:f loss={FOCAL}", 2, "both named focal_loss"),
        ("", "loss.gamma=2", 2, "Unknown key 'loss.gamma'"),
        ("def f(n): return n.scores.sum()", "loss=mine.py:f", 1, "The loss f gave float []"),
        ("def f(n):\n  return n.scores[99]", "loss=mine.py:f", 1, "mine.py:2: IndexError"),
        ("def f(n: 'Unknown', *, w: 'int'): ...", "loss=mine.py:f loss.w=x", 2, "valid integer"),
        ("def f(n, *, w: 'Unknown' = 1): ...", "loss=mine.py:f", 2, "annotation of loss.w"),
        ("def f(n, epoch=0, epochs=0): raise OSError(epoch, epochs)", "loss=mine.py:f", 1, "1] 3"),
        ("def f(sizes, *, epoch=7): raise KeyError(epoch)", "model=mine.py:f", 1, "KeyError: 7"),
        ("", "model=transformer model.heads=3", 2, "must divide hidden_dim=16"),
        (TASK.format("moves"), "task=mine.py:T", 1, "T's prediction must give a Prediction"),
        (TASK.format("P(moves + 99)"), "task=mine.py:T", 1, "T's prediction must give labels"),
        (TASK.format("P(moves, moves)"), "task=mine.py:T", 1, "with --label tree"),
        (TASK.format("P(self.gold[:, None])"), "task=mine.py:T", 1, "must give labels from 0"),
        (
            "import sys\nsys.exit(0)",
            "loss=mine.py:f",
            2,
            "mine.py:2: The plug-in called sys.exit(0)",
        ),
        ("import sys\ndef f(n): sys.exit()", "loss=mine.py:f", 1, "failed: mine.py:2: The plug-in"),
        ("def f(n): return n.rival(5)", "loss=mine.py:f", 1, "rank must be from 1 to 4, not 5"),
        (STATEFUL.format("object()"), "model=mine.py:M", 1, "_extra_state holds a value of type"),
        ("def f(sizes): return 1", "model=mine.py:f", 1, "must be an nn.Module"),
    ],
)
def test_a_fault_in_a_plugin_is_named(source, keys, status, message):
    for name in "mine.py", "focal_loss.py":
        Path(name).write_text(source)
    result = in_process(f"train {keys} {QUICK}")
    assert (result.exit_code, message in result.output) == (status, True), result.output
