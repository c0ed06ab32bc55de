"""A search on a private Ray, killed twice."""

import pytest
from corpora import write_toy
from launches import assert_same_results, epochs_seen, family, kill, launch, raybeam, wait_for
from searches import table

SPACE = """
model: simplified
hidden_dim: 8
epochs: 5
lr: {loguniform: [0.001, 0.3]}
batch_size: {choice: [4, 8]}
search: {samples: 12, algorithm: %s, scheduler: asha}
"""


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["random", "optuna"])
def test_a_search_that_is_killed_twice_ends_with_each_sample_once(algorithm, tmp_path):
    (tmp_path / "mine.yaml").write_text(SPACE % algorithm)
    write_toy(tmp_path / "corpus", sentences=40)
    sweep, results, seen = (
        "sweep mine.yaml --data corpus --max-concurrent 1",
        tmp_path / "results",
        set(),
    )
    for epochs in 3, 9:
        with launch(sweep, tmp_path) as driver:
            wait_for(lambda n=epochs: len(epochs_seen(results)) >= n, seconds=240, every=0.2)
            kill(family(driver))
        seen |= epochs_seen(results)

    result = raybeam(sweep, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    runs = table(results, "runs")
    assert sorted(runs.run_id) == sorted(table(results, "sweeps").run_id)
    assert (runs.run_id.nunique(), set(runs.status)) == (12, {"finished", "pruned"})
    assert seen < epochs_seen(results), "no epoch is trained twice"
    assert "12 already done" in raybeam(sweep, tmp_path).stdout
    assert raybeam(f"{sweep} --out unbroken", tmp_path).returncode == 0
    assert_same_results(results, tmp_path / "unbroken")
