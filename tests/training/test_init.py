"""`init=MODEL`: starting a run from a stored model."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from corpora import write_toy
from launches import assert_same_results, in_process, plan_of, raiser, train_undisturbed
from launches import raybeam as command

import raybeam
from examples.window_scorer import Window
from raybeam.assets import registry
from raybeam.data.corpus import Sentence
from raybeam.data.reading import Reading
from raybeam.errors import InputError
from raybeam.inference.loaded_model import LoadedModel
from raybeam.inference.predictor import Predictor
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.references import read_value
from raybeam.spaces.syntax import one_run
from raybeam.stacking.shapes import stack_key
from raybeam.stacking.stack import stack_backend
from raybeam.stacking.training import HandedBack, train_stacks
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray.connection import connect
from raybeam.sweeps.status import Status
from raybeam.training import launch
from raybeam.training.local import request_run
from raybeam.training.timing import Probe

ROOT = Path(__file__).parents[2]
FORMAT1 = ROOT / "tests/fixtures/format1"
TINY = {"hidden_dim": 8, "word_dim": 8, "label_dim": 4, "epochs": 2, "precision": "float32"}
STILL = {"lr": 1e-12, "epochs": 1, "precision": "float32"}  # leaves the first weights as they are


def corpus_of(*texts, trees=False):
    """A word's label is its first letter, and its POS tag its last. A tree is a chain."""

    def sentence(words):
        heads = tuple(range(len(words))) if trees else ()
        return Sentence(words, [word[-1] for word in words], [word[0] for word in words], heads)

    rows = [text.split() for text in texts]
    return {"train": 2 * list(map(sentence, rows)), "dev": [sentence(rows[0][:-1])]}


OLD, MORE = ("ax by cx ay", "by ax cy", "cx cy"), ("dz ax ew by", "éz by ax")


def train(data=None, out="results", **keys):
    return raybeam.train(data=data or corpus_of(*OLD), out=out, progress=False, **keys)


def assert_predict_alike(new, old, words, tags=None):
    ours, theirs = (
        model.beams([words], tags and [tags], beam_size=1)[0][0] for model in (new, old)
    )
    assert (ours.labels, ours.heads) == (theirs.labels, theirs.heads)
    return ours.score - theirs.score


@pytest.fixture(autouse=True)
def in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("pretrained"), **TINY, recipe="fast", pos_dim=2)


@pytest.mark.parametrize(
    ("keys", "trees"),
    [
        ({"spelling": False, "pos_dim": 2, "char_dim": 3}, False),
        ({"model": "simplified", "lookahead": 1}, False),
        ({"model": "transformer", "model.layers": 1}, False),
        ({"pos_dim": 2}, True),
    ],
)
def test_an_extended_model_begins_with_the_old_ones_scores(keys, trees):
    old = train(corpus_of(*OLD, trees=trees), **TINY, **keys)
    new = train(corpus_of(*MORE, trees=trees), init=old, **STILL)
    before, after = (Predictor.load(run.model.location).pipeline.vocabulary for run in (old, new))
    assert after.labels == [*before.labels, "d", "e", "é"]
    assert after.words == [*before.words, "dz", "ew", "éz"]
    for words in OLD[0].split(), MORE[0].split():
        gap = assert_predict_alike(new.model, old.model, words, [word[-1] for word in words])
        assert gap == pytest.approx(0, abs=1e-5)


def test_new_labels_are_learned_and_the_new_model_stands_alone(tagger):
    shutil.copytree(tagger, "first")
    new = train(corpus_of(*MORE), init="first", epochs=40, lr=0.05, preset="beam_dagger")
    assert new.compute_path == "core"
    shutil.move(new.model.location, "second")
    for folder in "first", "results":
        shutil.rmtree(folder)
    registry._registered.clear()
    assert raybeam.load_model("second").tag(MORE[0].split(), list("zxwy")) == list("daeb")


