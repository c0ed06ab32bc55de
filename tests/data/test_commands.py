"""From a corpus in an unusual layout to a model, its predictions and its scores."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from corpora import ENTITIES, rows_of
from launches import in_process

import raybeam

TRAIN = "train recipe=fast task=tagging model=simplified hidden_dim=8 epochs=1 --data c --out out"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c").mkdir()


def succeed(arguments, stdin=None):
    result = in_process(arguments, input=stdin)
    assert result.exit_code == 0, result.stderr
    return result


def save_splits(content):
    Path("c/train").write_text(content)
    Path("c/dev").write_text(content.replace("Oslo", "Rome"))


def test_a_model_remembers_the_names_of_its_columns():
    labels = [[label.replace("B-LOC", "U-LOC") for label in s.labels] for s in ENTITIES]
    table = pd.DataFrame({"w": [s.words for s in ENTITIES], "fine": labels})
    table["tags"] = [[0] * len(row) for row in labels]
    table.iloc[1:].to_parquet("c/train.parquet")
    table.to_parquet("c/dev.parquet")
    succeed(f"{TRAIN} --columns word=w,label=fine")
    recorded = pd.read_parquet("out/runs").iloc[0]
    for source in "c", "c/dev.parquet":
        figures = json.loads(succeed(f"evaluate out {source} --json").stdout)
        assert (figures["accuracy"], figures["f1"]) == (recorded.dev_accuracy, recorded.dev_f1)
    other = in_process("evaluate out c/dev.parquet --columns word=w,label=tags")
    assert (other.exit_code, "knows none of the labels" in other.stderr) == (2, True)

    expected = [raybeam.load_model("out").tag(sentence.words) for sentence in ENTITIES]
    rows = succeed("predict out c/dev.parquet").stdout.splitlines()
    assert [json.loads(row)["predicted"] for row in rows] == expected
    usual = "sentence,word\n" + rows_of('{n},"{quoted}"', after="")
    predicted = pd.read_csv(io.StringIO(succeed("predict out", usual).stdout))
    assert predicted.groupby("sentence").predicted.agg(list).tolist() == expected
    assert "leave out" in in_process("predict out --stream --columns word=w", input="").stderr


def test_a_placeholder_is_no_pos_tag():
    save_splits(rows_of("{word} -X- _ {label}"))
    succeed(TRAIN)
    assert not raybeam.load_model("out").needs_postags

    def beams(content):
        rows = succeed("predict out --n-best 2", content).stdout.splitlines()
        return [json.loads(row)["n_best"] for row in rows]

    assert beams(rows_of("{word}", between=" ", after="")) == beams(Path("c/train").read_text())
    streamed = [succeed("predict out --stream", rows_of(row)) for row in ("{word}", "{word} -X-")]
    assert streamed[0].stdout == streamed[1].stdout.replace(" -X-", "")


def test_a_misread_file_is_refused_and_given_columns_are_believed():
    save_splits(rows_of("{label}\t{word}"))
    for command in TRAIN, f"{TRAIN} --format columns":
        refused = in_process(command)
        assert (refused.exit_code, "--columns word=2,label=1" in refused.stderr) == (2, True)
    for command in f"{TRAIN} --columns word=1,label=2", "evaluate out c", "predict out c/dev":
        assert "look like" not in succeed(command).stderr


def test_a_card_with_an_earlier_releases_warning_still_opens():
    save_splits(rows_of("{word}\t{label}"))
    succeed(TRAIN)
    (path,) = Path("out/models").glob("*/config.json")
    card = json.loads(path.read_text())
    card["reading"] |= {"warning": "the words look like labels"}
    path.write_text(json.dumps(card))
    assert "look like" not in succeed("predict out", "Mira sang").stderr
    succeed(f"{TRAIN} --columns word=1,label=2")
    assert json.loads(path.read_text())["reading"]["columns"] == "word=1,label=2"
