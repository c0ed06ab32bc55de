"""`raybeam sweep` and `raybeam.sweep`: a plan's runs or their estimate, and a table of results."""

import math

from raybeam.console.displays import Notices, SweepDisplay
from raybeam.console.remarks import outcome
from raybeam.console.summary import print_summary
from raybeam.console.terminal import say
from raybeam.errors import RunError
from raybeam.runtime.options import ComputeOptions
from raybeam.store.schema import Row
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.runner import foresee, run_sweep
from raybeam.text import count


def sweep_and_show(
    plan: Plan, placement: Placement, compute: ComputeOptions, is_shown: bool = True
) -> list[Row]:
    """Return a row for each of the plan's runs."""
    rows = run_sweep(plan, placement, compute, SweepDisplay() if is_shown else Notices())
    return [{"status": "missing"} | row for row in rows]


def show_results(plan: Plan, rows: list[Row]) -> None:
    unfinished = {
        run.id: f"{plan.name_of(run)}  {outcome(row)}"
        for run, row in zip(plan.runs, rows, strict=True)
        if not plan.is_done(row)
    }
    say("\n".join(["", *unfinished.values()]))
    if unfinished:
        say(f"{count(len(unfinished), 'run')} did not finish. The same command tries again.\n")
    drawn = plan.sampler.columns() if plan.sampler else []
    asked = {"given_keys": plan.space.keys, "search": drawn[0]["search"] if drawn else None}
    print_summary(plan.space.name, [asked | row for row in rows])


def show_estimate(plan: Plan, placement: Placement, compute: ComputeOptions) -> None:
    """List the runs that would be trained, and estimate their time."""
    plan.check_placement(placement)
    for notice in plan.notices():
        say(notice)
    SweepDisplay().begin(plan, missing := plan.missing())
    for run in missing:
        say(f"{run.id}  {plan.name_of(run)}")
    if undrawn := plan.undrawn():
        say(f"Optuna will choose {count(len(undrawn), 'run')} as results come in.")
    if (missing or undrawn) and (foreseen := foresee(plan, placement, compute, say)):
        allocation, division = foreseen
        if division.seconds is None:
            raise RunError("The time cannot be estimated, because a short test failed.")
        hours = division.seconds / 3600
        time = f"{hours:,.1f} hours" if hours >= 1 else count(math.ceil(60 * hours), "minute")
        if allocation.mixed or division.trials():
            say("\n".join([*division.trials(), f"About {time}."]))
        else:
            say(f"About {time}, with {count(allocation.at_once, 'trial')} at once. {allocation}")
        if plan.prunes:
            say("That is for all epochs. The scheduler will stop many runs earlier.")