def test_the_end_move_stays_the_last():
    def pairs(*sources):
        listed = [{"source": source, "target": source.upper()} for source in sources]
        return raybeam.load_corpus({"train": 2 * listed[1:], "dev": listed[:1]}, units="characters")

    old = train(pairs("ba", "ab", "abb", "b"), **TINY, **{"model.normalize": False})
    new = train(pairs("ca", "ac", "abc", "c"), init=old, **STILL)
    before, after = (Predictor.load(run.model.location).pipeline.model for run in (old, new))
    assert (after.sizes.moves, after.normalize) == (4, False)
    for name, weights in before.state_dict().items():
        if name.startswith(("label.", "output.")):
            assert after.state_dict()[name][[0, 1, 3]].allclose(weights), name


def test_the_id_follows_the_weights_and_not_the_path(tagger):
    run = train(init=tagger, epochs=1)
    results = Path(tagger).parents[1]
    for same in tagger.model, results, shutil.copytree(tagger, "moved"), run.init:
        assert train(init=same, epochs=1).ended_at == run.ended_at
    other = train(out="other", **TINY, recipe="fast", pos_dim=2, seed=1)
    assert train(init=other, epochs=1).run_id != run.run_id
    assert (run.hidden_dim, run.spelling, run.lr) == (8, False, 0.0033)

    registry._registered.clear()
    name = f"main-reset-log_neighbors-k1-init={tagger.run_id}-epochs=1-batch_size=8-seed0"
    assert any(name in one.name for one, _ in Status.of(run._folder).runs("finished"))
    assert train(init=run.init, epochs=1).run_id == run.run_id  # from the folder's copy


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hidden_dim": 16}, "hidden_dim=8, so it cannot take hidden_dim=16"),
        ({"model": "simplified"}, "model=main, so it cannot take model=simplified"),
        ({"spelling": True}, "spelling=false"),
        ({"data": corpus_of(*OLD, trees=True), "task": "parsing"}, "task=tagging"),
        ({"data": corpus_of("px qy", "qx py")}, "has mostly others, such as 'p'"),
        ({"data": corpus_of("ax" + 10 * " px")}, "has mostly others, such as 'p'"),
        ({"data": corpus_of("aq br", "bq ar")}, "lacks the POS tags"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(tagger, keys, message):
    with pytest.raises(InputError, match=f"init=.*{tagger.run_id}.*{message}"):
        train(init=tagger, **keys)
    assert not Path("results").exists()


def test_spans_of_another_scheme_are_refused():
    def marked(*labels):
        return {"train": 2 * [(["a", "b", "c"], labels)], "dev": [(["b", "a", "c"], labels)]}

    old = train(marked("B-X", "E-X", "S-X"), **TINY)
    with pytest.raises(InputError, match="do not mark them in the same way"):
        train(marked("B-X", "I-X", "O"), init=old)


def test_the_folder_of_the_results_is_refused(tagger):
    results = Path(tagger).parents[1]
    result = in_process(f"train init={results} --out {results}")
    assert result.exit_code == 2
    assert f"init={tagger.model.location}" in result.output


def test_a_parser_of_format_1_brings_its_task_and_its_reading():
    new = train(FORMAT1 / "corpus", init=FORMAT1 / "model", **STILL)
    old = raybeam.load_model(FORMAT1 / "model")
    words, tags, *_ = raybeam.load_corpus(FORMAT1 / "corpus").splits["dev"][0]
    assert assert_predict_alike(new.model, old, words, tags) == pytest.approx(0, abs=1e-5)
    with pytest.raises(InputError, match="but no model"):
        train(init=FORMAT1.with_name("format2"))


def test_a_corpus_is_read_as_the_models_was():
    old = train(FORMAT1 / "corpus", **TINY, label="upos")
    new = train(FORMAT1 / "corpus", init=old, epochs=1)
    assert new.data_fingerprint == old.data_fingerprint


def test_vectors_come_from_the_model():
    Path("vectors.txt").write_text("ax 1 2\nby -1 3\ndz 2 0\n")
    old = train(**TINY, vectors="vectors.txt")
    Path("vectors.txt").unlink()
    registry._registered.clear()
    new = train(corpus_of(*MORE), init=old, **STILL)
    assert assert_predict_alike(new.model, old.model, ["dz", "ax"]) == pytest.approx(0, abs=1e-5)


def test_a_plugin_model_is_given_again_and_keeps_its_vocabulary():
    old = train(model=Window, **TINY)
    registry._registered.clear()
    with pytest.raises(InputError, match="never run unasked"):
        train(init=old)
    with pytest.raises(InputError, match="cannot be given new labels, such as 'd'"):
        train(corpus_of(*MORE), init=old, model=Window)
    new = train(corpus_of("aax by bbx", "by ax"), init=old, model=Window, **STILL)
    gap = assert_predict_alike(new.model, old.model, ["aax", "by"], ["x", "y"])
    assert gap == pytest.approx(0, abs=1e-5)


@pytest.mark.integration
@pytest.mark.parametrize("frozen", [False, True])
def test_an_encoder_keeps_its_weights_and_its_scales(frozen, monkeypatch):
    from encoders import save_encoder

    monkeypatch.setenv("RAYBEAM_CACHE", "cache")
    old = train(out="first", **TINY, encoder=save_encoder(Path("bert")), freeze_encoder=frozen)
    shutil.rmtree("bert")
    registry._registered.clear()
    new = train(corpus_of(*MORE), init=old, **STILL, encoder_lr=1e-12)
    assert assert_predict_alike(new.model, old.model, ["ax", "by"]) == pytest.approx(0, abs=1e-4)
    shutil.rmtree("first")
    registry._registered.clear()
    assert raybeam.load_model("results").tag(["ax"])


def test_a_resumed_run_ends_as_an_undisturbed_one(tagger, before_epoch):
    train(corpus_of(*MORE), "undisturbed", init=tagger, epochs=3)
    before_epoch[2] = raiser(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train(corpus_of(*MORE), init=tagger, epochs=3)
    train(corpus_of(*MORE), init=tagger, epochs=3)
    assert_same_results("results", "undisturbed")


def test_a_stack_on_a_worker_starts_from_the_folders_copy():
    write_toy(Path("corpus"), sentences=6)
    train("corpus", "spaces/first", **TINY, recipe="fast")
    Path("spaces/on.yaml").write_text("init: [first, none]\nlr: [0.01, 0.02]\nepochs: 1")
    sweep = "spaces/on.yaml hidden_dim=8 word_dim=8 label_dim=4 recipe=fast precision=float32"
    plan, alone = plan_of(sweep, "stacked", "corpus"), plan_of(sweep, "alone", "corpus")
    keys = [stack_key(run.config) for run in plan.runs]
    assert None not in keys
    assert keys[0] == keys[1] != keys[2]
    for run in alone.runs[:2]:
        train("corpus", "alone", **run.config.model_dump(exclude={"own_keys"}))

    plan.folder.create()
    launch.keep_pretrained(plan)
    shutil.rmtree("spaces")
    registry._registered.clear()
    backend = stack_backend(plan.runs[0].config, on_gpu=False)
    events = list(train_stacks([plan.runs[:2]], plan.datasets, plan.folder, backend, ""))
    assert not [event for event in events if isinstance(event, HandedBack)]
    ours, theirs = (pd.read_parquet(f"{name}/epochs") for name in ("stacked", "alone"))
    assert list(ours.train_loss) == pytest.approx(list(theirs.train_loss), rel=1e-4)


@pytest.mark.integration
def test_a_sweep_on_ray_trains_what_one_process_does():
    train("toy", "first", **TINY, recipe="fast")
    Path("on.yaml").write_text("init: first\npreset: [bso, beam_dagger]\nepochs: 1")
    result = command("sweep on.yaml --max-concurrent 1", Path.cwd())
    assert result.returncode == 0, result.stderr
    assert_same_results("results", train_undisturbed("on.yaml", "undisturbed"))


@pytest.mark.integration
def test_a_tuners_trials_take_the_trainables_init_or_their_own(tagger):
    other = train(out="other", **TINY)
    with connect(Placement()):
        from ray import tune

        trainable = raybeam.trainable(data=corpus_of(*MORE), init=other, epochs=1)
        shutil.rmtree("other")
        space = tune.grid_search([{}, {"init": tagger.model.location}])
        searcher = tune.search.BasicVariantGenerator(max_concurrent=1)
        tune.Tuner(
            trainable,
            param_space={"union": space},
            tune_config=tune.TuneConfig(search_alg=searcher, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(Path.cwd() / "tune"), verbose=0),
        ).fit()
    runs = pd.read_parquet("results/runs").query("status == 'finished'")
    assert set(map(registry.short_name, runs.init)) == {other.run_id, tagger.run_id}


def test_the_experiment_on_pretraining_gives_every_way_as_many_updates(monkeypatch, capsys):
    write_toy(Path("corpus"), sentences=6)
    line = "results --tagging corpus --seeds 1 --epochs 2 1 --keys hidden_dim=8 --beam preset=bso"
    monkeypatch.setattr(sys, "argv", ["pretraining.py", *line.split()])
    runpy.run_path(str(ROOT / "analysis/pretraining.py"), run_name="__main__")
    assert "`preset=bso`" in capsys.readouterr().out.splitlines()[-1]
    runs = pd.read_parquet("results/runs")
    assert runs.batch_size.nunique() == 1
    assert sorted(runs.epochs + 2 * runs.init.notna()) == [2, 3, 3, 3]


def write_numbered(folder, **splits):
    """Sentence n is made of two words that no other has."""
    Path(folder).mkdir()
    for split, numbers in splits.items():
        Path(f"{folder}/{split}.txt").write_text("".join(f"a{n} A\nb{n} B\n\n" for n in numbers))
    return folder


def trained_on(run, numbers):
    """The sentences of a run's own training split or of its ancestors', going by their words."""
    words = Predictor.load(run.model.location).pipeline.vocabulary.words
    return {n for n in numbers if f"a{n}" in words}


@pytest.mark.parametrize("more", [range(45), range(21, 200), range(3, 38)])
def test_a_dev_split_is_not_held_out_from_what_the_model_was_trained_on(more):
    first = train(write_numbered("old", train=range(40)), out="first", **TINY)
    second = train(write_numbered("new", train=more), init=first, **STILL)
    dev = LoadedModel.of("results", None, (), None, None, Reading()).labelled("new", "dev")
    held = {int(sentence.words[0][1:]) for sentence in dev}
    assert held == {*more} - trained_on(second, more)
    assert held & {*range(40)} == {9, 19, 29, 39} & {*more}
    assert len(held) == pytest.approx(len(more) / 10, abs=1.1)
    assert len(pd.read_parquet("results/evals").tokens[0]) == len(held)

    assert "not at hand" not in in_process("report results --data new").stderr
    third = train("new", "third", init=second, **STILL)
    assert third.data_fingerprint == second.data_fingerprint


def test_a_corpus_without_the_models_sentences_is_divided_as_usual():
    first = train(write_numbered("old", train=range(20)), "first", hold_out=0.2, **TINY)
    assert train("old", init=first, **STILL).data_fingerprint == first.data_fingerprint
    usual = raybeam.load_corpus(write_numbered("new", train=range(20, 47)), hold_out=0.2)
    assert train("new", init=first, **STILL).data_fingerprint == usual.fingerprint()


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"train": range(9)}, "100% of the dev split"),
        ({"train": [*range(9), *range(10, 19), *range(70, 79), *range(80, 89), 60]}, "dev split"),
        ({"train": range(50, 60), "dev": [0, 61]}, "50% of the dev split"),
        ({"train": range(50, 60), "dev": [61], "test": [0, 1]}, "100% of the test split"),
    ],
)
def test_a_split_that_an_ancestor_was_trained_on_is_refused(splits, message):
    first = train(write_numbered("old", train=range(20)), out="first", **TINY)
    second = train(write_numbered("other", train=range(70, 90)), "second", init=first, **STILL)
    with pytest.raises(InputError, match=message):
        train(write_numbered("new", **splits), init=second)


