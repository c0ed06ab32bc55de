"""Training stacks side by side to their runs' ends, and handing back what goes wrong."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch

from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import StorageError
from raybeam.runtime.backend import Backend
from raybeam.stacking.stack import Stack, check_stack
from raybeam.stacking.streams import overlapped
from raybeam.store.folder import ResultsFolder
from raybeam.store.models.inits import load_copy
from raybeam.training.comparison import cause_of
from raybeam.training.events import Ended, Event
from raybeam.training.history import LOSS_DIVERGED, SCORES_DIVERGED, History
from raybeam.training.trainer import Trainer
from raybeam.training.updates import EpochStatistics


@dataclass(frozen=True)
class HandedBack(Event):
    """These runs have not ended. Without an error, they began in another precision."""

    runs: list[Run]
    error: str | None
    out_of_memory: bool


def train_stacks(
    stacks: Sequence[Sequence[Run]],
    datasets: Mapping[str, Dataset],
    folder: ResultsFolder,
    backend: Backend,
    place: str,
) -> Iterator[Event]:
    """Train each run from its last checkpoint on. An error in a stack fails none of its runs."""

    def train(runs: Sequence[Run]) -> Iterator[Event]:
        dataset = datasets[runs[0].data_fingerprint]
        left, cause, out_of_memory = list(runs), None, False
        try:
            if init := runs[0].config.init:
                load_copy(folder.storage, init)
            histories = [History(run, dataset, folder, backend) for run in runs]
            for event in _train_stack(histories, backend, place):
                if isinstance(event, Ended):
                    left.remove(event.run)
                yield event
        except StorageError:
            raise
        except Exception as error:
            cause, out_of_memory = cause_of(error), _is_out_of_memory(error)
        gc.collect()  # the other stacks may need this one's memory
        if left:
            yield HandedBack(left, cause, out_of_memory)

    with backend.arithmetic():
        yield from overlapped(list(map(train, stacks)), backend.device)


def _train_stack(histories: list[History], backend: Backend, place: str) -> Iterator[Event]:
    """The runs that are furthest behind go first, since the order of sentences follows the epoch.

    Whenever a run joins or ends, a new stack takes over, just as after a restart.
    """
    if left := [history for history in histories if history.backend == backend]:
        check_stack([history.run.config for history in left], left[0].dataset, backend)
    for history in left:
        yield from history.start(place)
    while left:
        done, *further = sorted({history.epochs_done for history in left})
        together = [history for history in left if history.epochs_done == done]
        yield from _train_together(together, min(further, default=None), backend)
        for history in filter(History.is_over, together):
            left.remove(history)
            trainer = Trainer(
                history.run.config, history.dataset, replace(backend, cuda_graphs=False)
            )
            if history.state.trainer:
                trainer.model.load_state_dict(history.state.trainer["model"])
            yield history.record({"compute_path": "stack"} | history.finish(trainer))


def _train_together(
    histories: list[History], last_epoch: int | None, backend: Backend
) -> Iterator[Event]:
    """Train one stack, until a run is over or `last_epoch` is done."""
    stack = Stack([history.run.config for history in histories], histories[0].dataset, backend)
    for run, history in enumerate(histories):
        if history.state.trainer:
            stack.load_state_dict(history.state.trainer, run)

    while not any(h.is_over() or h.epochs_done == last_epoch for h in histories):
        statistics = yield from stack.train_epoch(histories[0].epochs_done + 1)
        by_run = np.stack(np.broadcast_arrays(*astuple(statistics)), axis=1)  # [runs, statistics]
        has_finite_weights = stack.path.weights.rows.isfinite().all(1).cpu().numpy()
        finite = np.flatnonzero(np.isfinite(statistics.train_loss) & has_finite_weights).tolist()
        dev = stack.evaluate("dev", finite)
        train = stack.evaluate("train_sample", list(dev))
        for run, history in enumerate(histories):
            own = EpochStatistics(*by_run[run])
            if run in train:
                yield history.add_epoch(own, dev[run], train[run], stack.state_dict(run))
            else:
                history.diverge(own, SCORES_DIVERGED if run in finite else LOSS_DIVERGED)


def _is_out_of_memory(error: Exception) -> bool:
    """Only torch's own allocator for GPUs has a class of error for it."""
    signs = "out of memory", "can't allocate memory", "ALLOC_FAILED"
    is_named = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_named or any(sign in str(error) for sign in signs)
