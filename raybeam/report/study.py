"""Loading a results folder for analysis, and choosing the runs that may share a table."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import pandas as pd

from raybeam.config.recipes import PRESETS, Profile, departures
from raybeam.data.overlap import LARGE_OVERLAP
from raybeam.errors import InputError, printable, suggest, warn
from raybeam.report.labels import metric_name, short_labels
from raybeam.store.folder import ResultsFolder
from raybeam.store.inventory import HOW_TO_REPAIR, Inventory
from raybeam.store.schema import KEYS
from raybeam.store.sharing import shareable
from raybeam.text import count

METHOD = ["model", "strategy", "loss", "accumulate_scores", "update_rule", "beam_size"]
"""The keys that tell the paper's cells apart, besides Table 6's doubled epochs."""

SETTING = [
    "data_fingerprint",
    "base_epochs",
    *(key for key in KEYS if key not in (*METHOD, "epochs", "seed", "preset", "recipe")),
]
"""The columns that must be equal across all runs in the paper's tables."""

PAPER_SPACES = "paper", *(f"table{number}" for number in range(1, 7))


@dataclass(frozen=True)
class Study:
    """The tables of a results folder. `runs` and `sweeps` have a row for each run of each sweep,
    with its outcome. A run that has not ended, or is not whole, has the status `missing`."""

    runs: pd.DataFrame  # the runs for the paper's tables, which share one setting
    sweeps: pd.DataFrame  # the runs of the chosen sweeps, whatever their setting
    epochs: pd.DataFrame
    evals: pd.DataFrame

    def in_settings(self, settings: Collection[int]) -> Self:
        return replace(self, runs=self.runs[self.runs.setting.isin(settings)])

    @property
    def metric(self) -> str:
        """The metric that `runs` are judged by."""
        return self.runs["select"].iloc[0] if len(self.runs) else "accuracy"

    @property
    def metric_name(self) -> str:
        return metric_name(self.metric, self.runs)


def load_study(
    folder: str | PathLike[str], sweep: str | None = None, data: str | None = None
) -> Study:
    """Read a results folder, or choose from it by a `sweep`'s name or id and a corpus's name.

    Your own grid or search is in `sweeps`. `runs` is for the paper's tables: it has all runs with
    the chosen sweeps' setting, whichever sweep they belong to, and is empty if they have several.
    """
    study = read_study(folder, sweep)
    if data is not None:
        names = list(study.sweeps.dataset.unique())
        if data not in names:
            raise InputError(f"No run on {data!r}. {suggest(data, names)}")
        study = replace(study, sweeps=study.sweeps[study.sweeps.dataset == data])
    return study.in_settings(_only_setting(study.sweeps, str(folder)))


def read_study(folder: str | PathLike[str], sweep: str | None, shared: bool = False) -> Study:
    """Read a results folder. `runs` has those of every setting, until `in_settings` chooses.

    The rows of a `shared` study name no machine and no directory.
    """
    inventory = Inventory.of(ResultsFolder.open_existing(str(folder)).storage, brief=False)
    problems = inventory.problems()
    for text in *problems, *([HOW_TO_REPAIR] if problems else []), *inventory.foreign_files():
        warn(text)
    tables = map(inventory.rows, ("sweeps", "runs", "epochs", "evals"))
    asked, ended, epochs, evals = ((shareable(t) if shared else t).to_pandas() for t in tables)
    if asked.empty:
        raise InputError(f"{folder} holds no sweep{'' if len(ended) else ' yet'}.")
    outcomes = ended.set_index("run_id").drop(columns=asked.columns, errors="ignore")
    asked = asked.join(outcomes, on="run_id").sort_values("launched_at", kind="stable")
    asked["status"] = asked.status.fillna("missing")
    faults = asked.run_id.map(inventory.incomplete)
    asked["error"] = asked.error.mask(asked.status == "missing", faults)
    asked["base_epochs"] = asked.epochs // asked.epochs_factor
    asked["setting"] = asked.groupby(SETTING, dropna=False).ngroup()
    chosen = asked if sweep is None else asked[(asked.sweep == sweep) | (asked.sweep_id == sweep)]
    if chosen.empty:
        raise InputError(f"No sweep {sweep!r}. {suggest(str(sweep), list(asked.sweep.unique()))}")
    return Study(asked, chosen, epochs, evals)


def in_one_setting(runs: pd.DataFrame) -> pd.DataFrame:
    """Leave out the sweeps that vary the setting on one corpus."""
    return runs[runs.groupby(["sweep_id", "data_fingerprint"]).setting.transform("nunique") == 1]


def _only_setting(chosen: pd.DataFrame, folder: str) -> list[int]:
    """Prefer the paper's sweeps to other sweeps, and those to `raybeam train`."""
    uniform = in_one_setting(chosen)
    papers, swept = uniform[uniform.sweep.isin(PAPER_SPACES)], uniform[uniform.sweep != "train"]
    if papers.setting.nunique() > 1:
        choices = [
            f"  {runs.sweep_id.iloc[0]}  {runs.sweep.iloc[0]}: {describe(runs)}"
            for _, runs in papers.groupby(["sweep_id", "setting"], sort=False)
        ]
        problem = f"{folder} holds sweeps on different data or recipes, which cannot share a table."
        advice = "Choose by a sweep's name or id, or by the name of the data:"
        raise InputError("\n".join([f"{problem} {advice}", *choices]))
    preferred = papers if len(papers) else swept if len(swept) else uniform
    return preferred.setting.unique().tolist() if preferred.setting.nunique() == 1 else []


def on_one_processor(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows whose times can be compared: those of the processor that finished most runs."""
    rows = rows[(rows.status == "finished") & rows.processor.notna()]
    runs = rows.groupby("processor").run_id.nunique()
    return rows[rows.processor == runs.idxmax()] if len(runs) else rows


def given_keys(runs: pd.DataFrame) -> list[str]:
    """Return the keys that the search spaces or commands set explicitly, in their order."""
    return list(runs.given_keys.explode().dropna().unique())


def pinned_keys(run: pd.Series) -> dict[str, Any]:
    """Return the keys that `train` needs besides the given ones, unless `auto` made this run."""
    keys = {key: None if pd.isna(run[key]) else run[key] for key in KEYS}
    keys["preset"] = keys["preset"] if keys["preset"] in PRESETS else None
    given = [] if run.given_keys is None else list(run.given_keys)
    given += ["epochs"] if run.epochs_factor > 1 else []
    return {} if run.recipe == "auto" else departures(keys, given, Profile())


def describe(runs: pd.DataFrame) -> str:
    """Describe the runs for a caption: data, recipe, changes that all share, epochs and seeds."""
    if runs.empty:
        return "no runs"

    def values(column: str) -> str:
        return ", ".join(short_labels(runs[column].drop_duplicates()))

    changed = [
        f"{key}={values(key)}"
        for key in given_keys(runs)
        if key in SETTING and runs[key].nunique(dropna=False) == 1
    ]
    fewest, most = runs.epochs.min(), runs.epochs.max()
    parts = [
        f"data {printable(', '.join(runs.dataset.unique()))}",
        " ".join([f"recipe={values('recipe')}", *changed]),
        f"{fewest} to " * int(fewest < most) + count(most, "epoch"),
        count(runs.seed.nunique(), "seed"),
    ]
    for split in "dev", "test":
        if (overlap := runs[f"{split}_overlap"].astype(float).max()) >= LARGE_OVERLAP:
            parts.append(f"{overlap:.0%} of {split} is also in train")
    return "; ".join(parts)
