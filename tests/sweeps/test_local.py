"""Runs that train without Ray, called from Python or killed for real."""

import signal

import pytest
from corpora import write_toy
from launches import assert_same_results, assert_tidy, epochs_seen, in_process, launch, plan_of

from raybeam.runtime.options import ComputeOptions
from raybeam.training.local import train_locally
from raybeam.training.progress import Progress


def test_the_quickstart_gains_from_the_beam_and_prints_nothing_from_python(tmp_path, capfd):
    plan = plan_of("quickstart strategy=continue beam_size=1,4 seed=0", tmp_path)
    greedy, beam = train_locally(plan, ComputeOptions(), progress := Progress())
    assert beam["dev_accuracy"] > greedy["dev_accuracy"] + 0.2
    assert (progress.done, progress.total, capfd.readouterr()) == (2, 2, ("", ""))


@pytest.mark.integration
def test_a_run_resumes_after_kill_9_with_the_same_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "corpus", sentences=12)
    train = "train model=simplified hidden_dim=8 beam_size=2 batch_size=4 epochs=20 --data corpus"
    results = tmp_path / "results"

    with launch(train, tmp_path) as process:
        next(line for line in process.stdout if line.startswith("epoch  2/20"))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    seen = epochs_seen(results)
    assert list(results.glob(".claims/*")), "the process should have died holding its lease"

    assert "Resuming from the checkpoint" in in_process(train).stdout
    assert seen < epochs_seen(results)
    in_process(f"{train} --out undisturbed")
    assert_same_results(results, tmp_path / "undisturbed")
    assert_tidy(results)
