"""Using a model: from Python, and with predict, evaluate and explain."""

import itertools
import json
import os
import random
import select
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import RAYBEAM, in_process
from seqeval.metrics import f1_score

import raybeam
from benchmarks.writers import WRITERS, written
from raybeam.console import predict
from raybeam.data.corpus import Sentence
from raybeam.data.sources import load_corpus
from raybeam.data.spans import mark_spans, span_f1, spans_of
from raybeam.inference.predictor import Predictor

DEV = load_corpus("toy").splits["dev"][:40]
WORDS, POSTAGS = [s.words for s in DEV], [s.postags for s in DEV]
QUICK = "recipe=fast hidden_dim=16 epochs=3 batch_size=8 lr=0.05"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """`results` holds two runs, and `best` is a moved copy of the better one's model."""
    study = tmp_path_factory.mktemp("study")
    corpus, out = write_toy(study / "corpus", 150), study / "results"
    for keys in "beam_size=4", "beam_size=1 pos_dim=0":
        in_process(f"train model=simplified {QUICK} {keys} --data {corpus} --out {out}")
    for name, run_id in pd.read_parquet(out / "runs").set_index("beam_size").run_id.items():
        shutil.copytree(out / "models" / run_id, study / {4: "best", 1: "no-pos"}[name])
    return study


@pytest.fixture(autouse=True)
def beside_the_models(study, monkeypatch):
    monkeypatch.chdir(study)


@pytest.fixture(scope="module")
def expected(study):
    return [beam[0].labels for beam in raybeam.load_model(study / "best").beams(WORDS, POSTAGS)]


