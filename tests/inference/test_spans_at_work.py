"""A tagger of spans, from its corpus to its output."""

import json
from pathlib import Path

import pandas as pd
import pytest
from launches import in_process
from seqeval.metrics import classification_report

import raybeam
from raybeam.training.trainer import Trainer

TRAIN = "train model=simplified hidden_dim=8 beam_size=4 recipe=paper --data corpus"
SENTENCES = [
    "Ada/B-PER King/I-PER left/O Rome/B-LOC",
    "we/O met/O Ada/B-PER in/O New/B-LOC York/I-LOC",
    "King/B-PER left/O",
]
DEV = [*SENTENCES, "York/B-PER met/O Ada/B-PER", "we/O left/O Oslo/B-LOC"]


def write(path, sentences):
    lines = ["".join(f"{pair.replace('/', ' ')}\n" for pair in s.split()) for s in sentences]
    Path(path).write_text("\n".join(lines))


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    write("corpus/train.txt", 2 * SENTENCES)
    write("corpus/dev.txt", DEV)


def script_dev_scores(monkeypatch, scores):
    """Make the epochs' (accuracy, F1) on dev follow a script."""
    evaluate, scores = Trainer.evaluate, iter(scores)

    def scripted(self, split, *rest):
        result = evaluate(self, split, *rest)
        if split == "dev":
            result.measures.others.update(zip(("accuracy", "f1"), next(scores), strict=True))
        return result

    monkeypatch.setattr(Trainer, "evaluate", scripted)


def test_training_evaluating_and_predicting():
    write("corpus/train.txt", 12 * SENTENCES)
    trained = in_process(f"{TRAIN} task=spans epochs=6")
    assert (trained.exit_code, "Add task=spans" in trained.stdout) == (0, False)
    model, words = raybeam.load_model("results"), ["Ada", "King", "left", "Rome"]
    expected = [(0, 2, "PER", "Ada King", 0, 8), (3, 4, "LOC", "Rome", 14, 18)]
    assert model.spans(words) == expected
    Path("text").write_text(" ".join(words))
    printed = json.loads(in_process("predict results text --format text --spans").stdout)
    assert [tuple(span.values()) for span in printed["spans"]] == expected
    prose = " Ada  King left Rome."
    assert model.split(prose) == [*words, "."]
    assert (spans := model.spans(prose))[0] == (0, 2, "PER", "Ada  King", 1, 10)
    printed = json.loads(in_process("predict results --spans", input=prose).stdout)
    assert (printed["spans"], printed["text"]) == ([span._asdict() for span in spans], prose)

    pairs = [list(zip(*(pair.split("/") for pair in s.split()), strict=True)) for s in DEV]
    gold, found = [list(labels) for _, labels in pairs], [model.tag(w) for w, _ in pairs]
    theirs = classification_report(gold, found, output_dict=True)
    ours = json.loads(in_process("evaluate results corpus --json").stdout)
    assert 0 < ours["f1"] < 1
    for kind, scores in (ours["types"] | {"micro avg": ours}).items():
        due = [theirs[kind][name] for name in ("precision", "recall", "f1-score")]
        assert [scores[name] for name in ("precision", "recall", "f1")] == pytest.approx(due)
    assert f"LOC {ours['types']['LOC']['precision']:.2%}" in " ".join(
        in_process("evaluate results corpus").stdout.split()
    )

    (row,) = pd.read_parquet("results/evals").itertuples()
    assert row.gold_spans.tolist() == [2, 2, 1, 2, 1]
    assert 2 * row.correct_spans.sum() / (8 + row.predicted_spans.sum()) == row.f1 == ours["f1"]


def test_the_best_epoch_and_the_best_run_follow_the_selected_metric(monkeypatch):
    script_dev_scores(monkeypatch, 2 * [(0.9, 0.1), (0.8, 0.5), (0.85, 0.3)])
    in_process(f"{TRAIN} epochs=3 task=tagging")
    in_process(f"{TRAIN} epochs=3 task=spans")
    runs = pd.read_parquet("results/runs").set_index("select")
    assert runs.best_epoch.to_dict() == {"accuracy": 1, "f1": 2}
    assert raybeam.load_model("results").location.endswith(best := runs.run_id["f1"])
    (line,) = (x for x in in_process("status results").stdout.splitlines() if "Best" in x)
    assert (best in line, line.endswith("dev F1 50.00%")) == (True, True)


