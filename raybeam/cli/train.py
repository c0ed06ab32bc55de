"""`raybeam train`"""

from collections.abc import Sequence

from raybeam.console.displays import RunDisplay
from raybeam.console.terminal import command_line
from raybeam.data.reading import DataRequest
from raybeam.spaces.syntax import one_run, parse_assignments
from raybeam.sweeps.options import ComputeOptions
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.runner import run_locally


def train(keys: Sequence[str], data: DataRequest, out: str, compute: ComputeOptions) -> bool:
    """Return whether the run finished."""
    plan = Plan.of(one_run(parse_assignments(keys)), data, out, command_line())
    (result,) = run_locally(plan, compute, display := RunDisplay())
    display.on_result(plan, result)
    return result["status"] == "finished"
