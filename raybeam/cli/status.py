"""`raybeam status`"""

from raybeam.cli.terminal import count, duration, print_table, say
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import SETTLED
from raybeam.sweeps.status import STATES, Status

MAX_MISSING_SHOWN = 10


def show_status(location: str) -> None:
    status = Status.of(ResultsFolder.open_existing(location))
    sweeps = [runs for _, runs in status.planned.groupby("sweep_id", sort=False)]
    print_table(
        ["sweep", "id", "data", "runs", *STATES],
        [
            [
                *runs[["sweep", "sweep_id", "dataset"]].iloc[0],
                len(runs),
                *((runs.status == state).sum() for state in STATES),
            ]
            for runs in sweeps
        ],
    )
    _list_runs(status)

    say()
    leased = {run_id for lease in status.leases for run_id in lease.run_ids}
    for lease in status.leases:
        time_left = duration(lease.activity.seconds_left)
        say(f"Process {lease.pid} on {lease.host} is training. Time left: {time_left}.")
    idle = [runs for runs in sweeps if set(runs.run_id[~runs.status.isin(SETTLED)]) - leased]
    if idle and not status.leases:
        time_left = duration(status.trial_seconds_left())
        say(f"Nothing is training. Time left, with one trial at a time: {time_left}.")
    for runs in idle:
        say(f"To resume: {runs.command.iloc[0]}")
    if not (idle or status.leases):
        say("Nothing is left to train.")


def _list_runs(status: Status) -> None:
    lines: dict[str, list[str]] = {"running": [], "failed": [], "missing": []}
    for run, row in status.runs(*lines):
        notes = [f"{row['epoch']}/{run.config.epochs} epochs done"] if row["epoch"] else []
        if row["status"] == "running":
            notes += [f"dev {row['dev_accuracy']:.2%}"] if row["dev_accuracy"] is not None else []
            notes.append(f"on {row['place']}")
        elif row["status"] == "failed":
            notes.append(row["error"].splitlines()[0])
        lines[row["status"]].append("  ".join(["", run.id, run.name, *notes]))
    if (more := len(lines["missing"]) - MAX_MISSING_SHOWN) > 0:
        lines["missing"][MAX_MISSING_SHOWN:] = [f"  and {count(more, 'other')}"]
    for state, listed in lines.items():
        if listed:
            say("\n".join(["", f"{state.title()}:", *listed]))
