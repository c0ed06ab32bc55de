"""What a command does with the keys that it is not given."""

import math
import pickle
from pathlib import Path

import pandas as pd
import pytest
from corpora import write_toy
from launches import in_process
from studies import report, simulate
from taggers import config_of

import raybeam
from raybeam.config import recipes
from raybeam.config.keys import Config
from raybeam.config.recipes import Profile
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.errors import InputError
from raybeam.report import load_study
from raybeam.report.summary import SweepSummary
from raybeam.spaces.syntax import load_space, parse_assignments, space_of
from raybeam.sweeps.plan import Plan
from raybeam.tasks.tagging import Labelling

ROOT = Path(__file__).parents[2]
TOY = Dataset.of(load_corpus("toy"))
BIO = ["Ada/B-PER King/I-PER left/O", "we/O saw/O Oslo/B-LOC"]
TINY = {"epochs": 2, "hidden_dim": 8, "word_dim": 8, "progress": False}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sentences(lines):
    rows = [list(zip(*(token.split("/") for token in line.split()), strict=True)) for line in lines]
    return [Sentence(words, ("",) * len(words), labels) for words, labels in rows]


def corpus(train, dev=("Bo/B-PER left/O",)):
    return Corpus("mine", {"train": sentences(train), "dev": sentences(dev)})


def plan(space, keys="", data=TOY):
    space = space_of(space, "mine") if isinstance(space, dict) else load_space(str(space))
    return Plan.of(
        space.override(parse_assignments(keys.split())),
        data if isinstance(data, list) else [data],
        "results",
    )


def auto(corpus=Profile(), **keys):  # noqa: B008
    return config_of(keys, corpus)


def ids(plan):
    return {run.id for run in plan.runs}


@pytest.mark.parametrize("output", ["labels", "sequences"])
def test_every_corpus_gets_enough_updates_and_a_larger_one_no_fewer(output):
    configs = {n: auto(Profile(n, output)) for n in (50, 200, 1400, 12_000, 500_000)}
    updates = [c.epochs * math.ceil(n / c.batch_size) for n, c in configs.items()]
    assert min(updates) >= 1000
    assert updates[-1] == max(updates)
    assert auto(Profile(2100, output), epochs=8).batch_size == 16
    assert configs[500_000].epochs < configs[12_000].epochs


@pytest.mark.parametrize("model", ["main", "simplified", "transformer"])
def test_a_default_model_reads_words_alone_and_given_keys_win(model):
    config = auto(model=model)
    assert (config.recipe, config.pos_dim, config.spelling) == ("auto", 0, True)
    given = {"pos_dim": 4, "lr": 0.5, "epochs": 1, "batch_size": 3, "strategy": "stop"}
    assert auto(model=model, **given).model_dump().items() >= given.items()
    assert Config.resolve(config.model_dump(exclude={"own_keys"})) == config


def test_a_plug_in_model_keeps_the_plain_inputs():
    config = auto(model=f"{ROOT}/examples/window_scorer.py:Window")
    inputs = {"spelling", "min_count", "dropout", "word_dim", "pos_dim", "hidden_dim", "beam_size"}
    assert config.model_dump(include=inputs) == Config.resolve({}).model_dump(include=inputs)


@pytest.mark.parametrize(
    ("keys", "method"),
    [
        ({}, "reset 1"),
        ({"beam_size": 4}, "reset 4"),
        ({"loss": "margin_last"}, "continue 4"),
        ({"loss": "log_beam", "task": "spans"}, "continue 4"),
        ({"task": "parsing"}, "continue 4"),
        ({"model": "simplified"}, "continue 4"),
        ({"model": "transformer", "task": "spans"}, "continue 4"),
        ({"task": "seq2seq"}, "oracle 1"),
        ({"task": "seq2seq", "beam_size": 4}, "continue 4"),
        ({"task": "seq2seq", "beam_size": 4, "recipe": "fast"}, "oracle 4"),
    ],
)
def test_the_method(keys, method):
    config = auto(**keys)
    assert f"{config.strategy} {config.beam_size}" == method


