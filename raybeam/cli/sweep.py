"""`raybeam sweep`"""

import math
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import pandas as pd

from raybeam.cli.live import live_view, new_progress
from raybeam.cli.terminal import (
    command_line,
    console,
    count,
    outcome,
    print_table,
    say,
)
from raybeam.config import Run
from raybeam.data.reading import DataRequest
from raybeam.errors import InputError
from raybeam.report.summary import SweepSummary
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import hold_lease
from raybeam.store.schema import SETTLED, Row
from raybeam.sweeps import cluster
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.syntax import load_space, parse_assignments


@dataclass(frozen=True)
class Placement:
    """Where and how the trials run. None of it decides a run's id."""

    address: str | None
    gpus_per_trial: float | None
    max_concurrent: int | None
    cuda_graphs: bool

    def at_once(self, runs: Sequence[Run]) -> int:
        return min(len(runs), self.max_concurrent or len(runs))


def plan_sweep(
    source: str, keys: Sequence[str], data: DataRequest, out: str, seeds: int | None
) -> Plan:
    """Check everything that the user gave. Nothing is started or written."""
    overrides = parse_assignments(keys)
    if seeds is not None:
        if "seed" in overrides:
            raise InputError("Give either --seeds or seed=, not both.")
        overrides["seed"] = list(range(seeds))
    space = load_space(source).override(overrides)
    return Plan.of(space, data, ResultsFolder.open(out))


def preview_sweep(plan: Plan, placement: Placement) -> None:
    """List what would be trained and estimate its hours. No Ray or node is started."""
    missing = _announce(plan, plan.results())
    if not missing:
        return
    for run in missing:
        say(f"{run.id}  {run.name}")

    from raybeam.sweeps.estimate import estimate
    from raybeam.sweeps.machines import Machines

    here = cluster.is_private(placement.address)
    with nullcontext() if here else cluster.connect(placement.address):
        machines = Machines.here() if here else Machines.once_joined(say)
        if not machines.hosts(machines.least_gpu_share(placement.gpus_per_trial)):
            say("No estimate of the time, since no worker is up to try on.")
            return
        most = placement.at_once(missing)
        share = machines.gpu_share(placement.gpus_per_trial, missing, plan.dataset, most)
        try:
            hours, at_once = estimate(
                missing, plan.dataset, machines, share, placement.cuda_graphs, most
            )
        except RuntimeError as error:  # such as a model too large for memory
            say(f"No estimate of the time, since a short try failed: {error}")
        else:
            time = f"{hours:,.1f} hours" if hours >= 1 else count(math.ceil(60 * hours), "minute")
            say(f"About {time}, with {count(at_once, 'trial')} at once. {_each_gets(share)}")


def run_sweep(plan: Plan, placement: Placement) -> bool:
    """Return whether all that was asked for is done."""
    results = plan.results()
    if missing := _announce(plan, results):
        with cluster.connect(placement.address):
            _train(plan, missing, placement)
        plan.folder.cache_tables()
        results = plan.results()
    else:
        plan.record(command_line())
    plan.tidy()
    return _print_results(plan, results)


def _train(plan: Plan, missing: list[Run], placement: Placement) -> None:
    # These import Ray, which `cluster.connect` has to be the first to do.
    from raybeam.sweeps.machines import Machines
    from raybeam.sweeps.preflight import check_nodes
    from raybeam.sweeps.tuner import train_runs

    machines = Machines.once_joined(say)
    least_share = machines.least_gpu_share(placement.gpus_per_trial)
    plan.folder.create()
    progress = new_progress()
    with hold_lease(plan.folder, [run.id for run in missing], progress.activity) as folder:
        plan.record(command_line())
        if not (missing := plan.missing()):  # another launch has just trained them
            return
        machines = machines.with_a_host(least_share, say)
        if not cluster.is_private(placement.address):
            check_nodes(machines.hosts(least_share), folder.storage, least_share > 0, say)
        at_once = placement.at_once(missing)
        share = machines.gpu_share(placement.gpus_per_trial, missing, plan.dataset, at_once)
        if placement.cuda_graphs and not share:
            say("No GPU is used, so --cuda-graphs does nothing.")
        say(f"{_each_gets(share)} To watch:")
        say(shlex.join(["tensorboard", "--logdir", folder.storage.location("tensorboard")]))
        with live_view(progress):
            train_runs(
                missing,
                plan.dataset,
                folder,
                progress,
                gpu_share=share,
                capacity=machines.capacity(share),
                at_once=at_once,
                cuda_graphs=placement.cuda_graphs,
            )


def _each_gets(gpu_share: float) -> str:
    return f"Each trial gets one core{f' and {gpu_share:g} GPU' if gpu_share else ''}."


def _announce(plan: Plan, results: list[Row]) -> list[Run]:
    """Say how much there is to train, and return it."""
    missing, total = plan.missing(results), len({run.id for run in plan.runs})
    if warning := plan.changed_data():
        say(warning)
    say(
        f"{plan.space.name} on {plan.dataset.name}: {count(total, 'run')}, "
        f"{total - len(missing):,} already done, {len(missing):,} to train"
    )
    return missing


def _print_results(plan: Plan, results: list[Row]) -> bool:
    say()
    unsettled = {}
    for run, result in zip(plan.runs, results, strict=True):
        if result.get("status") not in SETTLED:
            unsettled[run.id] = (
                f"{run.name}  {outcome(result) if 'status' in result else 'missing'}"
            )
    if unsettled:
        say("\n".join(unsettled.values()))
        say(f"{count(len(unsettled), 'run')} did not finish. The same command tries again.\n")

    unended = {"status": "missing", "dev_accuracy": None, "given_keys": plan.space.keys}
    runs = pd.DataFrame(unended | result for result in results)
    table = SweepSummary.of(plan.space.name, runs).table()
    console.print(table.caption, end="\n\n")
    print_table(table.header, table.rows)
    return not unsettled