def output(arguments, stdin=None):
    result = in_process(arguments, input=stdin)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_the_best_run_tags_in_three_lines_without_ray(expected):
    code = f"""
import raybeam, sys
model = raybeam.load_model("results")
print(model.tag({WORDS[0]}, {POSTAGS[0]}), "ray" in sys.modules)"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True) == f"{expected[0]} False\n"
    )


def test_evaluate_gives_what_the_run_recorded():
    recorded = pd.read_parquet("results/runs").set_index("beam_size").loc[4]
    for source, split in ("corpus/dev.jsonl", "dev"), ("corpus --split test", "test"):
        figures = json.loads(output(f"evaluate results {source} --json"))
        assert figures["accuracy"] == recorded[f"{split}_accuracy"]
    assert f"Accuracy: {recorded.dev_accuracy:.2%}" in output("evaluate best corpus")
    greedy = json.loads(output("evaluate best corpus -k 1 --json"))
    assert greedy["accuracy"] < recorded.dev_accuracy - 0.1


def test_evaluate_holds_out_what_training_did_and_tells_of_other_splits(tmp_path):
    train = f"train model=simplified hidden_dim=4 epochs=1 --out {tmp_path}"
    output(f"{train}/held --data corpus/dev.jsonl --hold-out 0.2")
    copy = shutil.copy("corpus/dev.jsonl", tmp_path / "copy.jsonl")
    figures = json.loads(output(f"evaluate {tmp_path}/held {copy} --split dev --json"))
    assert figures["accuracy"] == pd.read_parquet(tmp_path / "held/runs").dev_accuracy.item()

    output(f"{train}/named --data corpus --dev test.jsonl")
    assert "not the splits" in in_process(f"evaluate {tmp_path}/named corpus").stderr
    assert "not the splits" not in in_process("evaluate best corpus").stderr


def test_a_sentence_without_pos_tags_among_others_is_tagged_as_in_training():
    bare = DEV[1]._replace(postags=("_",) * len(WORDS[1]))
    assert output("predict best", written([DEV[0], bare], "conllu")).count("Supertag=") == len(
        WORDS[0] + WORDS[1]
    )


@pytest.mark.parametrize(
    ("words", "k"), [("a b", 1), ([["a", "b"]], 1), ([("a", "DET")], 1), (["a"], 2.5), (["a"], 0)]
)
def test_a_wrong_call_is_an_input_error(words, k):
    with pytest.raises(raybeam.InputError):
        raybeam.load_model("no-pos").tag(words, beam_size=k)


def test_evaluate_counts_confusions_and_labels_that_training_lacks(expected):
    gold = DEV[0]._replace(labels=("[/new]", *expected[0][1:]))
    figures = json.loads(output("evaluate best - --json", written([gold] * 2, "tsv")))
    assert figures["correct"] == figures["tokens"] - 2
    assert figures["confusions"] == [{"count": 2, "gold": "[/new]", "predicted": expected[0][0]}]


@pytest.mark.parametrize("suffix", WRITERS)
def test_predict_keeps_the_order_and_the_other_columns(suffix, expected, monkeypatch):
    monkeypatch.setattr(predict, "WORDS_AT_ONCE", 50)
    given, labels = written(DEV, suffix), itertools.chain(*expected)
    lines = output("predict best", given).splitlines()
    match suffix:
        case "jsonl":
            rows = zip(map(json.loads, given.splitlines()), expected, strict=True)
            assert list(map(json.loads, lines)) == [row | {"predicted": p} for row, p in rows]
        case "conllu":
            assert lines == [
                f"{row[:-1]}Supertag={next(labels)}" if row[:1].isdigit() else row
                for row in given.splitlines()
            ]
        case "tsv" | "conll":
            separator = "\t" if suffix == "tsv" else " "
            assert lines == [row and row + separator + next(labels) for row in given.splitlines()]
        case _:
            tagged = [s._replace(labels=p) for s, p in zip(DEV, expected, strict=True)]
            assert lines == written(tagged, "stagged").splitlines()


def test_plain_text_needs_a_model_without_pos_tags():
    text = "the fox ga hides\nsends\n"
    for stdin in text, "the\tDET/goal\n":
        refused = in_process("predict best", input=stdin)
        assert (refused.exit_code, refused.stdout, "pos_dim=0" in refused.stderr) == (2, "", True)
    with pytest.raises(raybeam.InputError, match="pos_dim=0"):
        raybeam.load_model("best").tag(["the"])

    model = raybeam.load_model("no-pos")
    rows = [
        zip(words, model.tag(words), strict=True) for words in map(str.split, text.splitlines())
    ]
    assert output("predict no-pos", text) == "".join(
        "".join(f"{word}\t{label}\n" for word, label in row) + "\n" for row in rows
    )
    assert (model.tag([]), output("predict no-pos", "")) == ([], "")


@pytest.mark.parametrize(
    ("tags", "message"), [("DT NN RP", "has others, such as 'DT'"), ("DET NN RP", "only 33%")]
)
def test_python_warns_of_foreign_pos_tags(tags, message, recwarn):
    def streamed(words, tags):
        stream = model.stream()
        for word, tag in zip(words, tags, strict=True):
            stream.push(word, tag)
        stream.finish()

    model, words = raybeam.load_model("best"), ["the", "fox", "ga"]
    for call in model.tag, streamed, lambda words, tags: model.beams([words], [tags]):
        call(words, ["DET", "NOUN", "PART"])
        assert not recwarn
        call(words, tags.split())
        (warning,) = recwarn
        assert (message in str(warning.message), warning.filename) == (True, __file__)
        recwarn.clear()
    raybeam.load_model("no-pos").tag(words, tags.split())
    assert not recwarn


def test_a_beam_wide_enough_holds_every_output_with_its_score():
    predictor, short, long = Predictor.load("best"), DEV[0][0][:2], DEV[0]
    tags = long.postags[:2]
    network, names = predictor.pipeline.model, predictor.pipeline.vocabulary.labels
    state = network.start(predictor.batch_of(Sentence(short, tags, ())))
    moves = torch.arange(len(names)).unsqueeze(0)
    first = network.score(state, 0)[0].T
    scores = first + network.score(network.advance(state, 0 * moves, moves), 1)[0]

    model = raybeam.load_model("best")
    one, two, _ = model.beams([short[:1], short, long[0]], [tags[:1], tags, long[1]], beam_size=300)
    assert (len(one), len(two)) == (len(names), len(names) ** 2)
    assert [h.score for h in two] == sorted((h.score for h in two), reverse=True)
    for hypothesis in two:
        a, b = map(names.index, hypothesis.labels)
        assert hypothesis.score == pytest.approx(scores[a, b].item(), abs=1e-4)
    assert two[0].weight == pytest.approx(scores.flatten().softmax(0).max().item(), abs=1e-4)


def test_n_best_and_weights():
    given = written(DEV[:1], "stagged")
    row = json.loads(output("predict best --n-best 6", given))
    assert (len(row["n_best"]), row["input"]) == (6, given.strip())
    lines = output("predict best --weights -k 6", given).strip().splitlines()
    assert len(lines) == len(DEV[0].words)
    for i, (word, pos, count, *ranked) in enumerate(map(str.split, lines)):
        assert (word, pos, 2 * int(count)) == (WORDS[0][i], POSTAGS[0][i], len(ranked))
        for label, weight in zip(ranked[::2], ranked[1::2], strict=True):
            holders = [h["weight"] for h in row["n_best"] if h["labels"][i] == label]
            assert float(weight) == pytest.approx(sum(holders), rel=1e-5)


@pytest.mark.parametrize("k", [1, 4, 20])
def test_a_stream_gives_each_label_as_soon_as_the_beam_agrees(k):
    model = raybeam.load_model("best")
    stream = model.stream(beam_size=k)
    for words, postags in list(zip(WORDS, POSTAGS, strict=True))[:15]:
        ends, settled = range(1, len(words) + 1), {}
        beams = model.beams([words[:n] for n in ends], [postags[:n] for n in ends], beam_size=k)
        for word, pos, beam in zip(words, postags, beams, strict=True):
            new = stream.push(word, pos)
            assert not new.keys() & settled.keys()
            settled |= new
            choices = map(set, zip(*(hypothesis.labels for hypothesis in beam), strict=True))
            assert settled == {
                i: labels.pop() for i, labels in enumerate(choices) if len(labels) == 1
            }
        assert settled | stream.finish() == dict(enumerate(beams[-1][0].labels))


def test_predict_streams_the_batch_output_before_its_input_ends():
    given = "".join("".join(f"{w}\t{p}\n" for w, p in zip(*s[:2], strict=True)) + "\n" for s in DEV)
    assert output("predict best --stream", given) == output("predict best", given)

    spaced = "-DOCSTART-\n\nthe old\nfox\nhides\n\n"
    assert output("predict no-pos --stream", spaced) == output("predict no-pos", spaced)
    for words in 2, 50:
        assert "has others" in in_process("predict best --stream", input="a\tXX\n" * words).stderr

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*RAYBEAM, "predict", "no-pos", "--stream"], **pipes) as process:
        process.stdin.write(b"hides\n")
        assert select.select([process.stdout], [], [], 60)[0]
        assert process.stdout.readline().startswith(b"hides\t")


def test_explain_draws_the_search_and_where_gold_fell_out(tmp_path):
    beams = raybeam.load_model("best").beams(WORDS[:1], POSTAGS[:1], beam_size=3)[0]
    gold = Sentence((*WORDS[0][:-1], "<b>&\x01"), POSTAGS[0], ("VERB", *beams[0].labels[1:]))
    for suffix in "svg", "html":
        output(f"explain best - -k 3 --out {tmp_path}/a.{suffix}", written([gold], "tsv"))
    svg = ElementTree.parse(tmp_path / "a.svg").getroot()
    texts = [element.text for element in svg.iterfind(".//{*}text")]
    assert "<b>&\ufffd" in texts
    assert texts[1].startswith("The gold path fell out of the beam at step 1.")
    assert any(text and text.startswith("gold out: rank") for text in texts)

    boxes = [rect for rect in svg.findall("{*}rect") if rect.get("x")]
    assert sum("dropped" not in box.get("class") for box in boxes) == 3 * len(gold.words)
    assert sum("output" in box.get("class") for box in boxes) == len(gold.words)
    page = (tmp_path / "a.html").read_text()
    assert page.startswith("<!doctype html>")
    assert not any(outside in page for outside in ("<b>", "href", "src=", "url("))


@pytest.mark.parametrize("decoder", ["accumulated", "last_step", "log_softmax"])
def test_explain_shows_the_search_that_predict_makes(decoder, tmp_path):
    given, options = written(DEV[1:2], "tsv"), f"-k 2 --decoder {decoder}"
    output(f"explain best - {options} --out {tmp_path}/a.svg", given)
    for hypothesis in json.loads(output(f"predict best {options} --n-best 2", given))["n_best"]:
        cost = sum(map(str.__ne__, hypothesis["labels"], DEV[1].labels))
        assert f">{hypothesis['score']:.1f} · cost {cost}<" in (tmp_path / "a.svg").read_text()


def replace_in(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", Path.unlink, "is missing"),
        ("model.safetensors", lambda path: os.truncate(path, 9000), "is damaged"),
        ("model.safetensors", replace_in(b"\x00\x00\x80\x3f", bytes(4)), "is damaged"),
        ("vocabulary.json", replace_in(b"fox", b"box"), "is damaged"),
        ("config.json", Path.unlink, "is missing"),
        ("config.json", lambda path: os.truncate(path, 99), "is damaged"),
        ("config.json", lambda path: path.write_text("[]"), "is damaged"),
        ("config.json", replace_in(b'"hidden_dim": 16', b'"hidden_dim": 17'), "does not fit"),
        ("config.json", replace_in(b'"format": 1', b'"format": 2'), "is in format 2"),
    ],
)
def test_a_damaged_model_is_named(name, damage, message, tmp_path):
    damage(shutil.copytree("best", tmp_path / "model") / name)
    result = in_process(f"evaluate {tmp_path}/model corpus")
    assert (result.exit_code, f"model/{name} {message}" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict nowhere", "neither a model's folder nor a results folder"),
        ("predict best/config.json", "neither a model's folder"),
        ("predict results --sweep trian", "Did you mean train?"),
        ("predict best nowhere.txt", "nowhere.txt: No such file"),
        ("predict best -k 2 --n-best 3", "cannot hold the 3 best"),
        ("predict best --stream --weights", "only one of"),
        ("evaluate best corpus --split tset", "Did you mean test?"),
        ("explain best corpus --sentence 151", "only 150 sentences"),
        ("explain best corpus --out a.png", ".html or .svg"),
    ],
)
def test_a_wrong_call_exits_with_2(arguments, message):
    result = in_process(arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_span_f1_agrees_with_seqeval():
    rng = random.Random(0)
    labels = ["O", "O", "B-a", "I-a", "B-b-c", "I-b-c", "E-a", "S-a"]
    for size in [6] * 50 + [8] * 50:  # BIO, and then BIOES
        lengths = [rng.randint(1, 9) for _ in range(6)]
        gold, found = ([rng.choices(labels[:size], k=n) for n in lengths] for _ in range(2))
        assert span_f1(spans_of(gold), spans_of(found)) == pytest.approx(f1_score(gold, found))
    assert (mark_spans(labels), mark_spans(["O"]), mark_spans(["B-a", "NP"])) == (
        True,
        False,
        False,
    )


def test_a_bio_corpus_without_pos_tags_from_its_file_to_its_f1(tmp_path):
    def bio(label):
        pos, _, role = label.partition("/")
        return f"{'B' if pos == 'DET' else 'I'}-{role}" if role else "O"

    sentences = [[f"{bio(c)} x {w}\n" for w, c in zip(s[0], s[2], strict=True)] for s in DEV * 2]
    sentences[-1][0] = "B-unseen x the\n"
    corpus, out = tmp_path / "bio", tmp_path / "out"
    corpus.mkdir()
    (corpus / "train.txt").write_text("\n".join(map("".join, sentences)))
    (tmp_path / "held").write_text("\n".join(map("".join, sentences[3::4])))
    reading = f"--data {corpus} --columns word=3,label=1 --hold-out 0.25"
    output(f"train {QUICK} epochs=12 {reading} --out {out}".replace("epochs=3 ", ""))

    tagged = output(f"predict {out} {tmp_path}/held").strip().split("\n\n")
    gold, found = ([[row.split()[i] for row in s.splitlines()] for s in tagged] for i in (0, 3))
    recorded = pd.read_parquet(out / "runs").dev_f1.item()
    assert 0 < recorded < 1
    assert recorded == pytest.approx(f1_score(gold, found))
    assert json.loads(output(f"evaluate {out} {corpus} --json"))["f1"] == recorded
    assert len(output(f"predict {out}", "the fox").split()) == 4
    assert "Only model=simplified" in in_process(f"predict {out} --stream").stderr

    output(f"train {QUICK} epochs=1 --data corpus --out {out}".replace("epochs=3 ", ""))
    assert "Choose a sweep" in in_process(f"predict {out}").stderr
