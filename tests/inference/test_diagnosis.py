"""What the search loses, against exhaustive search; and the comparison of two runs."""

import json
import pickle
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import in_process
from studies import report

import raybeam
from raybeam.config.keys import Config
from raybeam.data.corpus import Sentence
from raybeam.data.encoding import Vocabulary
from raybeam.data.reading import Reading
from raybeam.inference.diagnosis import Diagnosis
from raybeam.inference.predictor import Predictor
from raybeam.inference.recording import record_search
from raybeam.models.pipeline import Pipeline
from raybeam.report.intervals import difference
from raybeam.store.models.card import Card
from raybeam.tasks.base import Output

EVERYTHING = 600  # a beam that holds every sequence of moves here
LABELS = {"tagging": "x y z", "spans": "O B-a I-a", "parsing": "x", "seq2seq": "x y"}
UNREACHABLE = {
    "tagging": [("x", "new")],
    "spans": [("B-new", "O")],
    "parsing": [("x", "x", "x"), (3, 0, 2)],  # its arc passes over the root
    "seq2seq": [("x",) * 9],
}


def untrained(task, scoring):
    keys = {"task": task, "recipe": "fast", "hidden_dim": 8, "word_dim": 4, "pos_dim": 0}
    config = Config.resolve(keys | {"beam_size": 2, "precision": "float32"})
    notes = {"limit": {"per_symbol": 1, "extra": 1}} if task == "seq2seq" else {}
    pipeline = Pipeline.of(config, Vocabulary([*"abcd"], [], LABELS[task].split(), notes=notes))
    torch.manual_seed(0)
    for name, parameter in pipeline.model.named_parameters():  # the moves so far matter most
        torch.nn.init.normal_(parameter, std=0.2 if name in ("Wc.weight", "Wo.bias") else 1)
    reading = Reading(units="characters,characters" if notes else None)
    names = dict.fromkeys(["run_id", "dataset", "data_fingerprint"], "")
    card = Card(**names, reading=reading, precision_used="float32", config=config, sha256={})
    return Predictor("", card, None, pipeline, 2, scoring)


def sentence(words, labels=(), heads=()):
    return Sentence(tuple(words), ("",) * len(words), tuple(labels), tuple(heads or ()))


@pytest.mark.parametrize(("k", "scoring"), [(2, "accumulated"), (1, "log_softmax")])
@pytest.mark.parametrize("task", LABELS)
def test_errors_are_told_apart_as_an_exhaustive_search_does(task, k, scoring):
    predictor = replace(untrained(task, scoring), beam_size=k)
    model, given = (
        raybeam.Model(predictor),
        ["a", "bc", "cab", "dda", "abc", "dcba", "bbad", "cdac"],
    )
    golds, scores = [], {}
    for words, every in zip(
        given, model.beams([*map(list, given)], beam_size=EVERYTHING), strict=True
    ):
        for one in every[:6:2]:
            golds.append(gold := sentence(words, one.labels, one.heads))
            scores[gold] = one.score
            found = model.score(list(words), one.labels, heads=one.heads)
            assert found == pytest.approx(one.score, abs=1e-4)
    labels, *heads = UNREACHABLE[task]
    golds.append(sentence("dd" if task == "seq2seq" else "ddd"[: len(labels)], labels, *heads))
    assert model.score(golds[-1].words, labels, heads=golds[-1].heads or None) == -inf

    kinds, fell_out, within, tokens = {True: set(), False: set()}, Counter(), 0, 0
    for number, (gold, beam) in enumerate(zip(golds, predictor.beams(golds, k), strict=True), 1):
        right = [g for g in golds if g.words == gold.words] if task == "seq2seq" else [gold]
        if gold != right[0]:
            continue
        found = [sentence(gold.words, one.labels, one.heads) for one in beam]
        if task == "seq2seq":
            within, tokens = within + any(one in right for one in found), tokens + 1
        else:
            counts = (measure(predictor, gold, one).counts["correct"][0] for one in beam)
            within, tokens = within + max(counts), tokens + len(gold.words)
        if found[0] not in right:
            kinds[max(scores.get(g, -inf) for g in right) > beam[0].score].add(number)
            if gold in scores and (step := max(falls_at(predictor, g) for g in right)) < inf:
                fell_out[step] += 1

    diagnosis = Diagnosis.of(predictor, golds)
    assert (set(diagnosis.search_errors), set(diagnosis.model_errors)) == (*kinds.values(),)
    assert (diagnosis.oracle_accuracy, diagnosis.out_of_reach) == (within / tokens, 1)
    assert diagnosis.fell_out == fell_out
    exhaustive = Diagnosis.of(replace(predictor, beam_size=EVERYTHING), golds)
    assert (exhaustive.search_errors, exhaustive.fell_out) == ([], {})


def measure(predictor, gold, one):
    pipeline = predictor.pipeline
    return pipeline.task_class.measure([gold], [Output(one.labels, one.heads)], pipeline.vocabulary)


def falls_at(predictor, gold):
    """The step that `explain` names."""
    batch, pipeline = predictor.batch_of(gold), predictor.pipeline
    steps = record_search(
        pipeline.model, batch, pipeline.task(batch), predictor.beam_size, predictor.scoring
    )
    return next((n for n, step in enumerate(steps, 1) if all(x.cost for x in step.beam)), inf)


