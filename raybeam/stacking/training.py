"""What a trial does with stacks: it trains them side by side, and hands back what goes wrong."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import StorageError
from raybeam.runtime.backend import Backend
from raybeam.stacking.loads import Stack
from raybeam.stacking.streams import Turn, overlap
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row
from raybeam.sweeps.reports import Reporter, Send
from raybeam.training.graph_check import cause_of
from raybeam.training.run import train_stack


def train_stacks(
    stacks: Sequence[Stack],
    datasets: Mapping[str, Dataset],
    folder: ResultsFolder,
    backend: Backend,
    place: str,
    send: Send,
) -> bool:
    """Return whether no error was met. A run that does not end is reported as handed back."""
    errors = []

    def train(stack: Stack, turn: Turn) -> None:
        outbox, dataset = _Outbox(send), datasets[stack[0].data_fingerprint]
        reporters = {run: _Batching(run, place, outbox) for run in stack}
        left, cause, out_of_memory = {run.id for run in stack}, None, False
        try:
            for run, row in train_stack(reporters, dataset, folder, backend, turn):
                left.remove(run.id)
                reporters[run].on_end(row)
        except StorageError:
            raise
        except Exception as error:
            cause, out_of_memory = cause_of(error), _is_out_of_memory(error)
            errors.append(cause)
        gc.collect()  # the other stacks may need this one's memory
        if left:
            why = {"error": cause, "out_of_memory": out_of_memory}
            outbox.reports.append({"event": "handed_back", "run_ids": sorted(left), **why})
        outbox.flush()

    with backend.arithmetic():  # so that the first stack to end restores what the others need
        overlap([partial(train, stack) for stack in stacks], backend.device)
    return not errors


def _is_out_of_memory(error: Exception) -> bool:
    """Only torch's own allocator for GPUs has a class of error for it."""
    signs = "out of memory", "can't allocate memory", "ALLOC_FAILED"
    is_named = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_named or any(sign in str(error) for sign in signs)


@dataclass
class _Outbox:
    """Each report to Tune waits for its answer, so an epoch's reports go as one."""

    send: Send
    reports: list[Row] = field(default_factory=list)

    def flush(self) -> None:
        if reports := self.reports.copy():
            self.reports.clear()
            self.send({"event": "several", "reports": reports})


class _Batching(Reporter):
    def __init__(self, run: Run, place: str, outbox: _Outbox) -> None:
        super().__init__(run, place, outbox.reports.append)
        self._outbox = outbox

    def on_progress(self, share: float) -> None:
        self._outbox.flush()
