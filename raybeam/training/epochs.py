"""The loop over epochs, for one run or for a stack."""

from collections.abc import Iterator, Sequence

from raybeam.runtime.backend import Backend
from raybeam.stacking.streams import Turn
from raybeam.store.schema import Row
from raybeam.training.history import NOT_FINITE, History
from raybeam.training.trainer import Trainer

DIVERGED = "The loss stopped being finite in epoch {epoch}."


def train_epochs(
    histories: Sequence[History], backend: Backend, turn: Turn
) -> Iterator[tuple[History, Row]]:
    """Train the epochs that the runs have left. Yield each run's outcome as it ends.

    The order of sentences depends on the epoch, so the runs that are furthest behind go first, and
    the others join when those have caught up. Whenever a run joins or ends, a new trainer takes
    over, just as after a restart.
    """
    for history in histories:
        history.start()
    left = list(histories)
    while left:
        done, *further = sorted({history.epochs_done for history in left})
        together = [history for history in left if history.epochs_done == done]
        for history, outcome in _train(together, min(further, default=None), backend, turn):
            left.remove(history)
            yield history, outcome


def _train(
    histories: list[History], last_epoch: int | None, backend: Backend, turn: Turn
) -> Iterator[tuple[History, Row]]:
    """Train with one trainer, until a run ends or `last_epoch` is done."""
    trainer = Trainer([history.run.config for history in histories], histories[0].dataset, backend)
    for index, history in enumerate(histories):
        if history.state.trainer:
            trainer.load_state_dict(history.state.trainer, index)

    diverged: dict[int, Row] = {}
    while not (diverged or any(h.is_trained() or h.epochs_done == last_epoch for h in histories)):
        diverged = _train_epoch(histories, trainer, turn)

    path = {"compute_path": trainer.path.name, "instruction_set": trainer.path.instruction_set}
    for index, history in enumerate(histories):
        if index in diverged or history.is_trained():
            yield history, path | (diverged.get(index) or history.finish(trainer, index))
            turn.give_way()


def _train_epoch(histories: list[History], trainer: Trainer, turn: Turn) -> dict[int, Row]:
    """Train, evaluate and store the next epoch. Return the outcomes of the runs that diverged."""

    def on_progress(share: float) -> None:
        turn.on_queued()
        for history in histories:
            history.listener.on_progress(share)

    for history in histories:
        if history.epochs_done:
            history.listener.on_continue(history.state.epochs)
    statistics = trainer.train_epoch(histories[0].epochs_done + 1, on_progress)
    finite = [index for index, last in enumerate(statistics) if not trainer.diverged(last, index)]
    dev = trainer.evaluate_each("dev", finite)
    train = trainer.evaluate_each("train_sample", list(dev))

    diverged = {}
    for index, history in enumerate(histories):
        turn.give_way()
        if index in train:
            history.add_epoch(trainer, index, statistics[index], dev[index], train[index])
        else:
            why = NOT_FINITE if index in finite else DIVERGED
            diverged[index] = history.diverge(trainer, index, statistics[index], why)
    return diverged