def test_a_small_leak_into_a_given_split_is_stated(capsys):
    first = train(write_numbered("old", train=range(20)), out="first", **TINY)
    new = write_numbered("new", train=range(50, 60), dev=[0, *range(100, 119)])
    raybeam.train(data=new, init=first, **STILL)
    assert "It was trained on 5% of the dev split." in " ".join(capsys.readouterr().out.split())


def test_two_models_are_compared_on_what_neither_has_an_advantage_in():
    first = train(write_numbered("old", train=range(20), dev=[20]), out="first", **TINY)
    train(write_numbered("new", train=range(30, 60), test=[61]), init=first, **STILL)
    assert " of 6 words" in in_process("evaluate first new").stdout
    assert in_process("evaluate first new --split test").exit_code == 0
    assert "trained on 100% of this text" in in_process("evaluate first old/train.txt").stderr

    held_out, whole = (
        in_process(f"compare results first --data new{x}") for x in ("", "/train.txt")
    )
    assert held_out.stdout == whole.stdout != ""
    assert "Leaving out 27 sentences that only one model was trained on." in whole.stderr
    write_numbered("known", train=[30, 31], dev=[61])
    with pytest.raises(InputError, match="trained on each sentence"):
        raybeam.compare("results", "first", data="known/train.txt")
    alone = in_process("compare results first --data known --json").stdout
    assert alone.endswith('"low": null, "high": null}\n')


