"""Overlapping several pieces of work on one GPU, each on a stream of its own.

Processes that share a GPU take turns on it, whereas the streams of one process run at the same
time. The pieces are generators, so none uses CUDA while another captures a graph.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch

T = TypeVar("T")

MAX_STREAMS = 8
"""CUDA has so many queues to a GPU by default (CUDA_DEVICE_MAX_CONNECTIONS)."""

MAX_QUEUED = 16
"""The steps that a stream may have waiting. They keep it busy during the others' turns."""


def overlapped(pieces: Sequence[Iterator[T]], device: torch.device) -> Iterator[T]:
    """Take a step of each piece in turn. One whose stream is full is passed over."""
    if len(pieces) == 1:
        yield from pieces[0]
        return
    library = torch.get_device_module(device)
    library.synchronize()  # the new streams would not wait for what is queued already
    line = deque((piece, library.Stream(), deque[Any]()) for piece in pieces)
    while line:
        piece, stream, queued = turn = line.popleft()
        if len(queued) > MAX_QUEUED and queued[0].query():
            queued.popleft()
        if len(queued) <= MAX_QUEUED:
            with library.stream(stream):
                try:
                    item = next(piece)
                except StopIteration:
                    continue
                queued.append(library.Event())
                queued[-1].record()
            yield item
        line.append(turn)
