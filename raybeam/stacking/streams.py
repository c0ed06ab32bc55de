"""Overlapping several pieces of work on one GPU, each on a stream of its own.

Processes that share a GPU take turns on it, whereas the streams of one process run at the same
time. Each piece has a thread, but only the thread whose turn it is runs. So no thread uses CUDA
while another captures a graph, which torch forbids, and nothing else needs a lock.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event, Semaphore
from typing import Any

import torch

MAX_STREAMS = 8
"""CUDA has so many queues to a GPU by default (CUDA_DEVICE_MAX_CONNECTIONS)."""

MAX_QUEUED = 16
"""The minibatches that a stream may have waiting. They keep it busy during the others' turns."""


class Turn:
    """Where a piece of work lets the others run. This one is for work that has no others."""

    def on_queued(self) -> None:
        """A minibatch has been queued on the stream."""

    def give_way(self) -> None:
        """Time has been spent on the host, and other streams may be running dry."""


def overlap(pieces: Sequence[Callable[[Turn], None]], device: torch.device) -> None:
    """Do all the pieces. If one raises, the others end at their next turn, and so does this."""
    if len(pieces) == 1:
        pieces[0](Turn())
        return
    streams, stopped = torch.get_device_module(device), Event()
    line = deque(Semaphore(0) for _ in pieces)

    def work(piece: Callable[[Turn], None], turn: _SharedTurn) -> None:
        try:
            turn.wait()
            with streams.stream(streams.Stream()):
                piece(turn)
        except _Stopped:
            pass
        except BaseException:
            stopped.set()
            raise
        finally:
            turn.leave()

    turns = [_SharedTurn(own, line, stopped, streams.Event) for own in line]
    line[0].release()
    with ThreadPoolExecutor(len(pieces)) as threads:
        try:
            for call in [threads.submit(work, *pair) for pair in zip(pieces, turns, strict=True)]:
                call.result()
        finally:
            stopped.set()  # as after Ctrl-C, which only this thread receives


class _Stopped(BaseException):
    pass


@dataclass
class _SharedTurn(Turn):
    """The turn goes round after every minibatch, so all streams get work even if launches block."""

    own: Semaphore
    line: deque[Semaphore]  # the first has the turn
    stopped: Event
    new_event: Callable[[], Any]
    queued: deque[Any] = field(default_factory=deque)  # an event behind each minibatch

    def on_queued(self) -> None:
        self.queued.append(self.new_event())
        self.queued[-1].record()
        self.give_way()
        if len(self.queued) > MAX_QUEUED:
            while not self.queued[0].query():  # `synchronize` would hold up the other threads
                self.give_way()
            self.queued.popleft()

    def give_way(self) -> None:
        self.line.rotate(-1)
        self.line[0].release()
        self.wait()

    def wait(self) -> None:
        self.own.acquire()
        if self.stopped.is_set():
            raise _Stopped

    def leave(self) -> None:
        self.queued.clear()  # destroying an event is a use of CUDA too
        self.line.popleft()
        if self.line:
            self.line[0].release()
