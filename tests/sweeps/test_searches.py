"""Distributions, the `search:` block, and drawing and pruning samples. No Ray is started."""

import json
import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest
from launches import assert_same_results, in_process, stamps
from searches import CORPUS, DATASET, LR, TINY, drive, search_plan, table

from raybeam.errors import InputError
from raybeam.spaces.distributions import Distribution
from raybeam.spaces.syntax import load_space, parse_assignments, space_of
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.pruning import Pruner
from raybeam.sweeps.sampling import Series

SEARCH = "\nsearch: {samples: 2}"
SAMPLED = "lr: {uniform: [0.1, 1]}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"seed: 1\n{SAMPLED}", ":2: lr is sampled, so add `search:"),
        (f"lr: [0.1, 1]{SEARCH}", ":2: A search needs a distribution"),
        (f"lr: {{log_uniform: [1, 2]}}{SEARCH}", ":1: Unknown distribution .* mean loguniform"),
        (f"lr: {{uniform: 1}}{SEARCH}", ":1: Expected a value or a list, or a distribution"),
        (f"lr: {{uniform: [1, 2, 3]}}{SEARCH}", ":1: uniform takes two numbers"),
        (f"lr: {{uniform: [2, 1]}}{SEARCH}", ":1: uniform takes two finite bounds"),
        (f"lr: {{uniform: [1, inf]}}{SEARCH}", ":1: uniform takes two finite bounds"),
        (f"lr: {{uniform: [0, 1]}}{SEARCH}", ":1: lr should be greater than 0"),
        (f"warmup: {{uniform: [0, 1]}}{SEARCH}", ":1: warmup should be less than 1"),
        (f"warmup: {{loguniform: [0, 0.5]}}{SEARCH}", ":1: loguniform needs a lower bound above"),
        (f"epochs: {{uniform: [1, 9]}}{SEARCH}", ":1: epochs cannot be drawn .* Use randint"),
        (f"epochs: {{randint: [1, 2.5]}}{SEARCH}", ":1: randint takes two whole numbers"),
        (f"accumulate_scores: {{randint: [0, 2]}}{SEARCH}", ":1: .* Use choice"),
        (f"loss:\n  choice:\n  - log_beam\n  - log_bean{SEARCH}", ":4: Unknown loss"),
        (f"loss: {{choice: []}}{SEARCH}", ":1: loss has no values"),
        (f"{SAMPLED}search: 24", ":2: Expected settings"),
        (f"{SAMPLED}search: {{scheduler: asha}}", ":2: Say how many samples"),
        (f"{SAMPLED}search:\n  samples: 0", ":3: samples should be greater than or equal to 1"),
        (f"{SAMPLED}search:\n  num_samples: 2", ":3: search has no .* Did you mean samples"),
        (f"{SAMPLED}search:\n  samples: 2\n  scheduler: pbt", ":4: scheduler should be 'none' or"),
        (f"{SAMPLED}search:\n  samples: 2\n  samples: 3", ":4: samples is given twice"),
        ("union:\n- search: {samples: 2}", ":2: A member of a union cannot have a search"),
        (f"exclude: {{lr: {{uniform: [1, 2]}}}}{SEARCH}", ":1: Expected a value or a list of"),
    ],
)
def test_a_bad_search_is_named(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml{message}"):
        load_space(str(tmp_path / "mine.yaml"))


def test_an_option_is_checked_once_its_component_is_known(tmp_path):
    with pytest.raises(InputError, match="layers should be a valid integer"):
        search_plan(tmp_path, {"model": "transformer", "model.layers": {"uniform": [1, 4]}})


def test_a_dictionary_with_tunes_own_objects_is_the_same_space(tmp_path):
    from ray import tune

    (tmp_path / "mine.yaml").write_text(
        "lr: {loguniform: [1e-3, 0.1]}\nwarmup: {uniform: [0, 0.5]}\nepochs: {randint: [1, 9]}\n"
        f"loss: {{choice: [log_beam, margin_last]}}\nseed: [0, 1]{SEARCH}"
    )
    mapping = {
        "lr": tune.loguniform(1e-3, 0.1),
        "warmup": tune.uniform(0, 0.5),
        "epochs": tune.randint(1, 9),
        "loss": tune.choice(["log_beam", "margin_last"]),
        "seed": tune.grid_search([0, 1]),
        "search": {"samples": 2},
    }
    assert space_of(mapping, "mine") == load_space(str(tmp_path / "mine.yaml"))
    with pytest.raises(InputError, match=r"^Of Tune's distributions"):
        space_of({"lr": tune.quniform(0.1, 1, 0.1)}, "mine")


def test_draws_follow_their_distributions_and_can_be_typed(tmp_path):
    keys = LR | {"adam_beta2": {"uniform": [0.999, 0.9999]}, "word_dim": {"randint": [2, 5]}}
    configs = [run.config for run in search_plan(tmp_path, keys, samples=100).runs]
    rates = sorted(config.lr for config in configs)
    assert 0.001 <= rates[0] < rates[50] < 0.05 < rates[-1] <= 0.3
    assert all(float(f"{lr:.3g}") == lr for lr in rates)
    assert len({config.adam_beta2 for config in configs}) > 80
    assert {config.word_dim for config in configs} == {2, 3, 4}


def test_lists_seeds_and_corpora_get_the_same_samples(tmp_path):
    other = replace(CORPUS, name="other", splits={k: v[:5] for k, v in CORPUS.splits.items()})
    keys = LR | {"beam_size": [1, 2], "seed": [0, 1]}
    runs = search_plan(tmp_path, keys, [DATASET, other], samples=3).runs
    assert len({run.id for run in runs}) == 24
    assert len(rates := {run.config.lr for run in runs}) == 3
    assert runs[-1].label == f"mine-other,beam_size=2,lr={runs[-1].config.lr},seed=1"
    assert not rates & {run.config.lr for run in search_plan(tmp_path, seed=1).runs}


def test_no_sample_is_repeated_excluded_or_invalid(tmp_path):
    keys = {"model": "transformer", "model.heads": 2, "hidden_dim": {"randint": [4, 11]}}
    plan = search_plan(tmp_path, keys | {"exclude": {"hidden_dim": 8}}, samples=50)
    assert sorted(run.config.hidden_dim for run in plan.runs) == [4, 6, 10]
    assert not plan.undrawn()


def test_a_key_on_the_command_line_replaces_its_distribution():
    space = space_of(LR | {"warmup": {"uniform": [0, 0.5]}, "search": {"samples": 9}}, "mine")
    assert space.override(parse_assignments(["lr=0.1"])).search
    grid = space.override(parse_assignments(["lr=0.1,0.2", "warmup=0"]))
    assert (grid.search, len(grid.points())) == (None, 2)


def test_stored_samples_stay_and_more_are_added_to_the_same_search(tmp_path, monkeypatch):
    (first := search_plan(tmp_path)).record()
    monkeypatch.setattr(Distribution, "draw", lambda _, rng: round(0.2 + rng.random() / 10, 4))
    (second := search_plan(tmp_path, samples=6)).record()
    assert second.runs[:4] == first.runs
    rows = table(tmp_path, "sweeps")
    assert (rows.run_id.tolist(), rows.sweep_id.nunique()) == ([r.id for r in second.runs], 1)
    (search,) = map(json.loads, set(rows.search))
    assert (search["samples"], search["distributions"]) == (6, LR)
    assert search_plan(tmp_path, LR | {"seed": [0, 1]}).runs[::2] == first.runs


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    drive(search_plan(folder, scheduler="asha"))
    assert set(table(folder, "runs").status) == {"finished", "pruned"}
    return folder


@pytest.fixture
def folder(searched, tmp_path):
    return shutil.copytree(searched, tmp_path / "results")


def counts(folder):
    """Return the counts that `raybeam status` shows for each sweep, and its last line."""
    header, _, *lines = in_process(f"status {folder}").stdout.splitlines()
    rows = [
        dict(zip(header.split(), line.split(), strict=True)) for line in lines[: lines.index("")]
    ]
    return [{k: int(n) for k, n in list(row.items())[4:] if n != "0"} for row in rows], lines[-1]


def test_a_pruned_run_has_its_epochs_and_a_checkpoint_but_no_score_or_model(folder):
    runs = table(folder, "runs").set_index("run_id")
    pruned = runs[runs.status == "pruned"]
    assert pruned[["dev_accuracy", "test_accuracy", "best_epoch"]].isna().all(axis=None)
    assert table(folder, "epochs").run_id.value_counts().to_dict() == runs.last_epoch.to_dict()
    assert sorted(p.parent.name for p in folder.glob("checkpoints/*/*")) == sorted(pruned.index)
    assert {path.name for path in folder.glob("models/*")} == {*runs.index} - {*pruned.index}
    assert counts(folder) == ([dict(runs.status.value_counts())], "Nothing is left to train.")

    before = stamps(folder)
    (plan := search_plan(folder, scheduler="asha")).record()
    assert (plan.missing(), stamps(folder)) == ([], before)
    (folder / f"epochs/{pruned.index[0]}.parquet").unlink()
    assert [run.id for run in plan.missing()] == [pruned.index[0]]


def test_a_killed_search_ends_as_an_unbroken_one(searched, tmp_path):
    trained = 0
    while (plan := search_plan(tmp_path, scheduler="asha")).missing():
        trained += drive(plan, kill_after=2)
    assert trained == len(table(searched, "epochs"))
    assert_same_results(tmp_path, searched)


def test_a_run_that_was_killed_after_its_last_epoch_still_counts_in_the_rungs(tmp_path):
    drive(search_plan(tmp_path, scheduler="asha"), kill_after=TINY["epochs"])
    with patch.object(Pruner, "should_stop", return_value=False) as told:
        drive(plan := search_plan(tmp_path, scheduler="asha"), kill_after=1)
    assert told.call_args_list[0].args[0] == plan.runs[0].id


def test_a_grid_trains_pruned_runs_on_as_if_they_had_never_stopped(folder, searched, tmp_path):
    runs = table(folder, "runs")
    space = space_of(TINY | {"lr": runs.lr}, "grid")
    (grid := Plan.of(space, [DATASET], str(folder), "raybeam sweep grid.yaml")).record()
    (search, again), last_line = counts(folder)
    assert again["missing"] == search["pruned"]
    assert last_line.startswith("To resume: raybeam sweep grid.yaml")

    assert drive(grid) == (runs.epochs - runs.last_epoch).sum()
    drive(Plan.of(space, [DATASET], str(tmp_path / "unbroken")))
    assert_same_results(folder, tmp_path / "unbroken")
    assert not [*folder.glob("checkpoints/*"), *folder.glob("set-aside")]
    names = {path.name for path in folder.glob("tensorboard/*")}
    assert names == {f"mine-lr={run.lr}-{run.run_id[:8]}" for run in runs.itertuples()}

    for flag in "", "--no-models":  # a finished run wins over a pruned one
        merged = shutil.copytree(searched, tmp_path / f"merged{flag}")
        in_process(f"merge {folder} --out {merged} {flag}")
        assert_same_results(merged, folder)
        assert not list(merged.glob("checkpoints/*"))


@pytest.mark.parametrize("flag", ["", "--no-models"])
def test_a_merged_search_keeps_its_pruned_runs_and_gains_samples(flag, folder, searched, tmp_path):
    out = tmp_path / "merged"
    in_process(f"merge {folder} --out {out} {flag}")
    assert_same_results(out, searched)
    assert bool(list(out.glob("checkpoints/*/*"))) == (not flag)
    assert not search_plan(out, scheduler="asha").missing()

    search_plan(folder, scheduler="asha", samples=5).record()
    in_process(f"merge {folder} --out {out} {flag}")
    assert len(table(out, "sweeps")) == 5
    search_plan(out, scheduler="asha", samples=6).record()
    assert len(table(out, "sweeps")) == 6
    assert "Problems" not in in_process(f"status {out}").stdout


@pytest.mark.integration
def test_optuna_is_told_the_results_of_earlier_launches(tmp_path, monkeypatch):
    told, ask = [], Series._ask_optuna
    monkeypatch.setattr(Series, "_ask_optuna", lambda s, *a: told.append(a[0]) or ask(s, *a))
    keys = LR | {"epochs": 2, "warmup": {"choice": [0, 0.1]}, "word_dim": {"randint": [4, 9]}}
    search = {"samples": 12, "algorithm": "optuna", "scheduler": "asha"}
    killed, unbroken = tmp_path / "killed", tmp_path / "unbroken"

    drive(search_plan(killed, keys, **search), kill_after=3)
    (shown,), last_line = counts(killed)
    assert (sum(shown.values()), last_line[:9]) == (12, "To resume")
    drive(search_plan(killed, keys, **search | {"samples": 11}))
    drive(search_plan(killed, keys, **search))
    assert [len(scores) for scores in told] == list(range(12))
    best = table(killed, "epochs").groupby("run_id").dev_accuracy.max()
    assert told[-1].items() < best.to_dict().items()

    drive(search_plan(unbroken, keys, **search))
    assert_same_results(killed, unbroken)
