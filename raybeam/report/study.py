"""Loading a results folder for analysis, and choosing the runs that may share a table."""

from dataclasses import dataclass
from os import PathLike

import pandas as pd

from raybeam.config import spell
from raybeam.errors import InputError, suggest, warn
from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import HOW_TO_REPAIR, Inventory
from raybeam.store.schema import KEYS

METHOD = ["model", "strategy", "loss", "accumulate_scores", "update_rule", "beam_size"]
"""The keys that tell the paper's cells apart, besides Table 6's doubled epochs."""

SETTING = [
    "data_fingerprint",
    "base_epochs",
    *(key for key in KEYS if key not in (*METHOD, "epochs", "seed", "preset", "recipe")),
]
"""The columns that must be equal across all runs in the paper's tables."""


@dataclass(frozen=True)
class Study:
    """The tables of a results folder. `runs` and `sweeps` have a row for each run of each sweep,
    with its outcome. A run that has not ended, or is not whole, has the status `missing`."""

    runs: pd.DataFrame  # the runs for the paper's tables, which share one setting
    sweeps: pd.DataFrame  # the runs of the chosen sweeps, whatever their setting
    epochs: pd.DataFrame
    evals: pd.DataFrame


def load_study(folder: str | PathLike[str], sweep: str | None = None) -> Study:
    """Read a results folder. If it holds several settings, choose one by a `sweep`'s name or id.

    All runs with that setting fill the paper's tables, whichever sweep they belong to.
    """
    inventory = Inventory.of(ResultsFolder.open_existing(str(folder)).storage, brief=False)
    problems = inventory.problems()
    for text in *problems, *([HOW_TO_REPAIR] if problems else []), *inventory.foreign_files():
        warn(text)
    asked, ended, epochs, evals = (
        inventory.rows(table).to_pandas() for table in ("sweeps", "runs", "epochs", "evals")
    )
    if asked.empty:
        raise InputError(f"{folder} holds no sweep{'' if len(ended) else ' yet'}.")
    outcomes = ended.set_index("run_id").drop(columns=asked.columns, errors="ignore")
    asked = asked.join(outcomes, on="run_id").sort_values("launched_at", kind="stable")
    asked["status"] = asked.status.fillna("missing")
    asked["error"] = asked.error.mask(
        asked.status == "missing", asked.run_id.map(inventory.incomplete)
    )
    asked["base_epochs"] = asked.epochs // asked.epochs_factor
    asked["setting"] = asked.groupby(SETTING, dropna=False).ngroup()

    chosen = asked if sweep is None else _named(asked, sweep)
    runs = asked[asked.setting.isin(_only_setting(chosen, str(folder)))]
    return Study(runs, chosen, epochs, evals)


def _named(asked: pd.DataFrame, sweep: str) -> pd.DataFrame:
    chosen = asked[(asked.sweep == sweep) | (asked.sweep_id == sweep)]
    if chosen.empty:
        raise InputError(f"No sweep {sweep!r}. {suggest(sweep, list(asked.sweep.unique()))}")
    return chosen


def _only_setting(chosen: pd.DataFrame, folder: str) -> list[int]:
    """Ignore sweeps that vary the setting, and ignore `raybeam train` if there is a sweep."""
    uniform = chosen[chosen.groupby("sweep_id").setting.transform("nunique") == 1]
    swept = uniform[uniform.sweep != "train"]
    if swept.setting.nunique() > 1:
        choices = [
            f"  {sweep_id}  {runs.sweep.iloc[0]}: {describe(runs)}"
            for sweep_id, runs in swept.groupby("sweep_id", sort=False)
        ]
        problem = f"{folder} holds sweeps on different data or recipes, which cannot share a table."
        raise InputError("\n".join([f"{problem} Give --sweep a name or id:", *choices]))
    settings = (uniform if swept.empty else swept).setting.unique().tolist()
    return settings if len(settings) == 1 else []


def given_keys(runs: pd.DataFrame) -> list[str]:
    """Return the keys that the search spaces or commands set explicitly, in their order."""
    return list(runs.given_keys.explode().dropna().unique())


def describe(runs: pd.DataFrame) -> str:
    """Describe the runs for a caption: data, recipe, changes to the recipe, epochs and seeds."""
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
