"""`raybeam.trainable` in a Tuner of the user's own, on a Ray that stays on loopback."""

import json
import math
import re
from pathlib import Path

import pytest
from launches import assert_same_results, in_process
from searches import CORPUS, DATASET, TINY, drive, table

import raybeam
from raybeam.report import load_study
from raybeam.spaces.syntax import space_of
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.connection import connect

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def tune():
    with connect(Placement()):
        from ray import tune

        yield tune


@pytest.fixture
def fit(tune, tmp_path):
    def fit(space, callbacks=(), cpu=0.5, fail_fast=False, **settings):
        trainable = raybeam.trainable(data=CORPUS, out=tmp_path / "results", **TINY)
        return tune.Tuner(
            tune.with_resources(trainable, {"cpu": cpu}),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="dev_accuracy", mode="max", reuse_actors=True, **settings
            ),
            run_config=tune.RunConfig(
                storage_path=str(tmp_path / "tune"),
                verbose=0,
                callbacks=list(callbacks),
                failure_config=tune.FailureConfig(fail_fast=fail_fast),
            ),
        ).fit()

    return fit


def test_with_asha_optuna_and_a_callback(tune, fit, tmp_path):
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    class Recorder(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            seen.append((result["run_id"], result["training_iteration"], result["dev_accuracy"]))

    seen, out = [], tmp_path / "results"
    first = [{"lr": 0.1}, {"lr": 0.001}, {"lr": 0.1}]
    results = fit(
        {"lr": tune.loguniform(0.001, 0.3)},
        [Recorder()],
        search_alg=OptunaSearch(points_to_evaluate=first, seed=0),
        scheduler=ASHAScheduler(max_t=TINY["epochs"]),
        num_samples=4,
        max_concurrent_trials=1,
    )
    assert not results.errors
    runs, epochs = table(out, "runs").set_index("lr"), table(out, "epochs")
    assert set(seen) == set(zip(epochs.run_id, epochs.epoch, epochs.dev_accuracy, strict=True))
    assert len(seen) == len(epochs) + TINY["epochs"], "the repeated trial reports stored epochs"
    ends = runs.loc[[0.1, 0.001], ["status", "last_epoch"]].to_numpy().tolist()
    assert ends == [["finished", 3], ["pruned", 1]]

    best = results.get_best_result()
    model = raybeam.load_model(best.checkpoint.path)
    assert len(model.tag(*CORPUS.splits["dev"][0][:2])) == len(CORPUS.splits["dev"][0].words)
    sweeps = load_study(out).sweeps
    assert (len(sweeps), sweeps.sweep_id.nunique()) == (3, 1)
    assert json.loads(sweeps.search.iloc[0])["algorithm"] == "tuner"
    assert in_process(f"status {out}").stdout.endswith("Nothing is left to train.\n")
    assert in_process(f"report {out}").exit_code == 0


def test_paused_and_twin_trials_give_the_results_of_unbroken_runs(tune, fit, tmp_path):
    from ray.tune.schedulers import FIFOScheduler

    class PauseOnce(FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            return self.PAUSE if result["epoch"] == 2 else self.CONTINUE

    rates = [0.1, 0.1, 0.03]
    results = fit({"lr": tune.grid_search(rates), "epochs": 4}, scheduler=PauseOnce(), cpu=1)
    assert not results.errors
    assert [result.metrics["iterations_since_restore"] for result in results] == [2, 2, 2]
    out, space = tmp_path / "results", space_of(TINY | {"lr": rates, "epochs": 4}, "grid")
    assert set(table(out, "runs").status) == {"finished"}
    assert len(table(out, "runs")) == len(table(out, "sweeps")) == 2
    for folder in out, tmp_path / "unbroken":
        drive(Plan.of(space, [DATASET], str(folder)))
    assert_same_results(out, tmp_path / "unbroken")


def test_pbt_is_refused(tune, fit, tmp_path):
    from ray.tune.schedulers import PopulationBasedTraining

    mutations = {"lr": tune.loguniform(0.001, 0.3)}
    pbt = PopulationBasedTraining(
        "training_iteration", perturbation_interval=1, hyperparam_mutations=mutations, synch=True
    )
    (error,) = fit(
        {"lr": tune.grid_search([0.1, 0.001])}, scheduler=pbt, cpu=1, fail_fast=True
    ).errors
    assert "Population Based Training" in str(error)
    assert sorted(table(tmp_path / "results", "sweeps").lr) == [0.001, 0.1]


def test_a_plug_in_a_run_that_diverges_and_a_bad_key(tune, fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text("def huge(n):\n    return n.target.score[:, 0] * float('nan')\n")
    losses = tune.grid_search(["own.py:huge", "log_bean"])
    diverged, bad = fit({"loss": losses}, max_concurrent_trials=1)
    assert diverged.error is None
    assert math.isnan(diverged.metrics["dev_accuracy"])
    assert table("results", "runs").status.tolist() == ["diverged"]
    assert re.search(r"Unknown loss 'log_bean'. Did you mean log_beam\?", str(bad.error))