@pytest.mark.parametrize(
    ("train", "keys", "expected"),
    [
        (BIO, "", "spans f1"),
        (BIO, "task=tagging", "tagging f1"),
        (BIO, "recipe=fast task=tagging", "tagging accuracy"),
        (["Ada/B-PER King/E-PER", "Oslo/S-LOC is/O"], "", "spans f1"),
        ([*BIO, "Al/B-PER Gore/E-PER"], "task=tagging", "tagging f1"),
        (["dogs/N bark/V", "cats/N"], "", "tagging accuracy"),
    ],
)
def test_the_task_and_the_metric_follow_from_the_labels(train, keys, expected):
    (run,) = plan({}, keys, corpus(train)).runs
    assert f"{run.config.task} {run.config.select}" == expected


def test_pairs_and_trees_get_their_tasks():
    pairs = raybeam.load_corpus([(word, " ".join(word)) for word in ("cat", "dog", "cow")])
    trees = raybeam.load_corpus(ROOT / "tests/fixtures/format1/corpus", label="tree", dev=None)
    assert [plan({}, data=c).runs[0].config.task for c in (pairs, trees)] == ["seq2seq", "parsing"]


def test_a_stray_label_among_spans_is_refused_until_a_task_is_named():
    slipped = corpus([*BIO, "we/0 left/O"])
    with pytest.raises(InputError, match="mark spans, except for '0'"):
        plan({}, data=slipped)
    assert plan({}, "task=tagging", slipped).runs[0].config.select == "accuracy"


def write(path, lines):
    Path(path).parent.mkdir(exist_ok=True)
    blocks = (line.replace(" ", "\n").replace("/", "\t") for line in lines)
    Path(path).write_text("\n\n".join(blocks) + "\n")


def test_train_says_what_it_does_and_its_model_tags_plain_words():
    write(
        "mine/train.tsv",
        [f"{name}son/B-PER left/O at/O {n}/O" for n, name in enumerate("ABCDE" * 4)],
    )
    said = " ".join(in_process("train epochs=30 hidden_dim=8 --data mine").stdout.split())
    assert "mine has no dev split, so 10% of train is held out." in said
    assert (
        "task=spans predicts spans (2 labels, such as B-PER, O), from the words and their" in said
    )
    assert "recipe=auto chose model=main strategy=reset beam_size=1 batch_size=8 " in said
    assert said.endswith("Against a lookup table, F1 is 100.00% against 100.00% on dev.")
    model = raybeam.load_model("results")
    assert model.tag(["Zson", "left"]) == model.tag(["Zson", "left"], ["X", "Y"]) == ["B-PER", "O"]
    assert pickle.loads(pickle.dumps(model)).tag(["Zson", "left"]) == ["B-PER", "O"]
    assert in_process("evaluate results mine").exit_code == 0
    write("mine/train.tsv", [f"{name}son/B-PER left/O at/O {n}/O" for n, name in enumerate("ABC")])
    assert "may have been trained on" in in_process("evaluate results mine").stderr


def test_the_lookup_table():
    def scores(corpus):
        train, dev = corpus.splits.values()
        vocabulary = Dataset.of(corpus).vocabulary()
        return Labelling.measure(dev, Labelling.look_up(train, dev), vocabulary).metrics

    train = ["a/X b/Y a/X a/Y c/Z", "b/Y d/Z e/X"]
    assert scores(corpus(train, ["a/X a/Y b/Y new/Z"])) == {"accuracy": 0.75}
    spans = corpus(BIO, ["Ada/B-PER King/I-PER saw/O Rome/B-LOC"])
    assert scores(spans) == {"accuracy": 0.75, "f1": pytest.approx(2 / 3)}


