"""What was asked of a results folder, what came of it, and which runs belong together."""

from dataclasses import dataclass
from os import PathLike

import pandas as pd

from raybeam.errors import InputError, suggest
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import KEYS, spell

METHOD = ["model", "strategy", "loss", "accumulate_scores", "update_rule", "beam_size"]
"""The keys that tell the paper's cells apart, besides Table 6's doubled epochs."""

SETTING = [
    "data_fingerprint",
    "base_epochs",
    *(key for key in KEYS if key not in (*METHOD, "epochs", "seed", "preset", "recipe")),
]
"""What all runs of the paper's tables have in common."""


@dataclass(frozen=True)
class Study:
    """`runs` and `sweeps` have a row for each launch and run that it asked for, with the run's
    outcome. The `status` of a run that has not ended is `missing`."""

    runs: pd.DataFrame  # those that the paper's tables draw on; they share one setting
    sweeps: pd.DataFrame  # those of the chosen launches, whatever their setting
    epochs: pd.DataFrame
    evals: pd.DataFrame


def load_study(folder: str | PathLike[str], sweep: str | None = None) -> Study:
    """Read a results folder. Where it holds several settings, `sweep`, a name or id, chooses one.

    Runs of that setting fill the paper's tables, whichever launch asked for them.
    """
    results = ResultsFolder.open_existing(str(folder))
    asked, ended = results.read("sweeps"), results.read("runs")  # runs/ vouches for the rest
    if asked.empty:
        raise InputError(f"{folder} holds no sweep yet.")
    outcomes = ended.set_index("run_id").drop(columns=asked.columns, errors="ignore")
    asked = asked.join(outcomes, on="run_id").sort_values("launched_at", kind="stable")
    asked["status"] = asked.status.fillna("missing")
    asked["base_epochs"] = asked.epochs // asked.epochs_factor
    asked["setting"] = asked.groupby(SETTING, dropna=False).ngroup()

    chosen = asked if sweep is None else _named(asked, sweep)
    runs = asked[asked.setting.isin(_only_setting(chosen, str(folder)))]
    return Study(runs, chosen, results.read("epochs"), results.read("evals"))


def _named(asked: pd.DataFrame, sweep: str) -> pd.DataFrame:
    chosen = asked[(asked.sweep == sweep) | (asked.sweep_id == sweep)]
    if chosen.empty:
        raise InputError(f"No sweep {sweep!r}. {suggest(sweep, list(asked.sweep.unique()))}")
    return chosen


def _only_setting(chosen: pd.DataFrame, folder: str) -> list[int]:
    """A launch that varies the setting has no say, nor have single runs beside a sweep."""
    uniform = chosen[chosen.groupby("sweep_id").setting.transform("nunique") == 1]
    swept = uniform[uniform.sweep != "train"]
    if swept.setting.nunique() > 1:
        choices = [
            f"  {sweep_id}  {launch.sweep.iloc[0]}: {describe(launch)}"
            for sweep_id, launch in swept.groupby("sweep_id", sort=False)
        ]
        problem = f"{folder} holds sweeps on different data or recipes, which cannot share a table."
        raise InputError("\n".join([f"{problem} Give --sweep one's name or id:", *choices]))
    settings = (uniform if swept.empty else swept).setting.unique().tolist()
    return settings if len(settings) == 1 else []


def given_keys(runs: pd.DataFrame) -> list[str]:
    """The keys that the launches wrote out, in that order."""
    return list(runs.given_keys.explode().dropna().unique())


def describe(runs: pd.DataFrame) -> str:
    """The data, recipe, epochs and seeds, and the keys with which the recipe was changed."""
    if runs.empty:
        return "no runs"

    def values(column: str) -> str:
        return ", ".join(map(spell, runs[column].unique()))

    changed = [f"{key}={values(key)}" for key in given_keys(runs) if key in SETTING]
    seeds = runs.seed.nunique()
    return "; ".join(
        [
            f"data {values('dataset')}",
            " ".join([f"recipe={values('recipe')}", *changed]),
            f"{values('epochs')} epoch{'s' if runs.epochs.max() > 1 else ''}",
            f"{seeds} seed{'s' if seeds > 1 else ''}",
        ]
    )
