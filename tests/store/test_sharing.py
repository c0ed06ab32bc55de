"""What is published or reported names no machine and no directory, and holds no escape code."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from launches import in_process
from studies import plausible, report, simulate

from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import TABLES
from raybeam.store.sharing import shareable

HASH = "@0123456789abcdef"
SECRETS = "/home", "alice", "gpu-box", "10.1.2.3", "\x1b"
PRIVATE = {
    "host": "gpu-box",
    "dataset": "red\x1b[31m",
    "encoder": f"/home/alice/bert{HASH}",
    "own_keys": json.dumps({"loss.table": "/home/alice/costs.txt"}),
    "traceback": 'File "/home/alice/loss.py"',
    "command": "raybeam sweep /home/alice/a.yaml --address 10.1.2.3:6379 --data=/home/alice/ud",
}
ERROR = "\x1b[36mgpu-box (10.1.2.3) cannot read /home/alice/x.txt or '/home/alice/my data/y'"


@pytest.mark.parametrize(
    ("column", "stored", "shared"),
    [
        ("encoder", f"/home/alice/bert{HASH}", f"bert{HASH}"),
        ("encoder", f"C:\\Users\\alice\\bert{HASH}", f"bert{HASH}"),
        ("encoder", f"FacebookAI/roberta-base{HASH}", f"FacebookAI/roberta-base{HASH}"),
        ("own_keys", '{"loss.label": "S/NP", "loss.n": 2}', '{"loss.label": "S/NP", "loss.n": 2}'),
        ("sample", f'{{"encoder": "/a/bert{HASH}"}}', f'{{"encoder": "bert{HASH}"}}'),
        ("error", "KeyError: '(S\\NP)/NP'", "KeyError: '(S\\NP)/NP'"),
        ("error", "cannot write s3://bucket/alice/runs: denied", "cannot write runs: denied"),
        (
            "command",
            "raybeam train loss=~/a/f.py:f,b/g.py:g --data '../my data/ud/' --out=s3://b --plain",
            "raybeam train loss=f.py:f,g.py:g --data ud --plain",
        ),
        (
            "command",
            "raybeam sweep a/b.yaml --address ray://head:10001 --columns label=a/b --seeds 2",
            "raybeam sweep b.yaml --columns label=a/b --seeds 2",
        ),
        (
            "command",
            "raybeam.sweep({'encoder': ['/a/b']}, address='head:1', data='/a/ud', out='/a/o')",
            "raybeam.sweep({'encoder': ['b']}, data='ud', out='results')",
        ),
    ],
)
def test_what_a_value_becomes(column, stored, shared):
    rows = shareable(pa.table({column: [stored, None]}))
    assert rows[column].to_pylist() == [shared, None]
    assert shareable(rows) is rows


def test_options_that_differ_only_in_their_directory_stay_apart():
    paths = [json.dumps({"loss.table": f"/home/{user}/costs.txt"}) for user in ("al", "bo")]
    assert len(shareable(pa.table({"own_keys": paths}))["own_keys"].unique()) == 2


@pytest.fixture
def private(tmp_path, monkeypatch):
    def percent(config, k):
        return "failed" if config.seed == 2 else plausible(config, k)

    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text("beam_size: [2, 4]\nseed: [0, 2]\nepochs: 1")
    folder = ResultsFolder.open(simulate("alice/results", "mine.yaml", percent=percent))
    for name, owner in ("runs", "run_id"), ("sweeps", "sweep_id"):
        columns = {key: text for key, text in PRIVATE.items() if key in TABLES[name].names}
        rows = folder.table(name).read().to_pylist()
        for file in Path("alice/results", name).glob("after-*"):
            file.unlink()
        for key in {row[owner] for row in rows}:
            own = [row | columns for row in rows if row[owner] == key]
            folder.table(name).write(
                key, [r | {"error": ERROR} if r.get("error") else r for r in own]
            )
    return Path("alice/results")


def secrets_in(text):
    return [secret for secret in SECRETS if secret in text]


@pytest.mark.parametrize("out", ["published", "alice/results"])
def test_a_packed_folder(out, private):
    before = pd.read_parquet(private / "runs").query("status == 'finished'")
    assert in_process(f"merge {private} --out {out} --no-models").exit_code == 0
    assert not secrets_in("".join(pd.read_parquet(f"{out}/{table}").to_csv() for table in TABLES))
    after = pd.read_parquet(f"{out}/runs").query("status == 'finished'")
    assert set(after.run_id) == set(before.run_id)
    assert set(after.encoder) == {f"bert{HASH}"}


def test_a_report(private, monkeypatch):
    monkeypatch.setattr(ResultsFolder, "has_whole_model", lambda *_: True)
    assert report(private, charts=False).exit_code == 0
    texts = [f.read_text() for f in private.glob("report/*") if f.suffix not in (".png", ".pdf")]
    assert not secrets_in(text := "".join(texts))
    assert "raybeam predict results/models/" in text
    assert "HOST (HOST) cannot read x.txt" in text


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("study", ["ewt", "ewt-small"])
def test_the_shipped_studies(study, table):
    rows = ResultsFolder.open(str(Path(__file__).parents[2] / "analysis" / study)).table(table)
    assert shareable(stored := rows.read()) is stored