def test_a_copy_of_train_is_refused_and_an_overlap_is_stated(capsys):
    with pytest.raises(InputError, match="dev split of mine is a copy of train"):
        plan({}, data=corpus(BIO, BIO[::-1]))
    raybeam.train(data=corpus(BIO, [BIO[0], "Bo/B-PER"]), **TINY | {"progress": True})
    assert "Of the dev split of mine, 75% is also in train." in capsys.readouterr().out
    report("results", charts=False)
    assert "75% of dev is also in train" in Path("results/report/index.html").read_text()


def test_a_path_means_what_it_does_in_the_shell():
    write("mine/train.tsv", BIO)
    write("mine/other.tsv", ["inside/O"])

    def read(path):
        return raybeam.load_corpus("mine", test=path).splits["test"][0].words

    assert read("other.tsv") == ("inside",)
    with pytest.raises(InputError, match=r"other\.tsv"):
        read("./other.tsv")
    write("other.tsv", ["outside/O"])
    assert (read("./other.tsv"), read("mine/other.tsv")) == (("outside",), ("inside",))
    with pytest.raises(InputError, match=r"Give \./other\.tsv or mine/other\.tsv"):
        read("other.tsv")


def test_a_model_trained_without_a_beam_gets_ordinary_beam_search():
    few = write_toy(Path("few"), sentences=12)
    for k, decoder in (1, "log_softmax"), (2, "accumulated"):
        run = raybeam.train(data=few, beam_size=k, out=f"k{k}", **TINY | {"epochs": 1})
        assert f"k=4, {decoder}" in in_process(f"evaluate k{k} few -k 4").stdout
        assert f"k={k}, accumulated" in in_process(f"evaluate k{k} few").stdout
        (beam,) = run.model.beams([["the"]], beam_size=17)
        assert (sum(math.exp(one.score) for one in beam) == pytest.approx(1)) == (k == 1)


def stored_without_naming(named, space, keys="", data=TOY):
    """Store a sweep as a release did whose defaults were the `named` keys."""
    earlier = plan(space, f"{keys} {named}", data)
    earlier.record()
    (file,) = Path("results/sweeps").glob("[0-9a-f][0-9a-f]*.parquet")
    rows = earlier.folder.table("sweeps").read().to_pylist()
    silent = [key for key in earlier.space.keys if key not in parse_assignments(named.split())]
    earlier.folder.table("sweeps").write(file.stem, [row | {"given_keys": silent} for row in rows])
    return earlier


def test_a_stored_sweep_goes_on_with_its_defaults_and_says_so():
    space, spans = {"model": ["main", "simplified"], "beam_size": [1, 2]}, corpus(BIO)
    earlier = stored_without_naming("recipe=fast task=tagging", space, data=spans)
    grown = plan(space, "seed=0,1 beam_size=1,2,4", spans)
    assert ids(grown) == ids(
        plan(space, "seed=0,1 beam_size=1,2,4 recipe=fast task=tagging", spans)
    )
    assert ids(earlier) < ids(grown)
    assert "began with: recipe=fast task=tagging." in next(grown.notices())
    for other in "recipe=auto", "beam_size=8", "epochs=3":
        anew = plan(space, other, spans)
        assert ({run.config.recipe for run in anew.runs}, [*anew.notices()]) == ({"auto"}, [])


def test_a_stored_study_keeps_its_recipe_though_the_space_names_another():
    earlier = stored_without_naming("recipe=fast task=tagging", "table1")
    assert ids(plan("table1")) == ids(earlier)
    assert {run.config.optimizer for run in plan("table1", "recipe=paper").runs} == {"sgd"}


def test_a_stored_search_keeps_its_samples():
    space = {"lr": {"loguniform": [0.001, 0.1]}, "search": {"samples": 3}}
    earlier = stored_without_naming("recipe=fast task=tagging", space)
    assert ids(earlier) < ids(plan(space | {"search": {"samples": 5}}))


