"""`raybeam sweep`"""

import math
import shlex
from collections.abc import Sequence
from contextlib import nullcontext

import pandas as pd

from raybeam.cli.live import live_view
from raybeam.cli.terminal import command_line, console, count, outcome, print_table, say
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.errors import InputError
from raybeam.report.grids import Grid
from raybeam.results.folder import ResultsFolder
from raybeam.results.schema import SETTLED
from raybeam.sweep import cluster
from raybeam.sweep.plan import Plan
from raybeam.sweep.syntax import load_space, parse_assignments
from raybeam.training.run import Run


def plan_sweep(source: str, keys: Sequence[str], data: str, out: str, seeds: int | None) -> Plan:
    """Check everything that the user gave. Nothing is started or written."""
    overrides = parse_assignments(keys)
    if seeds is not None:
        if "seed" in overrides:
            raise InputError("Give either --seeds or seed=, not both.")
        overrides["seed"] = list(range(seeds))
    space = load_space(source).override(overrides)
    return Plan.of(space, Dataset.of(load_corpus(data)), ResultsFolder.open(out))


def preview_sweep(
    plan: Plan, address: str | None, gpus_per_trial: float | None, cuda_graphs: bool
) -> None:
    """List what would be trained and estimate its hours. No Ray is started."""
    missing = _announce(plan)
    if not missing:
        return
    for run in missing:
        say(f"{run.id}  {run.name}")

    from raybeam.sweep.estimate import estimate
    from raybeam.sweep.machines import Machines

    here = cluster.is_private(address)
    with nullcontext() if here else cluster.connect(address):
        machines = Machines.here() if here else Machines.of_ray()
        share = machines.gpu_share(gpus_per_trial, missing, plan.dataset)
        try:
            hours, at_once = estimate(missing, plan.dataset, machines, share, cuda_graphs)
        except RuntimeError as error:  # such as a model too large for memory
            say(f"No estimate of the time, since a short try failed: {error}")
        else:
            time = f"{hours:,.1f} hours" if hours >= 1 else count(math.ceil(60 * hours), "minute")
            say(f"About {time}, with {count(at_once, 'trial')} at once. {_each_gets(share)}")


def run_sweep(
    plan: Plan, address: str | None, gpus_per_trial: float | None, cuda_graphs: bool
) -> bool:
    """Return whether all that was asked for is done."""
    if missing := _announce(plan):
        with cluster.connect(address):
            # The tuner imports Ray, which `connect` has to be the first to do.
            from raybeam.sweep.machines import Machines
            from raybeam.sweep.tuner import train_runs

            share = Machines.of_ray().gpu_share(gpus_per_trial, missing, plan.dataset)
            plan.record(command_line())
            if cuda_graphs and not share:
                say("No GPU is used, so --cuda-graphs does nothing.")
            say(f"{_each_gets(share)} To watch:")
            say(shlex.join(["tensorboard", "--logdir", str(plan.folder.path / "tensorboard")]))
            with live_view(missing) as progress:
                train_runs(missing, plan.dataset, plan.folder, share, cuda_graphs, progress)
    else:
        plan.record(command_line())
    return _print_results(plan)


def _each_gets(gpu_share: float) -> str:
    return f"Each trial gets one core{f' and {gpu_share:g} of a GPU' if gpu_share else ''}."


def _announce(plan: Plan) -> list[Run]:
    """Say how much there is to train, and return it."""
    missing, total = plan.missing(), len({run.id for run in plan.runs})
    say(
        f"{plan.space.name} on {plan.dataset.name}: {count(total, 'run')}, "
        f"{total - len(missing):,} already done, {len(missing):,} to train"
    )
    return missing


def _print_results(plan: Plan) -> bool:
    results = plan.results()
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
    table = Grid.of(plan.space.name, pd.DataFrame(unended | result for result in results)).table()
    console.print(table.caption, end="\n\n")
    print_table(table.header, table.rows)
    return not unsettled
