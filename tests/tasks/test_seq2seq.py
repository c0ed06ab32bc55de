"""`task=seq2seq`, from a folder of pairs to every command."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from launches import in_process

import raybeam
from raybeam.config.keys import Config
from raybeam.data.corpus import Corpus
from raybeam.data.pairs import pair_of
from raybeam.data.reading import Reading, Units
from raybeam.models.encoder_decoder import EncoderDecoder
from raybeam.tasks import seq2seq
from raybeam.tasks.base import Output
from raybeam.tasks.seq2seq import Seq2Seq, edit_distance

SOUNDS = {"a": "aː", "b": "b", "x": "k s", "h": "", "é": "e"}
KEYS = "task=seq2seq hidden_dim=32 word_dim=8 label_dim=8 model.layers=1 dropout=0 lr=0.03"


def spoken(word):
    return " ".join(SOUNDS[letter] for letter in word).split()


def distance(a, b):
    if not (a and b):
        return len(a) + len(b)
    return min(
        distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0])
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Generated words, in which `x` is two sounds and `h` none. Dev also has what cannot be got."""
    folder, rng = tmp_path_factory.mktemp("seq2seq"), random.Random(0)
    (folder / "c").mkdir()
    for split, size, more in ("train", 320, ""), ("dev", 30, "bz\tb z\naaaa\t" + "b " * 40):
        words = ["".join(rng.choices(list(SOUNDS), k=rng.randint(1, 3))) for _ in range(size)]
        text = "".join(f"{word}\t{' '.join(spoken(word))}\n" for word in words)
        (folder / f"c/{split}.tsv").write_text(text + more)
    result = in_process(f"train {KEYS} epochs=7 batch_size=16 --data {folder}/c --out {folder}/r")
    assert result.exit_code == 0, result.output
    return folder


@pytest.fixture(autouse=True)
def in_folder(trained, monkeypatch):
    monkeypatch.chdir(trained)


def test_the_stored_measures_are_those_of_the_predictions():
    rows = [line.split("\t") for line in in_process("predict r c/dev.tsv").stdout.splitlines()]
    pairs = [(target.split(), output.split()) for _, target, output in rows]
    right = [int(target == output) for target, output in pairs]
    edits = sum(distance(*pair) for pair in pairs[:-1]) + 40 - pairs[-1][1].count("b")
    run, evals = pd.read_parquet("r/runs").iloc[0], pd.read_parquet("r/evals")
    assert 0.8 < run.dev_accuracy == np.mean(right)
    assert run.dev_edit_rate == edits / sum(len(target) for target, _ in pairs)
    best = evals[evals.checkpoint == "best"].iloc[0]
    assert (list(best.correct), list(best.tokens)) == (right, [1] * 32)

    figures = json.loads(in_process("evaluate r c --json").stdout)
    assert (figures["accuracy"], figures["edit_rate"]) == (run.dev_accuracy, run.dev_edit_rate)
    assert any("z" in confusion["gold"] for confusion in figures["confusions"])
    shown = in_process("evaluate r c/dev.tsv")
    assert re.search(r"Exact match: .* of 32 sources.*\nEdit rate: ", shown.stdout)
    assert "Training saw 'z' seldom or never" in shown.stderr


def test_an_empty_output_a_longer_one_and_an_unseen_character():
    result = in_process("predict r", input="h\nxé\n\nb☃\n")
    assert result.stdout.splitlines()[:3] == ["h\t", "xé\tk s e", ""]
    assert "Training saw '☃' seldom or never, so in 'b☃'" in result.stderr


def test_the_n_best_are_distinct_and_scored_by_their_probabilities():
    (row,) = map(json.loads, in_process("predict r --n-best 5", input="xa\n").stdout.splitlines())
    outputs, scores = zip(*((tuple(x["labels"]), x["score"]) for x in row["n_best"]), strict=True)
    assert outputs[0] == ("k", "s", "aː")
    assert len(set(outputs)) == 5
    assert list(scores) == sorted(scores, reverse=True)
    assert 0.5 < np.exp(scores).sum() <= 1


def test_the_python_model_takes_strings_in_any_normal_form():
    model = raybeam.load_model("r")
    assert model.tag("bé") == model.tag("be\u0301") == model.tag(["b", "é"]) == ["b", "e"]
    assert [beam[0].labels for beam in model.beams(["x", ""], beam_size=2)] == [["k", "s"], []]
    with pytest.raises(raybeam.InputError, match="Give sources alone"):
        model.beams("bé")


def test_a_model_that_never_ends_is_cut_at_the_limit_with_a_warning(monkeypatch):
    score = EncoderDecoder.score

    def never_end(self, state, step):
        outputs = score(self, state, step)
        return outputs.index_fill(2, torch.tensor(outputs.shape[2] - 1), -1e9)

    monkeypatch.setattr(EncoderDecoder, "score", never_end)
    limit = json.loads(next(Path("r/models").glob("*/vocabulary.json")).read_text())["limit"]
    most = 2 * limit["per_symbol"] + limit["extra"]
    result = in_process("predict r -k 3", input="ab\nabxab\n")
    assert len(result.stdout.splitlines()[0].split("\t")[1].split()) == most
    assert f"The output for 'ab' never ended, and is cut at {most} symbols" in result.stderr
    assert "never ended" in in_process("evaluate r c").stderr
    with pytest.warns(UserWarning, match="never ended"):
        raybeam.load_model("r").tag("ab")


