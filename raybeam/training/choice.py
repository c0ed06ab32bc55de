"""The ways in which a run can be trained on a machine with a GPU, and trying which is fastest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.models.base import model_class
from raybeam.runtime.apart import call_apart
from raybeam.runtime.options import ComputeOptions
from raybeam.training.request import Request

Way = Literal["cpu", "plain", "graphs", "stack"]
"""On the CPU, a run takes the compiled core if it can. The other ways are meant for a GPU."""

Paces = dict[Way, float]
"""The seconds that one trial needs for a unit of `Request.work`, in each way that works."""

NAMES = {"cpu": "the CPU", "plain": "the GPU", "graphs": "CUDA graphs", "stack": "stacks"}
LIMIT_SECONDS = 120  # for one try, which may first have to compile the core
QUICK_SECONDS = 60  # trying the GPU would take about as long


def candidates(config: Config, compute: ComputeOptions) -> tuple[Way, ...]:
    """Return the ways to try for a run alone. An option that names a path leaves no choice."""
    if compute.cuda_graphs:
        return ("graphs",)
    if compute.plain or config.encoder:  # whose products are large enough for any GPU
        return ("plain",)
    if config.plugins or model_class(config).reads_text(config):  # a graph replays no Python
        return "cpu", "plain"
    return "cpu", "plain", "graphs"


def limited(probe: Callable[[], float | str]) -> Callable[[], float | str]:
    return partial(call_apart, probe, LIMIT_SECONDS)


def try_ways(
    ways: Sequence[Way],
    measure: Callable[[Way], float | str],
    runs: Sequence[Run],
    request: Request,
    cpu_trials: int,
    notify: Callable[[str], None],
) -> Paces:
    """Say in a line how each way fares. `measure` returns a pace, or why the way has failed."""
    paces: Paces = {}
    works = [request.work(run) for run in runs]
    tokens = sum(work / run.work * run.config.epochs for run, work in zip(runs, works, strict=True))
    for way in ways:
        if isinstance(pace := measure(way), str):
            notify(f"Tried {NAMES[way]}, which failed. {pace}")
            if way == "plain":  # which the later ways are checked against
                break
            continue
        paces[way] = pace
        if len(ways) > 1:
            notify(f"Tried {NAMES[way]}: {tokens / sum(works) / pace:,.0f} tokens/s in one trial.")
            if way == "cpu" and pace * max(sum(works) / cpu_trials, *works) < QUICK_SECONDS:
                notify("The CPU needs less than a minute, so the GPU is not tried.")
                break
    return paces


def fastest(ways: Sequence[Way], paces: Paces) -> Way:
    """If no way is known to work, the runs are left to meet the error, and to report it in full."""
    otherwise = "plain" if "plain" in ways else ways[0]
    return min((way for way in ways if way in paces), key=paces.__getitem__, default=otherwise)
