"""Which runs can be compared, and which of them is the best. Every command asks here."""

import pandas as pd

from raybeam.config import components
from raybeam.config.recipes import SHORTHANDS
from raybeam.store.inventory import Inventory
from raybeam.store.schema import KEYS

CONFIGURATION = [key for key in KEYS if key not in ("seed", *SHORTHANDS)]
BY_HASH = "encoder", "vectors"  # stored as NAME@HASH, and the same under any name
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
    """Split runs by corpus, and by what their accuracy counts: for a parser, it is LAS."""
    parsing = runs.task.isin(list(components.built_in("task", "trees"))) | runs.dev_uas.notna()
    with_heads = parsing.groupby(runs.task).transform("any")
    return [part for _, part in runs.groupby([runs.data_fingerprint, with_heads], sort=False)]


def metric_of(runs: pd.DataFrame) -> str:
    """Prefer F1 if any run selects by it, because accuracy rewards predicting O everywhere."""
    return "f1" if (runs["select"] == "f1").any() else "accuracy"


def best_first(runs: pd.DataFrame) -> pd.DataFrame:
    """Order comparable runs that have finished: by configuration, and within one by seed.

    Configurations go by their mean on dev, so a lucky seed does not lift a worse one. Exact match
    ties often, and the edit rate then decides. Ids settle the rest, so the rows' order does not.
    """
    metric, runs = metric_of(runs), runs[runs.status == "finished"]
    own = pd.DataFrame(
        {
            "shortfall": -runs[f"dev_{metric}"].astype(float),
            "edits": runs.dev_edit_rate.astype(float),
            "id": runs.run_id,
        }
    )
    hashes = {key: runs[key].astype(str).str.replace(".*@", "", regex=True) for key in BY_HASH}
    seeds = own.groupby([hashes.get(key, runs[key]) for key in CONFIGURATION], dropna=False)
    means = seeds[["shortfall", "edits"]].transform("mean").round(DIGITS)
    merits = means.assign(id=seeds.id.transform("min")).join(own.add_prefix("own "))
    return runs.loc[merits.sort_values(list(merits.columns)).index]