def test_the_picture_has_the_pair_and_the_end():
    Path("one.tsv").write_text("xé\tk s e\n")
    assert in_process("explain r one.tsv -k 3 --out a.svg").exit_code == 0
    picture = Path("a.svg").read_text()
    assert ": xé<" in picture
    assert re.findall(r'gold-label" y="113">(.+?)<', picture) == ["k", "s", "e", "&lt;end&gt;"]
    assert "The gold path stayed in the beam. The output costs 0." in picture


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict r --stream", "can stream, not model=main with task=seq2seq"),
        ("predict r --weights", "For whole outputs, use --n-best"),
        ("predict r --format conllu", "This model reads pairs"),
        ("evaluate r toy", "toy has a label for each word"),
        ("train task=tagging --data c", "Use task=seq2seq"),
        ("train task=seq2seq model=simplified --data c", "cannot take task=seq2seq"),
    ],
)
def test_what_does_not_apply_is_refused(command, message):
    result = in_process(command, input="ab\n")
    assert result.exit_code == 2
    assert message in result.stderr


def test_data_shows_how_pairs_are_split():
    assert "split into characters and targets into tokens" in in_process("data c").stdout
    shown = in_process("data c --units tokens,characters").stdout
    assert "split into tokens and targets into characters" in shown


def test_a_preset_a_recipe_and_a_key_win_over_the_defaults_of_the_task():
    usual = Config.resolve({"task": "seq2seq"})
    given = Config.resolve({"task": "seq2seq", "preset": "bso", "recipe": "paper", "epochs": 3})
    assert (given.strategy, given.beam_size, given.lr, given.epochs) == ("reset", 4, 0.1, 3)
    assert given.dropout == usual.dropout > 0


def test_edit_distance_against_its_definition():
    rng = np.random.default_rng(0)
    for _ in range(100):
        a, b = (rng.integers(3, size=rng.integers(6)) for _ in range(2))
        assert edit_distance(a, b) == distance(list(a), list(b))


def test_its_one_file_works_as_a_plugin_and_may_bring_a_new_metric():
    """Only the traits on its line of the registry have to move into the file."""
    traits = "from raybeam.config.components import *\n"
    traits += "Seq2Seq.traits = built_in('task')['seq2seq'].traits\n"
    source = Path(seq2seq.__file__).read_text() + traits
    Path("mine.py").write_text(source)
    Path("new.py").write_text(source.replace('"edit_rate"', '"slips"'))

    def facts(task, metric):
        out = task.partition(".")[0] + "-results"
        keys = f"{KEYS.replace('seq2seq', task)} epochs=1 batch_size=32 --data c --out {out}"
        for seed in range(2):
            assert (
                in_process(f"train {keys} lr=0.00001 seed={seed}".replace("lr=0.03", "")).exit_code
                == 0
            )
        runs = pd.read_parquet(f"{out}/runs").set_index("run_id")
        epochs = pd.read_parquet(f"{out}/epochs").join(runs.seed, on="run_id").sort_values("seed")
        best = re.search(r"Best on c: (\w+)", in_process(f"status {out}").stdout)[1]
        assert runs.dev_accuracy.nunique() == 1, "so the edit rate decides"
        assert best == runs[f"dev_{metric}"].idxmin()
        return epochs.train_loss.tolist(), runs.sort_values("seed")[f"dev_{metric}"].tolist()

    built_in = facts("seq2seq", "edit_rate")
    assert facts("mine.py:Seq2Seq", "edit_rate") == facts("new.py:Seq2Seq", "slips") == built_in


def pairs_of(*texts):
    return [pair_of(*text.split(":"), Units("characters", "characters")) for text in texts]


def test_any_listed_target_counts_and_a_source_counts_once():
    gold = pairs_of("a:xy", "b:zz", "a:xyz", "b:zyz", "c:x", "c:x")
    outputs = [Output(list(text)) for text in ("xyz", "yyz", "xyz", "yyz", "x", "x")]
    measures = Seq2Seq.measure(gold, outputs, None)
    assert measures.counts["tokens"].tolist() == [1, 1, 0, 0, 1, 1]
    assert measures.metrics == {"accuracy": 3 / 4, "edit_rate": 1 / 8}
    assert list(Seq2Seq.confusions(gold, outputs)) == [("z", "y")]


def test_one_very_long_target_lengthens_no_other_search():
    usual = pairs_of("abcd:abcd", "ab:abc") * 20
    assert Seq2Seq.learn([*usual, *pairs_of("a:" + "b" * 1000)]) == Seq2Seq.learn(usual)
    limit = Seq2Seq.learn([*usual, *pairs_of("a:" + "b" * 30)])["limit"]
    assert limit["per_symbol"] + limit["extra"] > 30


def test_only_corpora_whose_results_follow_these_two_rules_have_other_fingerprints():
    def has_changed(train, dev):
        splits = {"train": pairs_of(*train) * 20 + pairs_of("a:b"), "dev": pairs_of(*dev)}
        splits["train"][-1:] = pairs_of(train[-1] + "b" * 1000 * ("long" in train[0]))
        as_pairs = Corpus("c", splits, Reading(units="characters"))
        return as_pairs.fingerprint() != Corpus("c", splits).fingerprint()

    assert not has_changed(["a:x", "a:y"], ["b:x", "b:x", "c:" + "x" * 1000])
    assert has_changed(["a:x"], ["b:x", "b:y"])
    assert has_changed(["long:x"], ["b:x"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"limit": {', '{"words": 7, "limit": {', "A task cannot note words"),
        ('"edit_rate"', '"epoch"', "A task cannot measure epoch"),
    ],
)
def test_names_that_are_taken_are_refused(old, new, message):
    traits = "from raybeam.config.components import Traits\nSeq2Seq.traits = Traits('sequences')"
    Path("taken.py").write_text(Path(seq2seq.__file__).read_text().replace(old, new) + traits)
    result = in_process("train task=taken.py:Seq2Seq hidden_dim=4 epochs=1 --data c --out taken")
    assert (result.exit_code > 0, message in " ".join(result.output.split())) == (True, True)