def test_a_model_has_no_advantage_over_one_that_does_not_record_its_sentences():
    first = train(write_numbered("old", train=range(20), dev=[20]), out="first", **TINY)
    second = train(write_numbered("new", train=range(30, 60), dev=[60]), **TINY)
    card = json.loads(Path(first, "config.json").read_text())
    del card["sha256"]["seen.safetensors"]
    Path(first, "config.json").write_text(json.dumps(card))
    with pytest.raises(InputError, match="trained on each sentence"):
        raybeam.compare(second, first, data="new/train.txt")


def test_a_model_of_another_corpus_is_not_trained_on_the_toy_one(tagger):
    assert "name a corpus with --data" in in_process(f"train init={tagger.model.location}").output


def test_nothing_is_held_out_for_a_model_that_does_not_record_its_sentences():
    Path("corpus").mkdir()
    shutil.copy(next((FORMAT1 / "corpus").glob("*train*")), "corpus")
    with pytest.raises(InputError, match="does not record which sentences"):
        train("corpus", init=FORMAT1 / "model")


def test_a_merge_keeps_the_first_model(tagger):
    run = train(init=tagger, **STILL)
    assert in_process("merge results --out merged").exit_code == 0
    registry._registered.clear()
    assert train(out="merged", init=run.init, **STILL, seed=1).status == "finished"


