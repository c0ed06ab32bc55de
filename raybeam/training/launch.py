"""What a command does to its results folder before, around and after training."""

import os
import platform
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from raybeam.config.run import Run
from raybeam.errors import InputError, StorageError, printable_lines
from raybeam.store.encoders import keep_encoder
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import Activity, LeaseError, delete_leftovers, hold_growing_lease
from raybeam.store.models.inits import keep_init
from raybeam.store.readings import adopt_reading
from raybeam.store.repair import repair, retire
from raybeam.store.schema import SETTLED
from raybeam.store.stops import Stop, delete_stops
from raybeam.training.progress import Progress
from raybeam.training.request import Request
from raybeam.training.reuse import check_reuse


class Leased(NamedTuple):
    folder: ResultsFolder  # to write to
    runs: list[Run]  # those that are still missing
    extend: Callable[[Collection[str]], None]  # leases further runs, by their ids


def prepare(request: Request, progress: Progress, on_cluster: bool = False) -> list[Run]:
    """Repair the folder, see which of its runs can be reused, and return those to train."""
    folder = request.folder
    for plugin in {plugin for run in request.runs for plugin in run.plugin_files()}:
        plugin.claim()
    if folder.exists():
        folder.cache_tables()
        repair(folder, progress.notify)
    results = request.results()
    faults = {row["run_id"]: row["error"] for row in results if row.get("status") == "missing"}
    for run_id, fault in faults.items():
        progress.notify(f"Run {run_id} is trained again, because {fault}.")
    check_reuse(request.runs, request.datasets, folder, progress.notify if on_cluster else None)
    for notice in request.notices():
        progress.notify(notice)
    progress.begin(request, missing := request.missing(results))
    to_train = {run.id for run in missing}
    for key, data in request.datasets.items():
        reused = {run.id for run in request.runs if run.data_fingerprint == key} - to_train
        adopt_reading(folder, reused, data.name, data.reading, data.of_files)
    return missing


@contextmanager
def lease(
    request: Request, runs: Sequence[Run], activity: Callable[[], Activity]
) -> Iterator[Leased]:
    """Reserve the runs for this process, and record the request."""
    request.folder.create()
    with hold_growing_lease(request.folder, request.lease_ids(runs), activity) as (folder, extend):
        request.record()
        keep_pretrained(request)
        delete_stops(folder.storage, request.lease_ids(request.runs))
        leased = {run.id for run in runs}  # another process may just have trained some
        missing = [run for run in request.missing() if run.id in leased]
        retire(folder, [run.id for run in missing])
        with request.folder.keeping_tables_cached():
            yield Leased(folder, missing, extend)


def keep_pretrained(request: Request) -> None:
    """Copy the runs' encoders and inits into the results folder, where every worker finds them."""
    for key, keep in ("encoder", keep_encoder), ("init", keep_init):
        for name in filter(None, {run.config.option(key) for run in request.possible_runs()}):
            keep(request.folder.storage, name)


@contextmanager
def recording_why_it_stops(request: Request, runs: Sequence[Run]) -> Iterator[None]:
    """If an error or an interrupt ends the training of `runs`, leave a note for `status`."""
    try:
        yield
    except LeaseError:  # the runs are in other hands
        raise
    except (Exception, KeyboardInterrupt) as error:
        ids, storage = request.lease_ids(runs), request.folder.storage
        stop = Stop(run_ids=ids, host=platform.node(), pid=os.getpid(), reason=_reason(error))
        with suppress(InputError, StorageError):  # the error may be that nothing can be written
            if request.folder.exists():
                request.record()
                delete_stops(storage, request.lease_ids(request.runs))
                storage.create()
                stop.write(storage, storage.writer)
        raise


def clean_up(request: Request) -> None:
    """Delete the checkpoints, leases and unfinished writes that killed processes have left."""
    folder = request.folder
    for run_id, row in folder.read_runs(folder.runs_with_checkpoints()).items():
        if row["status"] in SETTLED:
            folder.delete_checkpoints(run_id)
    delete_leftovers(folder.storage)
    delete_stops(folder.storage, request.lease_ids(request.runs))


def _reason(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "was interrupted, by Ctrl-C or SIGTERM."
    kind = "" if isinstance(error, InputError | StorageError) else f"{type(error).__name__}: "
    return f"stopped with an error: {kind}{printable_lines(str(error))}"
