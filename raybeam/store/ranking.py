"""Which runs can be compared, and which of them is the best. Every command asks here."""

from math import nan

import pandas as pd

from raybeam.config import components
from raybeam.config.ids import BY_HASH
from raybeam.config.recipes import SHORTHANDS
from raybeam.store.inventory import Inventory
from raybeam.store.schema import KEYS

CONFIGURATION = [key for key in KEYS if key not in ("seed", *SHORTHANDS)]
ACCURACY_NAMES = {"trees": "LAS", "sequences": "exact match"}  # by a task's output
DIGITS = 11  # equal means may differ beyond these, by the order of summation


def all_runs(inventory: Inventory) -> pd.DataFrame:
    """Return a row for each run, in the order of asking. One that has not ended is `missing`."""
    asked, ended = (inventory.rows(table).to_pandas() for table in ("sweeps", "runs"))
    waiting = asked[~asked.run_id.isin(ended.run_id)].drop_duplicates("run_id")
    shared = waiting.columns.intersection(ended.columns)
    runs = pd.concat([ended, waiting[shared].assign(status="missing")], ignore_index=True)
    order = {run_id: n for n, run_id in enumerate(asked.sort_values("launched_at").run_id.unique())}
    return runs.sort_values("run_id", key=lambda ids: ids.map(order), kind="stable")


def comparable(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """Split runs by corpus, and by what their accuracy counts. Each gets its `accuracy_name`."""
    runs = runs.assign(accuracy_name=accuracy_names(runs))
    return [part for _, part in runs.groupby(["data_fingerprint", "accuracy_name"], sort=False)]


def accuracy_names(runs: pd.DataFrame) -> pd.Series:
    """A run without a score takes the name from others of its task, or else from the task."""
    named = runs.dropna(subset="accuracy_name")
    names = {task: _expected_name(task) for task in runs.task.unique()}
    names |= zip(named.task, named.accuracy_name, strict=True)
    return runs.accuracy_name.where(runs.accuracy_name.notna(), runs.task.map(names))


def _expected_name(task: str) -> str:
    component = components.find("task", task)
    return ACCURACY_NAMES.get(component.traits.output if component else "", "accuracy")


def metric_of(runs: pd.DataFrame) -> str:
    """Prefer F1 if any run selects by it, because accuracy rewards predicting O everywhere."""
    return "f1" if (runs["select"] == "f1").any() else "accuracy"


def best_first(runs: pd.DataFrame) -> pd.DataFrame:
    """Order comparable runs that have finished: by configuration, and within one by seed.

    Configurations go by their mean on dev, so a lucky seed does not lift a worse one. Of equal
    scores, the lower in the metric that `tie_break` names wins. Ids settle the rest, so the rows'
    order does not.
    """
    metric, runs = metric_of(runs), runs[runs.status == "finished"]
    shortfall = -runs[f"dev_{metric}"].astype(float)
    own = pd.DataFrame({"shortfall": shortfall, "tie": nan, "id": runs.run_id})
    for name in runs.tie_break.dropna().unique():
        own.loc[runs.tie_break == name, "tie"] = pd.Series(runs.get(f"dev_{name}"), dtype=float)
    hashes = {key: runs[key].astype(str).str.replace(".*@", "", regex=True) for key in BY_HASH}
    keys = runs[CONFIGURATION].assign(**hashes).to_numpy(object, na_value=nan)
    seeds = own.groupby(pd.Series(map(repr, keys.tolist()), runs.index, object))
    means = seeds[["shortfall", "tie"]].transform("mean").round(DIGITS)
    merits = means.assign(id=seeds.id.transform("min")).join(own.add_prefix("own "))
    return runs.loc[merits.sort_values(list(merits.columns)).index]
