"""A task's own metrics and counts, in the tables, the curves, the ranking and the report."""

import html
from pathlib import Path

import pandas as pd
import pytest
from launches import in_process
from studies import report, simulate, summaries
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from raybeam.console.summary import print_summary
from raybeam.errors import InputError
from raybeam.report import load_study
from raybeam.store.curves import Curves
from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import Inventory
from raybeam.store.repair import repair
from raybeam.store.schema import TABLES, metric_label
from raybeam.store.storage import Storage
from raybeam.store.tables import table as stored
from raybeam.store.tables.scan import PACK, SCHEMA_FILE

EVAL = {"checkpoint": "best", "split": "dev", "accuracy": 1.0, "correct": [1], "tokens": [1]}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def measuring(metric, out="results", data="toy", **columns):
    """Simulate beams of 2 and 3 that tie. The metric is 0.5 for the first, and then 0.4."""
    keys = "recipe=fast epochs=1 strategy=continue beam_size=2,3 seed=0"
    folder = ResultsFolder.open(simulate(out, "quickstart", keys, lambda *_: 50, data))
    tables = {name: folder.table(name).read().to_pylist() for name in ("runs", "epochs", "evals")}
    for file in Path(out).glob("*/after-*"):
        file.unlink()
    for run in tables["runs"]:
        value, run_id = (7 - run["beam_size"]) / 10, run["run_id"]
        added = {
            "runs": {f"dev_{metric}": value, **columns},
            "epochs": {f"dev_{metric}": value},
            "evals": {metric: value, f"{metric}_hits": [1, 2]},
        }
        for name, rows in tables.items():
            own = [row | added[name] for row in rows if row["run_id"] == run_id]
            folder.table(name).write(run_id, own)
    return folder


def assert_pandas_finds(out, *metrics):
    runs, epochs, evals = (pd.read_parquet(f"{out}/{name}") for name in ("runs", "epochs", "evals"))
    assert list(runs)[: len(TABLES["runs"])] == TABLES["runs"].names
    for metric in metrics:
        for column in runs[f"dev_{metric}"], epochs[f"dev_{metric}"], evals[metric]:
            assert sorted(column.dropna()) == [0.4, 0.5]
        assert [*map(list, evals[f"{metric}_hits"].dropna())] == [[1, 2]] * 2


@pytest.mark.parametrize("metric", ["bleu", "f0.5", "stamp"])
@pytest.mark.parametrize("files_to_cache", [1, 100])
def test_pandas_and_raybeam_find_them(metric, files_to_cache, monkeypatch):
    monkeypatch.setattr(stored, "MIN_FILES_TO_CACHE", files_to_cache)
    folder = measuring(metric)
    folder.cache_tables()
    folder.table("runs").write("c" * 16, [{"run_id": "c" * 16, "test_later": 1.0}])
    assert_pandas_finds("results", metric)
    runs = folder.read("runs")
    assert (runs[f"dev_{metric}"].count(), runs.test_later.count()) == (2, 1)


def test_two_writers_that_add_columns_at_once_lose_neither(results_folder, monkeypatch):
    def write_row(name):
        results_folder.table("runs").write(name, [{"run_id": name, f"dev_{name}": 1.0}])

    def write_after_the_rival(storage, name, content):
        if name.endswith(SCHEMA_FILE) and rivals:
            write_row(rivals.pop())
        write(storage, name, content)

    write, rivals = Storage.write, ["b"]
    monkeypatch.setattr(Storage, "write", write_after_the_rival)
    write_row("a")
    assert pd.read_parquet("results/runs")[["dev_a", "dev_b"]].count().tolist() == [1, 1]


@pytest.mark.parametrize("fate", ["deleted", "emptied", "copied over"])
def test_a_repair_gives_them_back_to_pandas(fate):
    folder, plain = measuring("bleu"), ResultsFolder.open("plain")
    plain.create()
    for file in (f"{table}/{SCHEMA_FILE}" for table in ("runs", "epochs", "evals")):
        folder.storage.write(file, b"" if fate == "emptied" else plain.storage.read(file))
        if fate == "deleted":
            folder.storage.delete(file)
    assert folder.read("runs").dev_bleu.count() == 2
    assert len(Inventory.of(folder.storage).problems()) == 3
    repair(folder, print)
    assert not Inventory.of(folder.storage).problems()
    assert_pandas_finds("results", "bleu")


