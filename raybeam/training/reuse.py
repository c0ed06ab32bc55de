"""Refusing to reuse or resume a run whose plug-ins no longer compute what they did."""

import json
from collections.abc import Callable, Iterable

from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import RESULTS
from raybeam.tasks.corpora import Datasets
from raybeam.training.records import check_of_checkpoints


def check_reuse(
    runs: Iterable[Run],
    datasets: Datasets,
    folder: ResultsFolder,
    on_cluster: Callable[[str], None] | None = None,
) -> None:
    """On a cluster, a plug-in may need what only workers have. `on_cluster` is then told so."""
    by_id = {run.id: run for run in runs if run.config.plugins}
    if not (by_id and folder.exists()):
        return
    from raybeam.training.plugin_check import compute, differences

    rows = folder.read_runs(by_id).items()
    checks = {key: row["plugin_check"] for key, row in rows if row["status"] in RESULTS}
    for run_id in (folder.runs_with_checkpoints() & by_id.keys()) - checks.keys():
        checks[run_id] = folder.checkpoints(run_id) and check_of_checkpoints(folder, run_id)
    passed = set()
    for run, stored in ((run, checks[key]) for key, run in by_id.items() if checks.get(key)):
        key = run.config.model_copy(update={"seed": 0}), run.data_fingerprint, stored
        if key in passed:
            continue
        found, problem = compute(run, dataset := datasets[run.data_fingerprint])
        changed = differences(json.loads(stored), found)
        if changed and problem and on_cluster:
            on_cluster(f"The plug-ins of run {run.id} cannot be checked here: {problem}")
        # Plug-ins that do not agree with themselves draw random numbers of their own.
        elif changed and not differences(found, compute(run, dataset)[0]):
            raise InputError(_refusal(run, problem or f"the {changed[0]} would differ"))
        passed.add(key)


def _refusal(run: Run, found: str) -> str:
    names = " and ".join(name.partition("@")[0] for name in run.config.plugins.values())
    return (
        f"Run {run.id} is stored, but its code ({names}) no longer computes what it did. On a "
        f"small batch, {found.rstrip('.')}. Something that it reads has changed, such as a file, "
        "an environment variable or a package.\nTo train it anew, choose another folder with "
        "--out, or make that value an option of the plug-in, so that it is part of the run's id."
    )
