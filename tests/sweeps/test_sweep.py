"""Sweeps on a private Ray, each in a process of its own, as a user would start them."""

import random
import signal
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from corpora import write_toy
from launches import (
    alive,
    assert_same_results,
    assert_tidy,
    epochs_seen,
    family,
    finish,
    in_process,
    kill,
    launch,
    named,
    raybeam,
    stamps,
    train_undisturbed,
    wait_for,
)

TRIAL = "ray::ImplicitFunc"
AGENTS = ("ray::DashboardAgent", "ray::RuntimeEnvAgent")  # may idle for a minute once Ray is dead


@pytest.mark.integration
def test_a_sweep_trains_what_the_folder_lacks_and_a_failing_run_stops_no_other(tmp_path):
    results, keys = tmp_path / "results", "recipe=fast model=simplified epochs=2 beam_size=4"
    write_toy(tmp_path / "corpus", sentences=12)
    data = f"--data {tmp_path / 'corpus'}"
    in_process(f"train {keys} hidden_dim=64 {data} --out {results}")
    before = stamps(results)

    sweep = f"sweep quickstart strategy=continue {keys}"
    (tmp_path / "own.py").write_text("def raises(n):\n    raise RuntimeError('no loss')\n")
    result = raybeam(f"{sweep} loss=log_neighbors,own.py:raises seed=0,1 {data}", tmp_path)
    assert (result.returncode, result.stderr) == (1, "")
    assert "4 runs, 1 already done, 3 to train" in result.stdout
    assert len(result.stdout.splitlines()) < 20, "Ray's own output should not show"
    assert "lost" not in result.stdout, "a run that raised would raise again"
    assert before.items() <= stamps(results).items()

    runs = pd.read_parquet(results / "runs").sort_values("loss")
    assert runs.status.tolist() == ["finished", "finished", "failed", "failed"]
    assert runs.error.iloc[-1] == "own.py:2: RuntimeError: no loss"
    cell = 100 * runs.dev_accuracy
    assert f"{cell.mean():.2f} ± {cell.std(ddof=0):.2f}" in result.stdout
    assert "(2 failed)" in result.stdout
    assert set(pd.read_parquet(results / "sweeps").run_id) == set(runs.run_id)

    again = f"{sweep} hidden_dim=64 seed=0,1 {data} --out {results}"
    assert in_process(again).exit_code == 0
    before = stamps(results)
    assert "0 to train" in in_process(again).stdout
    assert stamps(results) == before


@pytest.mark.integration
def test_a_sweep_stays_on_loopback_outlives_a_trial_and_ends_whole_when_interrupted(tmp_path):
    sweep = "sweep quickstart strategy=continue beam_size=2 epochs=1000 hidden_dim=8 seed=0,1"
    results = tmp_path / "results"

    with launch(f"{sweep} --max-concurrent 1", tmp_path) as driver:
        wait_for(lambda: epochs_seen(results), every=0.5)  # each read takes CPU time from Ray
        processes = family(driver)
        sockets = [socket for process in processes for socket in process.net_connections()]
        hosts = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
        assert "127.0.0.1" in {host.removeprefix("::ffff:") for host in hosts}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert not any("dashboard.py" in " ".join(p.cmdline()) for p in processes)

        [trial] = named(TRIAL, processes)
        trial.kill()
        wait_for(lambda: not alive([trial]))
        seen = epochs_seen(results)
        wait_for(lambda: epochs_seen(results) > seen, every=0.5)

        processes = family(driver)
        driver.send_signal(signal.SIGTERM)
        result = finish(driver, seconds=30)
        assert result.returncode == 130
        assert result.stderr.startswith("Interrupted. Run the same command again")
        assert "will resume from its checkpoint" in result.stdout
        wait_for(lambda: not alive(processes), seconds=10)
    assert pd.read_parquet(results / "epochs").run_id.nunique() == 1, "the lost run is next in line"


@pytest.mark.slow
def test_a_sweep_goes_on_after_an_interrupt_and_a_kill(tmp_path):
    arguments = "quickstart strategy=continue beam_size=2 epochs=5 hidden_dim=8 seed=0,1"
    sweep, results = f"sweep {arguments} --max-concurrent 1", tmp_path / "results"

    with launch(sweep, tmp_path) as driver:
        seen = wait_for(lambda: epochs_seen(results))
        driver.send_signal(signal.SIGTERM)
        assert finish(driver, seconds=30).returncode == 130

    seen |= epochs_seen(results)
    with launch(sweep, tmp_path) as driver:
        seen = wait_for(lambda: (now := epochs_seen(results)) > seen and now)
        processes = set(family(driver)) - set(named(AGENTS, family(driver)))
        driver.kill()
        wait_for(lambda: not alive(processes), seconds=30)

    seen |= epochs_seen(results)
    assert "Nothing is training" in in_process(f"status {results}").stdout
    assert raybeam(sweep, tmp_path).returncode == 0
    assert seen < epochs_seen(results)
    assert_same_results(results, train_undisturbed(arguments, tmp_path / "undisturbed"))
    assert_tidy(results)


