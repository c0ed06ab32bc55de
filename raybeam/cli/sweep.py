"""`raybeam sweep`"""

from collections.abc import Sequence

from raybeam.console.displays import SweepDisplay
from raybeam.console.summary import print_summary
from raybeam.console.terminal import command_line, count, outcome, say
from raybeam.spaces.syntax import load_space, parse_assignments
from raybeam.sweeps.options import ComputeOptions, Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.runner import run_sweep
from raybeam.tasks.corpora import Data


def parse(space: str, keys: Sequence[str], seeds: int | None, data: list[Data], out: str) -> Plan:
    overrides = parse_assignments(keys)
    return Plan.of(load_space(space).override(overrides, seeds), data, out, command_line())


def sweep(plan: Plan, placement: Placement, compute: ComputeOptions) -> bool:
    """Train, and print the table of results. Return whether every run is done."""
    rows = run_sweep(plan, placement, compute, SweepDisplay())
    drawn = plan.sampler.columns() if plan.sampler else []
    sweep = {"given_keys": plan.space.keys, "search": drawn[0]["search"] if drawn else None}
    results = [{"status": "missing"} | sweep | row for row in rows]
    unfinished = {
        run.id: f"{plan.name_of(run)}  {outcome(row)}"
        for run, row in zip(plan.runs, results, strict=True)
        if not plan.is_done(row)
    }
    say("\n".join(["", *unfinished.values()]))
    if unfinished:
        say(f"{count(len(unfinished), 'run')} did not finish. The same command tries again.\n")
    print_summary(plan.space.name, results)
    return not unfinished