def test_a_stored_sweep_of_pairs_keeps_the_tasks_own_optimizer():
    pairs = raybeam.load_corpus([(word, " ".join(word)) for word in ("cat", "dog", "cow")])
    space = {"task": "seq2seq", "beam_size": [1, 4]}
    earlier = stored_without_naming("recipe=fast lr=0.007 batch_size=64", space, data=pairs)
    assert ids(plan(space, data=pairs)) == ids(earlier)


def test_a_stored_sweep_outlives_a_change_of_auto(monkeypatch):
    space = {"model": ["main", "simplified"], "batch_size": [4, 64]}
    (earlier := plan(space)).record()
    assert not [*plan(space, "seed=0,1").notices()]
    monkeypatch.setattr(recipes, "MIN_UPDATES", 10_000)
    monkeypatch.setitem(recipes.TEACHER_FORCING, "strategy", "oracle")
    assert ids(earlier) < ids(plan(space, "seed=0,1"))
    assert not ids(earlier) & ids(plan(space, "recipe=auto"))


def test_a_corpus_that_joins_a_stored_sweep_gets_its_recipe_and_a_task_of_its_own():
    stored_without_naming("recipe=fast task=tagging", space := {"model": "main"})
    runs = plan(space, data=[TOY, corpus(BIO)]).runs
    assert [(r.config.recipe, r.config.task) for r in runs] == [
        ("fast", "tagging"),
        ("fast", "spans"),
    ]


def test_a_repeated_union_keeps_all_its_runs():
    space = {"union": [{"model": "main"}, {"model": "main", "strategy": "reset"}]}
    (first := plan(space)).record()
    assert len(ids(first)) == 2
    assert ids(plan(space)) == ids(first)


def test_status_tells_train_the_defaults_of_an_unfinished_run():
    asked = space_of({"recipe": "fast", "task": "tagging", "hidden_dim": 8}, "train")
    earlier = Plan.of(asked, [TOY], "results", "raybeam train hidden_dim=8")
    earlier.folder.create()
    (row,) = earlier.sweep_rows(16 * "a")
    earlier.folder.table("sweeps").write(16 * "a", [row | {"given_keys": ["hidden_dim"]}])
    said = in_process("status results").stdout
    assert "To resume: raybeam train recipe=fast task=tagging hidden_dim=8" in said


def test_a_caption_names_what_auto_varies_with_an_axis():
    Path("mine.yaml").write_text("model: [main, simplified]\nbeam_size: [1, 4]")
    (sweep,) = SweepSummary.split("mine", load_study(simulate("results", "mine.yaml")).sweeps)
    chose = "auto chose strategy=reset for model=main, strategy=continue for model=simplified."
    assert sweep.table().caption.endswith(f"1 seed). {chose}")


def test_the_papers_spaces_are_the_papers_study():
    for name in "paper", *(f"table{n}" for n in range(1, 7)):
        keys = {(r.config.optimizer, r.config.task) for r in plan(name, data=corpus(BIO)).runs}
        assert keys == {("sgd", "tagging")}


def test_no_recipe_or_preset_removes_an_axis():
    frame = pd.DataFrame(
        r.columns() for r in plan(ROOT / "examples/optimizer.yaml", "recipe=paper").runs
    )
    assert (len(frame), set(frame.optimizer), frame.batch_size.min()) == (24, {"sgd"}, 8)
    runs = plan({"beam_size": [2, 8], "loss": "log_beam", "lr": 0.5}, "preset=bso recipe=fast").runs
    keys = [(run.config.beam_size, run.config.loss, run.config.lr) for run in runs]
    assert keys == [(k, "cost_sensitive_margin_last", 0.5) for k in (2, 8)]


def test_a_recipe_on_the_command_line_leaves_a_search_its_distribution():
    space = {"lr": {"loguniform": [1e-4, 1e-2]}, "search": {"samples": 6}}
    assert len({run.config.lr for run in plan(space, "recipe=fast").runs}) == 6
