"""Search spaces: the built-in ones, users' files, and the command line's changes to them."""

import numpy as np
import pytest

from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.spaces.distributions import Distribution
from raybeam.spaces.space import Grid
from raybeam.spaces.syntax import load_space, parse_assignments


def configs(space, keys=""):
    space = load_space(str(space)).override(parse_assignments(keys.split()))
    return [point.config for point in space.points()]


def run_ids(space, keys=""):
    return {Run(config, "data", "f").id for config in configs(space, keys)}


def test_the_paper_is_the_union_of_its_tables():
    tables = [run_ids(f"table{number}") for number in range(1, 7)]
    assert list(map(len, tables)) == [18, 120, 144, 144, 96, 120]
    assert run_ids("paper") == set.union(*tables)
    assert (len(run_ids("paper")), len(run_ids("paper", "seed=0"))) == (480, 160)


def test_table6_doubles_the_epochs_that_are_asked_for():
    assert {c.epochs for c in configs("table6")} == {32}
    assert {c.epochs for c in configs("paper", "epochs=3")} == {3, 6}
    assert len(run_ids("paper", "epochs=3")) == 480


def test_algorithms():
    asked = {(c.preset, c.update_rule, c.loss) for c in configs("algorithms")}
    assert len(asked) == 8 * 2 + 1
    assert (None, "always", "upper_bound") in asked


def test_longer_runs_count_as_more_work():
    longest, shortest = (
        extreme(configs("paper"), key=lambda c: Run(c, "", "").work) for extreme in (max, min)
    )
    assert (longest.model, longest.beam_size, longest.epochs) == ("main", 8, 32)
    assert (shortest.model, shortest.beam_size, shortest.epochs) == ("simplified", 1, 16)


def test_overrides():
    assert len(configs("table2", "model=simplified beam_size=1,4,4 lr=1e-3,.1")) == 5 * 2 * 3 * 2


def test_a_preset_on_the_command_line_beats_the_space_but_not_its_axes_or_neighbours():
    assert {c.beam_size for c in configs("table1", "preset=bso")} == {4}
    chosen = configs("quickstart", "preset=bso beam_size=8 seed=0")
    assert [(c.strategy, c.beam_size) for c in chosen] == [("continue", 8), ("reset", 8)]


def test_unions_and_exclusions(tmp_path):
    (tmp_path / "other.yaml").write_text("strategy: oracle\nepochs: 9")
    (tmp_path / "mine.yaml").write_text(
        """
        epochs: 2
        union:
          - other.yaml
          - {strategy: [stop, reset], beam_size: [1, 2, 4]}
          - {strategy: stop, beam_size: 2}
        exclude:
          - {strategy: reset, beam_size: [1, 2]}
          - {loss: log_neighbors, beam_size: 1}
        """
    )
    chosen = [(c.strategy, c.beam_size, c.epochs) for c in configs(tmp_path / "mine.yaml")]
    assert chosen == [("oracle", 4, 2), ("stop", 2, 2), ("stop", 4, 2), ("reset", 4, 2)]


def test_yaml_means_what_the_user_meant(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_bytes(
        b"\xef\xbb\xbflr: [1e-3, 0.001]\r\naccumulate_scores: no\r\nseed:\r\n- 010\r\n"
    )
    assert [(c.lr, c.accumulate_scores, c.seed) for c in configs(file)] == [(0.001, False, 10)]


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
        ("seed: 1\n\a", ":2: not valid YAML"),
        ("seed: 1\n\0", ":2: not UTF-8"),
        ('lr: "\\U99999999"', ":1: not valid YAML"),
        pytest.param("[" * 3000, ":1: not valid YAML", id="deep"),
        ("union: [table2, tabel3]", ":1: tabel3: no such file .* Did you mean table3?"),
        ("seed: 1\nunion: [mine.yaml]", ":2: This union holds itself"),
        ("&a {union: [*a]}", ":1: .* recursive"),
        ("exclude:\n- {beamsize: 1}", ":2: Unknown key 'beamsize'"),
        ("exclude: [stop]", ":1: expected lines such as"),
        ("epochs_factor: 0", ":1: epochs_factor takes one whole number"),
        pytest.param(f"epochs_factor: {'9' * 5000}", ":1: epochs_factor takes one", id="digits"),
        ("epochs_factor: 99999\nunion: [{epochs_factor: 99999}]", ":1: epochs_factor takes one"),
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
        load_space("table2").override(huge).points()


def test_a_space_with_nothing_left_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("exclude: {model: main}")
    with pytest.raises(InputError, match="every run is excluded"):
        configs(tmp_path / "mine.yaml")


@pytest.mark.parametrize("key", ["seed", "beam_size", "lr", "model.layers", "loss"])
def test_a_number_of_5000_digits_gets_a_short_message(key, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"model: transformer\n{key}: {'9' * 5000}")
    for space, keys in (tmp_path / "mine.yaml", ""), ("attention", f"{key}={'9' * 5000}"):
        with pytest.raises(InputError, match=f"{key} .*999") as error:
            configs(space, keys)
        assert len(str(error.value)) < 400


def test_exclusions_cost_one_comparison_a_run_however_many_there_are():
    comparisons = []

    class Seed(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return int(self) == other

    exclusions = tuple({"seed": [Seed(seed)], "model": ["main"]} for seed in range(0, 400, 2))
    points = Grid({"seed": list(range(400))}, exclusions).points()
    assert [point.config.seed for point in points] == list(range(1, 400, 2))
    assert 0 < len(comparisons) <= 400


def test_excluded_options_take_the_type_of_the_component_that_has_them(tmp_path):
    def kept(exclusion):
        grid = "strategy: [stop, mixed]\nstrategy.decay: [0.5, 1]"
        (tmp_path / "mine.yaml").write_text(f"{grid}\nexclude: {exclusion}")
        return [config.options.get("strategy.decay") for config in configs(tmp_path / "mine.yaml")]

    assert kept("{strategy.decay: 1.0}") == [None, 0.5]
    assert kept("{strategy.decay: x, strategy: stop}") == [None, 0.5, 1]
    with pytest.raises(InputError, match="decay should be a valid number"):
        kept("{strategy.decay: x}")


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("uniform", (-0.5, 3.0)),
        ("loguniform", (1e-5, 0.3)),
        ("randint", (-3, 9)),
        ("randint", (0, 2**62)),
        ("choice", ("a", None, 2.5)),
        ("choice", ("a",)),
    ],
)
def test_draws_are_those_of_tune_so_stored_searches_go_on(kind, arguments, monkeypatch):
    from ray.tune.search import sample

    monkeypatch.setattr(Distribution, "rounded", lambda _, value: value)
    domain = getattr(sample, kind)(*([arguments] if kind == "choice" else arguments))
    ours, tunes = np.random.default_rng(0), np.random.default_rng(0)
    drawn = [Distribution(kind, arguments).draw(ours) for _ in range(200)]
    assert repr(drawn) == repr([domain.sample(random_state=tunes) for _ in range(200)])
    assert ours.random() == tunes.random()


def test_an_error_has_one_place_in_the_file_that_holds_it(tmp_path):
    (tmp_path / "mine.yaml").write_text("union: [other.yaml]")
    (tmp_path / "other.yaml").write_text("union:\n- seed:\n  - 1\n  - x")
    with pytest.raises(InputError, match=f"^{tmp_path}/other.yaml:4: seed should be"):
        load_space(str(tmp_path / "mine.yaml"))
