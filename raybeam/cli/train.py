"""`raybeam train`"""

from collections.abc import Sequence

from raybeam.cli.terminal import beside, command_line, outcome, say
from raybeam.data.reading import DataRequest
from raybeam.errors import InputError
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import hold_lease
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.progress import Progress
from raybeam.sweeps.space import Grid, Space
from raybeam.sweeps.syntax import parse_assignments


def run_train(keys: Sequence[str], data: DataRequest, out: str, cuda_graphs: bool) -> bool:
    """Return whether there is a model."""
    values = parse_assignments(keys)
    if axes := [key for key in values if len(values[key]) > 1]:
        raise InputError(f"train takes one value for {axes[0]}; use sweep for several.")
    space = Space("train", [Grid(values)])
    plan = Plan.of(space, data, ResultsFolder.open(out))
    (run,) = plan.runs
    missing = plan.missing()

    if warning := plan.changed_data():
        say(warning)
    plan.record(command_line())
    say(f"{run.name} on {run.dataset}{'' if missing else ' is already in the folder'}")
    if missing:
        from raybeam.cli.bar import train_with_bar

        progress = Progress(on_end=lambda run, row: None, tell=say)
        progress.expect([run])
        with hold_lease(plan.folder, [run.id], progress.activity) as folder:
            if plan.missing():  # unless another launch has just trained it
                train_with_bar(run, plan.dataset, folder, cuda_graphs, progress)
    plan.tidy()

    (result,) = plan.results()
    say(f"Run {run.id}: {outcome(result)}")
    if result["status"] == "finished":
        if result["test_accuracy"] is not None:
            say(f"Test accuracy: {result['test_accuracy']:.2%}{beside(result, 'test')}")
        say(f"Model: {plan.folder.model_location(run.id)}")
    return result["status"] == "finished"
