"""Keys, presets, recipes and run ids."""

import pytest

from raybeam import config
from raybeam.config import RECIPES, Config, Run


def run_of(dataset="data", fingerprint="f", **keys):
    return Run(Config.resolve(keys), dataset, fingerprint)


@pytest.mark.parametrize(
    "row",
    [
        "log_likelihood oracle log_neighbors 1",
        "dagger continue log_neighbors 1",
        "early_update stop perceptron_first 4",
        "laso_perceptron reset perceptron_first 4",
        "laso_margin reset margin_last 4",
        "bso reset cost_sensitive_margin_last 4",
        "globally_normalized stop log_beam 4",
        "beam_dagger continue log_neighbors 4",
    ],
)
def test_presets(row):
    c = Config.resolve({"preset": row.split()[0]})
    assert f"{c.preset} {c.strategy} {c.loss} {c.beam_size}" == row
    assert c.update_rule == "always"


def test_a_given_key_wins():
    c = Config.resolve({"beam_size": "8", "lr": "1e-2", "preset": "bso", "recipe": "paper"})
    assert (c.beam_size, c.strategy, c.lr, c.optimizer) == (8, "reset", 0.01, "sgd")


def test_run_ids_never_change():
    assert run_of(recipe="paper").id == "6e19d9a46a4ce9bc"
    assert run_of(model="simplified", seed=2).id == "509f2d3322111b7b"
    assert run_of(model="transformer", strategy="mixed").id == "9c9466c968fbadd4"


def test_an_id_ignores_how_a_run_was_asked_for():
    assert run_of(preset="dagger").id == run_of(beam_size=1, epochs="16", dataset="moved").id
    assert run_of().id == run_of(recipe="paper", **RECIPES["fast"]).id


def test_an_id_follows_all_that_decides_the_result(monkeypatch):
    changes = {"seed": 1, "lr": 0.1, "hidden_dim": 8, "precision": "float32", "fingerprint": "g"}
    ids = [run_of().id, *(run_of(**{key: value}).id for key, value in changes.items())]
    monkeypatch.setattr(config, "ALGORITHM_VERSION", config.ALGORITHM_VERSION + 1)
    assert len({*ids, run_of().id}) == 7


def test_a_later_key_leaves_ids_as_they_are():
    class Later(Config):
        dropout: float = 0.0

    assert Run(Later.resolve({}), "data", "f").id == run_of().id


def test_a_name_shows_what_is_unusual():
    name = run_of(preset="bso", recipe="paper", accumulate_scores="no", seed=3).name
    assert (
        name
        == "main-reset-cost_sensitive_margin_last-k4-accumulate_scores=false-recipe=paper-seed3"
    )