@pytest.mark.parametrize("first", ["", "--no-models"])
@pytest.mark.parametrize("second", ["", "--no-models"])
def test_a_merge_takes_the_union(first, second):
    measuring("bleu", "a", "one")
    measuring("chrf", "b", "other")
    for command in f"merge a --out m {first}", f"merge b --out m {second}":
        assert in_process(command).exit_code == 0
    assert_pandas_finds("m", "bleu", "chrf")
    assert [file.name for file in Path("m/runs").iterdir()] == [PACK] or not second


def test_a_name_is_not_both_a_metric_and_a_count():
    evals = measuring("bleu").table("evals")
    with pytest.raises(InputError, match="bleu_hits is a metric of one task and a count"):
        evals.write("c" * 16, [EVAL | {"run_id": "c" * 16, "bleu_hits": 0.5}])
    measuring("bleu_hits", "other", "other")
    refused = in_process("merge results other --out m")
    assert (refused.exit_code, Path("m").exists()) == (2, False)
    assert_pandas_finds("results", "bleu")


@pytest.mark.parametrize(("table", "column"), [("runs", "bleu"), ("epochs", "test_bleu")])
def test_any_other_column_is_refused(table, column, results_folder):
    with pytest.raises(ValueError, match=f"has no column {column}"):
        results_folder.table(table).write("a", [{"run_id": "a", column: 0.5}])


def test_tensorboard_shows_them(results_folder):
    curves = Curves.start("run", {"run_id": "a"})
    curves.add_epoch({"epoch": 1, "dev_accuracy": 0.5, "dev_bleu": 0.25, "dev_f1": None})
    curves.write(results_folder)
    events = EventAccumulator("results/tensorboard/run-a").Reload()
    values = {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]}
    assert values == {"accuracy/dev": 0.5, "bleu/dev": 0.25}


@pytest.mark.parametrize(("metric", "beam_size"), [("word_errors", 3), ("other", 2)])
def test_the_named_metric_breaks_ties(metric, beam_size):
    folder = measuring("word_errors", accuracy_name="solved", tie_break=metric)
    for row in folder.table("runs").read().to_pylist():
        folder.table("runs").write(row["run_id"], [row | {"dev_other": row["beam_size"]}])
    assert summaries("results")[0].finished.beam_size.iloc[0] == beam_size


@pytest.mark.parametrize("metric", ["word_errors", "loss", "seed"])
def test_the_summary_lists_them(metric, capsys):
    measuring(metric, accuracy_name="solved\x1b")
    print_summary("mine", load_study("results").sweeps.to_dict("records"))
    header = next(line for line in capsys.readouterr().out.splitlines() if "dev solved" in line[9:])
    assert header.split() == f"beam_size dev solved\\x1b dev {metric.replace('_', ' ')}".split()


def test_the_report_lists_them_beside_a_key_of_the_same_name():
    measuring("loss", accuracy_name="<b>solved")
    assert report("results", charts=False).exit_code == 0
    page = Path("results/report/index.html").read_text()
    assert "<b>solved" not in page
    assert all(f"<dt>dev {name}</dt>" in html.unescape(page) for name in ("<b>solved", "loss"))
    ranking = pd.read_csv("results/report/ranking-1-quickstart.csv")
    assert (set(ranking.loss), set(ranking.dev_loss)) == ({"log_neighbors"}, {40, 50})


def test_a_run_without_a_score_is_named_after_the_others_of_its_task():
    measuring("bleu", accuracy_name="solved")
    simulate("results", "quickstart", "recipe=fast beam_size=5 seed=0", lambda *_: "failed", "toy")
    (summary,) = summaries("results")
    assert (summary.name_of(), {*summary.runs.status}) == ("solved", {"finished", "failed"})


@pytest.mark.parametrize(
    ("metric", "names"),
    [
        ("f1", ["accuracy", None]),
        ("uas", ["LAS", None]),
        ("edit_rate", ["exact match", "edit_rate"]),
    ],
)
def test_older_rows_are_named_by_their_metrics(metric, names):
    rows = Inventory.of(measuring(metric).storage).rows("runs").to_pylist()
    assert [[row["accuracy_name"], row["tie_break"]] for row in rows] == [names] * 2


def test_labels():
    labels = [metric_label(metric, "LAS") for metric in ("accuracy", "f1", "uas", "edit_rate")]
    assert labels == ["LAS", "F1", "UAS", "edit rate"]
