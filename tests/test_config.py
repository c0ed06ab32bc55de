"""Keys, presets, recipes, run ids and search spaces."""

from typing import get_args

import pytest

from raybeam.errors import InputError
from raybeam.models.taggers import MODELS
from raybeam.results.schema import KEYS
from raybeam.search import LOSSES, STRATEGIES
from raybeam.sweep.space import load_space, parse_assignments
from raybeam.training import run
from raybeam.training.config import RECIPES, Config


def run_of(dataset="data", fingerprint="f", **keys):
    return run.Run(Config.resolve(keys), dataset, fingerprint)


def test_the_lists_of_names_agree():
    for key, registry in {"model": MODELS, "strategy": STRATEGIES, "loss": LOSSES}.items():
        assert list(get_args(Config.model_fields[key].annotation)) == list(registry)
    assert list(KEYS) == list(Config.model_fields)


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
    assert run_of(model="simplified", seed=2).id == "cd2a6d835b28f49d"


def test_an_id_ignores_how_a_run_was_asked_for():
    assert run_of(preset="dagger").id == run_of(beam_size=1, epochs="16", dataset="moved").id
    assert run_of(recipe="paper").id == run_of(**RECIPES["paper"]).id


def test_an_id_follows_all_that_decides_the_result(monkeypatch):
    changes = {"seed": 1, "lr": 0.1, "hidden_dim": 8, "precision": "float32", "fingerprint": "g"}
    ids = [run_of().id, *(run_of(**{key: value}).id for key, value in changes.items())]
    monkeypatch.setattr(run, "ALGORITHM_VERSION", run.ALGORITHM_VERSION + 1)
    assert len({*ids, run_of().id}) == 7


def test_a_later_key_leaves_ids_as_they_are():
    class Later(Config):
        dropout: float = 0.0

    assert run.Run(Later.resolve({}), "data", "f").id == run_of().id


def test_a_name_shows_what_is_unusual():
    name = run_of(preset="bso", recipe="paper", accumulate_scores="no", seed=3).name
    assert (
        name
        == "main-reset-cost_sensitive_margin_last-k4-accumulate_scores=false-recipe=paper-seed3"
    )


def test_table2_and_overrides():
    space = load_space("table2")
    assert len(set(space.configs())) == 2 * 5 * 4 * 3
    space = space.override(parse_assignments(["model=simplified", "beam_size=1,4,4", "lr=1e-3,.1"]))
    assert space.axes == ["strategy", "beam_size", "seed", "lr"]
    assert len(space.configs()) == 5 * 2 * 3 * 2


def test_a_preset_on_the_command_line_beats_the_space_but_not_its_neighbours():
    space = load_space("quickstart").override(parse_assignments(["preset=bso", "beam_size=8"]))
    assert [(c.strategy, c.beam_size) for c in space.configs()] == [("reset", 8)] * 2


def test_yaml_means_what_the_user_meant(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_bytes(
        b"\xef\xbb\xbflr: [1e-3, 0.001]\r\naccumulate_scores: no\r\nseed:\r\n- 010\r\n"
    )
    assert load_space(str(file)).grid == {"lr": [0.001], "accumulate_scores": [False], "seed": [10]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs: 2\nstratgy: stop", ":2: Unknown key 'stratgy'. Did you mean strategy?"),
        ("loss:\n- log_beam\n- log_neighbours", ":3: Unknown loss .* mean log_neighbors?"),
        ("seed: 1\nseed: 2", ":2: seed is given twice"),
        ("seed: []", ":1: seed has no values"),
        ("seed:", ":1: seed should be a valid integer"),
        ("seed: {from: 1}", ":1: Expected a value or a list"),
        ("seed: 1\n\tlr: 2", ":2: not valid YAML"),
        ("seed: 1\n\0", ":2: not valid YAML"),
        ("", ":1: expected lines such as"),
    ],
)
def test_a_bad_space_is_named(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml{message}"):
        load_space(str(tmp_path / "mine.yaml"))


def test_a_huge_grid_is_refused_unexpanded():
    huge = {key: list(range(1, 1001)) for key in ("seed", "epochs", "beam_size")}
    with pytest.raises(InputError, match="the limit is 100,000"):
        load_space("table2").override(huge).configs()