@pytest.mark.parametrize(
    ("task", "labels", "heads"),
    [
        ("tagging", ["x"], None),
        ("tagging", "xy", None),
        ("tagging", ["x", "y"], [0, 1]),
        ("parsing", ["x", "x"], None),
        ("parsing", ["x", "x"], [0, 3]),
    ],
)
def test_a_wrong_call_of_score_is_refused(task, labels, heads):
    with pytest.raises(raybeam.InputError):
        raybeam.Model(untrained(task, "accumulated")).score(["a", "b"], labels, heads=heads)


def test_one_model_serves_several_threads_and_can_be_copied():
    model = raybeam.Model(untrained("tagging", "accumulated"))
    inputs = [[list("abcd"[n % 4 :] * (1 + n % 5))] * 8 for n in range(40)]
    due = [*map(model.beams, inputs)]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(model.beams, inputs)] == due
    assert pickle.loads(pickle.dumps(model)).beams(inputs[0]) == due[0]
    ForkingPickler.dumps(model)  # must leave the weights where the core reads them
    assert not any(weight.is_shared() for weight in model._predictor.pipeline.model.parameters())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    corpus = write_toy(folder / "corpus", 40)
    keys = {
        "model": "simplified",
        "hidden_dim": 8,
        "word_dim": 8,
        "beam_size": 2,
        "progress": False,
    }
    for out, n in ("a", 3), ("b", 1):
        raybeam.train(data=str(corpus), out=folder / out, epochs=n, seed=n, **keys)
    return folder


@pytest.fixture
def here(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))


@pytest.mark.usefixtures("here")
def test_compare_gives_the_reports_interval_from_results_or_from_data():
    a, b = (pd.read_parquet(f"{x}/evals").query("split == 'test'").assign(seed=0) for x in "ab")
    found = raybeam.compare("a", raybeam.load_model("b"), split="test")
    assert (found.difference, found.low, found.high) == difference(a, b)
    assert found.scores == (100 * a.accuracy.item(), 100 * b.accuracy.item())
    assert found.low < found.difference != raybeam.compare("a", "b").difference

    shutil.move(f"b/models/{b.run_id.item()}", "moved")
    assert f"{found.low:+.2f} to {found.high:+.2f}" in in_process("compare a b --split test").stdout
    assert raybeam.compare("a", "moved", split="test", data="corpus") == found
    in_process("train model=simplified hidden_dim=4 epochs=1 --data corpus/dev.jsonl --out c")
    for arguments, message in [
        ("a moved", "with --data"),
        ("a c", "different data"),
        ("c c --split test", "no results on a test split"),
        ("a b --split tset", "Did you mean test?"),
        ("a nowhere", "neither a model's folder"),
    ]:
        refused = in_process(f"compare {arguments}")
        assert (refused.exit_code, message in refused.stderr) == (2, True)


@pytest.mark.usefixtures("here")
def test_the_report_shows_the_search_where_the_data_is_at_hand(folder, monkeypatch):
    def page(*arguments):
        assert report("a", *arguments, charts=False).exit_code == 0
        return Path("a/report/index.html").read_text()

    figures = json.loads(in_process("evaluate a corpus --json --threads 2").stdout)
    assert f"would give {figures['oracle_accuracy']:.2%} accuracy" in page()
    by_k = pd.read_csv("a/report/decoding-1-train.csv").set_index("decode_beam_size").accuracy
    greedy = json.loads(in_process("evaluate a corpus --json -k 1").stdout)
    assert [*by_k[[1, 2]] / 100] == pytest.approx([greedy["accuracy"], figures["accuracy"]])

    write_toy(folder / "corpus", 41)
    try:
        assert "What the search loses" not in page()
    finally:
        write_toy(folder / "corpus", 40)
    assert "What the search loses" in page("--data", "corpus")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "What the search loses" not in page()


def test_a_task_that_is_a_plug_in_needs_no_more_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "import raybeam\n"
        "class Reversed(raybeam.Tagging):\n"
        "    def __init__(self, batch, labels):\n"
        "        super().__init__(len(labels) - 1 - batch.labels, batch.lengths, len(labels))\n"
        "    def prediction(self, moves):\n"
        "        return raybeam.Prediction((self.labels - 1 - moves).clamp(max=self.labels - 1))\n"
    )
    write_toy(Path("corpus"), 20)
    in_process("train task=mine.py:Reversed hidden_dim=4 epochs=1 beam_size=1 --data corpus")
    figures = json.loads(in_process("evaluate results corpus --json --code mine.py").stdout)
    model, kinds = raybeam.load_model("results", code="mine.py"), Counter()
    for gold in raybeam.load_corpus("corpus").splits["dev"]:
        best = model.beams([gold.words])[0][0]
        assert model.score(gold.words, best.labels) == pytest.approx(best.score, abs=1e-4)
        wide = [model.score(gold.words, x, beam_size=2) for x in (gold.labels, best.labels)]
        if tuple(best.labels) != gold.labels:
            kinds[wide[0] > wide[1]] += 1
    assert (figures["search_errors"], figures["model_errors"]) == (kinds[True], kinds[False])
    assert (figures["decoder"], figures["compared_by"]) == ("accumulated", "log_softmax")