@pytest.mark.gpu
def test_a_sweep_on_the_gpus(tmp_path):
    """Two trials share each GPU, and one of them is killed."""
    results = tmp_path / "results"
    with launch("sweep quickstart --gpus-per-trial 0.5", tmp_path, gpus=True) as driver:
        wait_for(lambda: epochs_seen(results))
        kill(named(TRIAL, family(driver))[:1])
        result = finish(driver, seconds=900)
    assert result.returncode == 0, result.stdout + result.stderr
    runs = pd.read_parquet(results / "runs")
    assert set(runs.device) == {"cuda"}
    accuracy = runs.groupby("beam_size").dev_accuracy.mean()
    assert accuracy[4] > accuracy[1] + 0.2


@pytest.mark.slow
@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
@pytest.mark.parametrize("starting", ["gcs_server", "agent.py"])
def test_an_interrupt_while_ray_starts_leaves_no_process(interrupt, starting, tmp_path):
    def has_begun(process):
        with suppress(psutil.Error):
            return any(word.endswith(starting) for word in process.cmdline())

    with launch("sweep quickstart", tmp_path) as driver:
        wait_for(lambda: any(map(has_begun, family(driver))))
        processes = family(driver)
        driver.send_signal(interrupt)
        result = finish(driver, seconds=30)
        assert result.returncode == 130, result.stderr
        assert result.stderr.startswith("Interrupted.")
        wait_for(lambda: not alive(processes), seconds=10)


@pytest.mark.slow
def test_two_sweeps_started_together(tmp_path):
    arguments = "quickstart hidden_dim=8"
    with launch(f"sweep {arguments}", tmp_path) as a, launch(f"sweep {arguments}", tmp_path) as b:
        done, refused = sorted(map(finish, (a, b)), key=lambda result: result.returncode)
    assert (done.returncode, refused.returncode) == (0, 2)
    assert "Another process" in refused.stderr
    assert_same_results(tmp_path / "results", train_undisturbed(arguments, tmp_path / "alone"))


@pytest.mark.slow
def test_a_soak_of_kills_loses_nothing(tmp_path):
    """Each launch loses a trial perhaps, and then dies: while starting, or while training."""
    rng, results, kills, seen = random.Random(0), tmp_path / "results", 0, set()
    orphans = []
    arguments = "quickstart hidden_dim=16 epochs=8 seed=0,1,2,3,4,5"  # to outlast all kills
    deaths = {
        "kill -9 of the driver": lambda driver: driver.kill(),
        "kill -9 of everything": lambda driver: kill(family(driver)),
        "Ctrl-C": lambda driver: driver.send_signal(signal.SIGINT),
        "SIGTERM": lambda driver: driver.terminate(),
    }

    def wait_for_an_epoch_and_a_moment():
        before = epochs_seen(results)
        wait_for(lambda: epochs_seen(results) > before)
        time.sleep(rng.uniform(0, 1))

    for name in rng.sample(5 * list(deaths), k=20):
        with launch(f"sweep {arguments}", tmp_path) as driver:
            if rng.random() < 0.25:
                time.sleep(rng.uniform(1, 12))
            else:
                wait_for_an_epoch_and_a_moment()
                if rng.random() < 0.5:
                    kill([rng.choice(wait_for(lambda driver=driver: named(TRIAL, family(driver))))])
                    kills += 1
                    wait_for_an_epoch_and_a_moment()
            assert driver.poll() is None
            processes = family(driver)
            deaths[name](driver)
            kills += 1
            result = finish(driver, seconds=30)
            assert result.returncode == (-9 if "-9" in name else 130), (name, result.stderr)
            if "-9" not in name:
                wait_for(lambda processes=processes: not alive(processes), seconds=10)
            orphans += processes  # one that was just starting waits a minute for Ray, and ends
        before, seen = seen, epochs_seen(results)
        assert before <= seen
        print(f"{kills} kills, the last by {name}: {len(seen)} epochs stored")

    assert raybeam(f"sweep {arguments}", tmp_path).returncode == 0
    wait_for(lambda: not alive(orphans))
    assert seen < epochs_seen(results)
    assert_same_results(results, train_undisturbed(arguments, tmp_path / "undisturbed"))
    assert_tidy(results)