def test_the_models_columns_are_read_again():
    Path("four").mkdir()
    for split, word in ("train", "Ada"), ("dev", "Bo"):
        Path(f"four/{split}.txt").write_text(2 * f"{word} NNP B-NP B-PER\nran VBD O O\n\n")
    first = train("four", out="first", columns="word=1,label=3", **TINY)
    second = train("four", init=first, **STILL)
    assert second.data_fingerprint == first.data_fingerprint
    assert train("four", init=first, columns="word=1,label=4", **STILL).run_id != second.run_id


def test_a_moved_model_is_named_without_the_folders_above_it(tagger):
    shutil.copytree(tagger.model.location, "alice/models/mine")
    assert train(init="alice/models/mine", **STILL).init.startswith("mine@")


def test_a_process_that_lacks_the_model_can_time_its_run(tagger, monkeypatch):
    request = request_run(
        one_run({"init": [read_value("init", tagger.model.location)]}),
        raybeam.load_corpus(corpus_of(*OLD)),
        "results",
        "",
    )
    probe = Probe.of(request, [request.runs], ComputeOptions(), "cpu", on_gpu=False)
    monkeypatch.setattr(registry, "_registered", {})
    assert isinstance(probe(), float)


def test_a_beam_after_init_is_trained_by_continue(tagger):
    runs = (train(init=tagger, **STILL | keys) for keys in ({}, {"beam_size": 3}))
    assert [(run.strategy, run.beam_size) for run in runs] == [("reset", 1), ("continue", 3)]
