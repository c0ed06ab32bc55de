"""`raybeam train`: from keys and data to a stored run, in this process and without Ray."""

import platform
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.runtime.host import capacity
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.space import Space
from raybeam.store.encoders import find_encoder
from raybeam.store.schema import Row
from raybeam.tasks.corpora import Data, check_fit, profile_of
from raybeam.training import launch
from raybeam.training.progress import Progress
from raybeam.training.request import Request, open_inputs


def request_run(space: Space, data: Data, out: str, command: str) -> Request:
    """Check the results folder, the keys and the data. Nothing is started or written."""
    folder, datasets = open_inputs(space, [data], out)
    (dataset,) = datasets.values()
    (point,) = space.points(partial(Config.resolve, corpus=profile_of(dataset)))
    check_fit([config := point.config], dataset, names_task="task" in space.keys)
    if config.encoder:
        with suppress(InputError):  # a run that has finished needs none
            find_encoder(folder.storage, config.encoder)
    run = space.run(point, dataset.name, dataset.fingerprint, among_corpora=False)
    return Request(space, datasets, folder, [run], command, needs_models=True)


def train_locally(request: Request, compute: ComputeOptions, progress: Progress) -> list[Row]:
    """Train what the folder lacks, and return `request.results()`."""
    if missing := launch.prepare(request, progress):
        _train(request, missing, compute, progress)
    else:
        request.record()
    launch.clean_up(request)
    return request.results()


def _train(
    request: Request, missing: Sequence[Run], compute: ComputeOptions, progress: Progress
) -> None:
    from raybeam.runtime.limits import check_training
    from raybeam.runtime.self_check import check_gpus
    from raybeam.training.run import train_run

    compute.check_cores()
    check_training(missing, request.datasets, capacity(on_gpu=True))
    with (
        launch.recording_why_it_stops(request, missing),
        launch.lease(request, missing, progress.activity) as (folder, runs, _),
    ):
        on_gpu = check_gpus()
        if compute.cuda_graphs and not on_gpu:
            progress.notify("No GPU is used, so --cuda-graphs does nothing.")
        place = f"{platform.node()} {'GPU' if on_gpu else 'CPU'}"
        progress.expect(runs)
        with progress.display():
            for run in runs:
                dataset = request.datasets[run.data_fingerprint]
                backend = compute.backend(run.config, on_gpu)
                with closing(train_run(run, dataset, folder, backend, place)) as events:
                    for event in events:
                        progress.on(event)
