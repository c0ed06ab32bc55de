"""Other people's scorers, tasks, losses and strategies, and the examples of them."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import assert_same_results, in_process
from taggers import random_dataset, search_arguments, small_trainer

import raybeam
from raybeam.config import Config, Run
from raybeam.sweeps.syntax import load_space
from raybeam.training.optimization import beam_size
from raybeam.training.trainer import Trainer

EXAMPLES = Path(__file__).parents[1] / "examples"
WINDOW, QUOTA = f"{EXAMPLES}/window_scorer.py:Window", f"{EXAMPLES}/quota_task.py:AtMostOnce"
FOCAL = f"{EXAMPLES}/focal_loss.py:focal"
QUICK = "hidden_dim=16 epochs=3 batch_size=8 lr=0.03 --data corpus"


@pytest.fixture(autouse=True)
def beside_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "corpus", sentences=60)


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


def test_a_model_with_an_own_loss_loads_without_it():
    Path("mine.py").write_text(
        "open('ran', 'w').close()\ndef f(n): return n.scores.logsumexp(1) - n.target.score[:, 0]"
    )
    train("loss=mine.py:f")
    Path("ran").unlink()
    assert len(raybeam.load_model("results").tag(["fox"], ["NOUN"])) == 1
    assert not Path("ran").exists()


def test_an_id_follows_the_code_and_its_keys_but_not_its_place():
    def run_id(**keys):
        return Run(Config.resolve(keys), "data", "f").id

    text = (EXAMPLES / "focal_loss.py").read_text()
    Path("focal_loss.py").write_bytes(text.replace("\n", "\r\n").encode())
    assert run_id(loss=FOCAL) == run_id(loss="focal_loss.py:focal", **{"loss.gamma": "2"})
    Path("focal_loss.py").write_text(text.replace("1e-6", "1e-5"))
    others = run_id(loss="focal_loss.py:focal"), run_id(loss=FOCAL, **{"loss.gamma": "1"})
    assert len({run_id(loss=FOCAL), *others}) == 3


def test_a_search_space_with_own_keys():
    shutil.copytree(EXAMPLES, "mine")
    Path("mine/space.yaml").write_text(
        "loss: [log_beam, focal_loss.py:focal]\nloss.gamma: [1, 2, 3]\nexclude: {loss.gamma: 2.0}\n"
    )
    points = load_space("mine/space.yaml").points()
    assert [point.config.options.get("loss.gamma") for point in points] == [None, 1, 3]


def test_a_run_that_draws_random_numbers_goes_on_as_if_never_stopped(monkeypatch):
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
        ("def f(sizes): return 1", "model=mine.py:f", 1, "must be an nn.Module"),
    ],
)
def test_a_fault_in_own_code_is_named(source, keys, status, message):
    for name in "mine.py", "focal_loss.py":
        Path(name).write_text(source)
    result = in_process(f"train {keys} {QUICK}")
    assert (result.exit_code, message in result.output) == (status, True), result.output


class Odd(raybeam.Tagging):
    """Label 0 is illegal."""

    def legal(self, state, step):
        return (torch.arange(self.labels) > 0).expand(len(self.gold), 1, -1)


def always_label_0(n):
    return raybeam.Transition(raybeam.Nodes(0 * n.top_k.index, n.top_k.score, n.top_k.cost))


@pytest.mark.parametrize(
    ("methods", "pieces", "message"),
    [
        (
            {"score": lambda *_: torch.zeros(6, 1, 7)},
            {},
            r"scorer Main gave float \[6, 1, 7\].*width=2",
        ),
        (
            {"score": lambda *_: torch.zeros(6, 1, 8)},
            {},
            "scorer Main has 8 moves. The task Odd.* 7",
        ),
        ({"costs": lambda *_: torch.zeros(6, 7)}, {}, r"task Odd's costs gave float \[6, 7\]"),
        ({"legal": lambda *_: torch.ones(6, 1, 7)}, {}, "task Odd's legal .* a tensor of bool"),
        ({"legal": lambda *_: torch.ones(6, 1, 7) < 0}, {}, "task Odd left an example no legal"),
        ({}, {"loss": lambda n: 0.0}, "loss <lambda> gave float, but"),
        ({}, {"strategy": lambda n: n.top_k}, "strategy <lambda> must give a Transition"),
        ({}, {"strategy": lambda n: raybeam.Transition(n.target)}, r"int64 \[batch=6, k=2\]"),
        ({}, {"strategy": always_label_0}, "strategy always_label_0 chose an illegal move"),
        ({}, {"loss": "log_neighbours"}, "Did you mean log_neighbors?"),
    ],
)
def test_the_rollout_names_the_piece_at_fault(methods, pieces, message, monkeypatch):
    trainer = small_trainer()
    batch, _ = search_arguments(trainer)
    for name, method in methods.items():
        monkeypatch.setattr(trainer.model if name == "score" else Odd, name, method)
    with pytest.raises(raybeam.InputError, match=message):
        raybeam.rollout(
            trainer.model, batch, Odd(batch.labels, batch.lengths, 7), beam_size=2, **pieces
        )


def test_decoding_and_the_check_name_a_faulty_task_too(monkeypatch):
    trainer = small_trainer()
    batch, _ = search_arguments(trainer)
    task = Odd(batch.labels, batch.lengths, 7)
    monkeypatch.setattr(Odd, "legal", lambda *_: torch.ones(6, 1, 7) < 0)
    with pytest.raises(raybeam.InputError, match="task Odd left an example no legal"):
        raybeam.decode(trainer.model, batch, task, beam_size=2)
    monkeypatch.setattr(Odd, "costs", lambda *_: torch.zeros(6, 7))
    with pytest.raises(raybeam.InputError, match="task Odd's costs gave"):
        raybeam.check_task(task, lambda *_: 0)


def checked(trainer, scorer):
    raybeam.check_scorer(scorer, range(6), lambda rows: search_arguments(trainer, rows))


@pytest.mark.parametrize("task", ["tagging", "parsing"])
@pytest.mark.parametrize("model", ["main", "simplified"])
def test_our_scorers_pass_the_check(model, task):
    trainer = small_trainer(model=model, task=task)
    checked(trainer, trainer.scorer)


@pytest.mark.parametrize("model", ["transformer", WINDOW])
def test_the_check_finds_what_scores_must_not_depend_on(model, monkeypatch):
    trainer = small_trainer(model=model)
    scorer, score, advance = trainer.model, trainer.model.score, trainer.model.advance
    checked(trainer, scorer)
    faults = {
        "the order of the beam": ("advance", lambda s, parent, move: advance(s, 0 * parent, move)),
        "the batch's others": ("score", lambda *state: score(*state).log_softmax(0)),
        "finite": ("score", lambda state, step: score(state, step) / (step != 8)),
        "chance": ("score", lambda *state: torch.dropout(score(*state), 0.5, True)),
    }
    for message, (name, fault) in faults.items():
        with monkeypatch.context() as patch:
            patch.setattr(scorer, name, fault)
            with pytest.raises(AssertionError, match=message):
                checked(trainer, scorer)


def test_the_check_holds_costs_to_enumeration():
    gold = torch.tensor([[0, 1, 2, 0], [1, 0, 0, 0], [2, 2, 1, 1]])
    batch = raybeam.Batch(gold, gold, gold, lengths=torch.tensor([4, 2, 3]))
    quota = runpy.run_path(str(EXAMPLES / "quota_task.py"))["AtMostOnce"](batch, "Vab", label="V")

    def errors(example, moves):
        return sum(
            move != label for move, label in zip(moves, gold[example].tolist(), strict=False)
        )

    raybeam.check_task(quota, errors)
    raybeam.check_task(raybeam.Tagging(gold, batch.lengths, 3), errors)
    quota.is_due[:] = False  # it now overlooks what an early use forfeits
    with pytest.raises(AssertionError, match=r"example 0, move . after .* is said to cost"):
        raybeam.check_task(quota, errors)


def test_the_transformers_cache_equals_attention_over_the_whole_prefix():
    trainer = small_trainer(model="transformer")
    model, (batch, _) = trainer.model, search_arguments(trainer, rows=[2])
    state, cached = model.start(batch), []
    for step, label in enumerate(batch.labels.T):
        cached.append(model.score(state, step)[0, 0])
        if step < 8:
            state = model.advance(state, 0 * label.unsqueeze(1), label.unsqueeze(1))

    def norm(x):
        return torch.nn.functional.layer_norm(x, [8])

    x = model.from_word(torch.cat([model.word(batch.words[0]), model.pos(batch.postags[0])], 1))
    x[1:] += model.from_label(model.label(batch.labels[0, :-1]))
    back = torch.arange(9).unsqueeze(1) - torch.arange(9)
    bias = (-back / torch.tensor([1, 4, 16, 64]).view(4, 1, 1)).where(back >= 0, -torch.inf)
    for block in model.blocks:
        q, k, v = block.qkv(norm(x)).view(9, 3, 4, 2).permute(1, 2, 0, 3)
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)
        x = x + block.mix(attended.transpose(0, 1).flatten(1))
        x = x + block.down(block.up(norm(x)).relu())
    torch.testing.assert_close(torch.stack(cached), model.Wo(norm(x)))


@pytest.mark.parametrize(
    ("k", "share", "sizes"), [(4, 0.75, "11223344"), (8, 1, "12345678"), (4, 0, "44444444")]
)
def test_a_beam_grows(k, share, sizes):
    config = Config.resolve({"beam_size": k, "beam_warmup": share, "epochs": 8})
    assert "".join(str(beam_size(config, epoch)) for epoch in range(1, 9)) == sizes


def test_mixed_goes_from_the_oracles_moves_to_the_models():
    def losses(epoch, **keys):
        trainer = small_trainer(random_dataset(lengths=[9] * 6), lr=1e-30, final_lr=0, **keys)
        return trainer.train_epoch(epoch).train_loss

    oracle, model = losses(1, strategy="oracle"), losses(1, strategy="continue")
    assert losses(1, strategy="mixed") == oracle != model
    assert losses(2, strategy="mixed", **{"strategy.decay": 0}) == pytest.approx(model)
    assert not np.isclose(losses(2, strategy="mixed"), [oracle, model]).any()


@pytest.mark.parametrize(
    "keys", [{"task": "parsing"}, {"model": "transformer", "strategy": "mixed"}]
)
def test_no_value_is_read_on_the_host(keys):
    trainer = small_trainer(**keys)
    trainer = small_trainer(backend=replace(trainer.backend, device=torch.device("meta")), **keys)
    trainer._backward(trainer.splits["train"].batch(np.array([1, 3])))
    assert all(parameter.grad.is_meta for parameter in trainer.parameters)
