"""Several corpora in one sweep."""

import pandas as pd
import pytest
from corpora import write_toy
from launches import in_process, plan_of

from raybeam.errors import InputError
from raybeam.runtime.host import Capacity
from raybeam.runtime.limits import check_training
from raybeam.runtime.options import ComputeOptions
from raybeam.training.local import train_locally
from raybeam.training.progress import Progress
from raybeam.training.timing import Probe

KEYS = "model=simplified hidden_dim=8 epochs=1 beam_size=1 strategy=continue seed=0"


@pytest.fixture(autouse=True)
def corpora(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, sentences in ("en/data", 8), ("de/data", 24), ("v2/de/data", 12), ("copy", 8):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        write_toy(tmp_path / path, sentences)


def plan_on(*sources):
    return plan_of(f"quickstart {KEYS}", "results", *sources)


def names(plan):
    return [dataset.name for dataset in plan.datasets.values()]


def test_different_corpora_get_different_names_and_equal_ones_count_once():
    assert names(plan_on("en/data", "toy", "copy")) == ["data", "toy"]
    assert names(plan_on("en/data", "de/data")) == ["en/data", "de/data"]
    plan = plan_on("de/data", "v2/de/data")
    assert names(plan) == [f"data-{fingerprint[:6]}" for fingerprint in plan.datasets]


def test_one_sweep_holds_them_all_and_resumes_what_each_lacks(monkeypatch):
    (alone,) = train_locally(plan_on("en/data"), ComputeOptions(), Progress())
    plan = plan_on("en/data", "de/data")
    plan.record()
    name = plan.runs[1].name
    assert f"{name} on de/data" in in_process("status results").stdout
    monkeypatch.setattr(Probe, "pace", lambda *_: 1e-6)
    dry = in_process(f"sweep quickstart {KEYS} --data en/data --data de/data --dry-run").stdout
    assert "on en/data, de/data: 2 runs, 1 already done, 1 to train" in dry

    english, german = train_locally(plan, ComputeOptions(), Progress())
    assert english["ended_at"] == alone["ended_at"]
    evals = pd.read_parquet("results/evals").query("split == 'test'").set_index("run_id")
    assert [len(evals.tokens[row["run_id"]]) for row in (english, german)] == [8, 24]
    sweeps = pd.read_parquet("results/sweeps").groupby("sweep_id").dataset.agg(list)
    assert sorted(sweeps) == [["data"], ["en/data", "de/data"]]


def test_the_larger_corpus_is_trained_first():
    assert [run.dataset for run in plan_on("en/data", "de/data").missing()] == [
        "de/data",
        "en/data",
    ]


def test_a_run_that_cannot_fit_names_its_corpus():
    plan = plan_on("en/data", "de/data")
    with pytest.raises(InputError, match=r"^On de/data, simplified-"):
        check_training(plan.runs[1:], plan.datasets, Capacity(1, "laptop"))
