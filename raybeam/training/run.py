"""A run from start to end: what `raybeam train` does, and what each trial of a sweep does."""

import json
import math
import traceback
from collections.abc import Generator

from raybeam.assets.plugins.files import describe
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset
from raybeam.errors import NonFiniteScores, StorageError
from raybeam.runtime.backend import Backend
from raybeam.store.encoders import find_encoder
from raybeam.store.folder import ResultsFolder
from raybeam.store.models.inits import load_copy
from raybeam.store.schema import Row
from raybeam.training.comparison import with_checked_graphs
from raybeam.training.events import Due, Event, Notice
from raybeam.training.history import LOSS_DIVERGED, SCORES_DIVERGED, History
from raybeam.training.plugin_check import compute
from raybeam.training.records import CHECK_FILE
from raybeam.training.trainer import Trainer


def train_run(
    run: Run, dataset: Dataset, folder: ResultsFolder, backend: Backend, place: str
) -> Generator[Event, None, None]:
    """Train from the last checkpoint on. The last event has the run's row.

    A run that raises is recorded as failed, and so is one whose plug-in calls `sys.exit`. A
    StorageError is not the run's fault, and propagates.
    """
    history = History(run, dataset, folder, backend)
    try:
        if run.config.encoder:  # a worker may know it only from the folder's copy
            find_encoder(folder.storage, run.config.encoder)
        if run.config.init:
            load_copy(folder.storage, run.config.init)
        if run.config.plugins and not history.epochs_done:
            numbers, _ = compute(run, dataset)  # training will meet any error again, and name it
            folder.storage.write(f"checkpoints/{run.id}/{CHECK_FILE}", json.dumps(numbers).encode())
        with history.backend.arithmetic():
            outcome = yield from _train(history, place)
    except StorageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not run.config.plugins:  # as from a signal's handler
            raise
        outcome = {
            "status": "failed",
            "error": describe(error),
            "traceback": traceback.format_exc(),
        }
    yield history.record(outcome)


def _train(history: History, place: str) -> Generator[Event, None, Row]:
    config, dataset = history.run.config, history.dataset
    backend = with_checked_graphs(config, dataset, history.backend)
    if backend.notice:
        yield Notice(backend.notice)
    yield from history.start(place)
    trainer = Trainer(config, dataset, backend)
    if history.state.trainer:
        trainer.load_state_dict(history.state.trainer)

    while not history.is_over():
        if history.epochs_done:
            yield Due(history.run, history.state.epochs.copy())
        statistics = yield from trainer.train_epoch(history.epochs_done + 1)
        if not (math.isfinite(statistics.train_loss) and trainer.has_finite_weights()):
            history.diverge(statistics, LOSS_DIVERGED)
            break
        try:
            dev, train = trainer.evaluate("dev"), trainer.evaluate("train_sample")
        except NonFiniteScores:
            history.diverge(statistics, SCORES_DIVERGED)
            break
        yield history.add_epoch(statistics, dev, train, trainer.state_dict())

    path = {"compute_path": trainer.path.name, "instruction_set": trainer.path.instruction_set}
    return path | history.finish(trainer)
