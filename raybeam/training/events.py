"""What training tells whoever follows it.

Training is a generator of these events. So it goes on only while someone asks for the next one, and
closing the generator stops it. A trial sends the same objects to its sweep.
"""

from dataclasses import dataclass

from raybeam.config.run import Run
from raybeam.store.schema import Row


class Event:
    pass


@dataclass(frozen=True)
class Notice(Event):
    """There is something that the user should know."""

    text: str


@dataclass(frozen=True)
class Started(Event):
    """A run begins, or resumes from its checkpoint."""

    run: Run
    place: str  # the host, and the GPU if there is one
    epochs_done: int


@dataclass(frozen=True)
class Due(Event):
    """These epochs are stored, and another is due. This is where a scheduler stops a run."""

    run: Run
    epochs: list[Row]


@dataclass(frozen=True)
class Updated(Event):
    """A minibatch has been trained on, or queued on a GPU."""

    share: float  # of the epoch


@dataclass(frozen=True)
class EpochStored(Event):
    run: Run
    row: Row  # of `epochs/`


@dataclass(frozen=True)
class Paused(Event):
    """A run waits for another trial."""

    run: Run


@dataclass(frozen=True)
class Ended(Event):
    run: Run
    row: Row  # of `runs/`