def test_patience_counts_across_an_interrupt(monkeypatch, before_epoch):
    def interrupt():
        raise KeyboardInterrupt

    script_dev_scores(monkeypatch, [(0.9, f1) for f1 in (0.2, 0.1, 0.5, 0.5, 0.4, 0.9)])
    before_epoch[5], command = interrupt, f"{TRAIN} select=f1 patience=2 epochs=9"
    assert [in_process(command).exit_code for _ in range(2)] == [130, 0]
    (run,) = pd.read_parquet("results/runs").itertuples()
    assert (run.status, run.best_epoch, run.last_epoch) == ("finished", 3, 5)
    assert "already in the folder" in in_process(command).stdout


@pytest.mark.parametrize(
    ("keys", "sentence", "message"),
    [
        ("task=spans", "a/DET b/NOUN", "task=spans needs labels that mark spans"),
        ("task=tagging select=f1", "a/B-PER b/0", "has the label '0'"),
        *(
            (
                keys,
                "a/B-PER b/I-PER c/B-PER d/I-PER e/B-PER f/E-PER",
                "train.txt:6: the label 'E-PER'",
            )
            for keys in ("", "task=spans")
        ),
    ],
)
def test_labels_that_do_not_suit_are_refused_before_training(keys, sentence, message):
    write("corpus/train.txt", [sentence, sentence])
    result = in_process(f"{TRAIN} {keys}")
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not Path("results").exists()


@pytest.mark.parametrize("spelling", ["B-PER I-PER E-PER B-LOC", "PER-B PER-I PER-I LOC-B"])
def test_other_schemes_are_learned_too(spelling):
    first, inner, last, alone = spelling.split()
    sentences = [f"Ada/{first} de/{inner} King/{last} left/O Rome/{alone}", f"Oslo/{alone} won/O"]
    write("corpus/train.txt", 16 * sentences)
    write("corpus/dev.txt", [sentence.replace("won", "left") for sentence in sentences])
    assert in_process(f"{TRAIN} task=spans epochs=6").exit_code == 0
    assert pd.read_parquet("results/runs").dev_f1.item() == 1


def test_a_model_without_span_labels_gives_no_spans():
    write("corpus/train.txt", 2 * ["a/DET b/NOUN"])
    in_process(f"{TRAIN} epochs=1")
    assert in_process("predict results corpus/dev.txt --spans").exit_code == 2
    with pytest.raises(raybeam.InputError, match="mark no spans"):
        raybeam.load_model("results").spans(["a"])


def test_a_model_of_characters_splits_lines_into_characters():
    rows = "小\tB-PER\n岚\tI-PER\n住\tO\n在\tO\n青\tB-LOC\n湾\tI-LOC\n。\tO\n\n"
    Path("zh").mkdir()
    Path("zh/train.conll").write_text(rows * 12, encoding="utf-8")
    assert in_process("train hidden_dim=4 word_dim=4 epochs=1 --data zh").exit_code == 0
    raw = in_process("predict results --spans", input="小岚住在青湾。\n小岚住。\n")
    assert [len(json.loads(row)["words"]) for row in raw.stdout.splitlines()] == [7, 4]
    split = in_process("predict results --spans", input="小 岚 住 在 青 湾 。\n")
    assert len(json.loads(split.stdout)["words"]) == 7


def test_a_task_that_measures_no_f1_is_told_what_to_select():
    Path("mine.py").write_text(
        "from raybeam.tasks.tagging import *\n"
        "class Mine(WordTagging):\n    measure = staticmethod(TaskBase.measure)"
    )
    train = "train task=mine.py:Mine hidden_dim=4 word_dim=4 epochs=1 --data corpus"
    assert "The task measures no f1. Give select=accuracy." in in_process(train).stdout
    assert in_process(f"{train} select=accuracy").exit_code == 0
