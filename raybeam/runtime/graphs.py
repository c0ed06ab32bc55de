"""A batch's whole rollout and backward pass as one CUDA graph, so that it costs one launch."""

import gc
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.encoding import Ints

Work = Callable[[], None]

Recorder = Callable[[Work], Work]
"""Does the work once, and returns what does it again."""


class GraphCache:
    """Records each kind of work when it is first done, and replays it from then on.

    Work must take its inputs from tensors that outlive it, and put its results in such tensors.
    """

    def __init__(self, split: DeviceSplit, device: torch.device, record: Recorder) -> None:
        self._split, self._device, self._record = split, device, record
        self._replays: dict[Hashable, Work] = {}
        self._rows: dict[int, Tensor] = {}  # a batch's sentence numbers, by their count

    def clear(self) -> None:
        self._replays.clear()

    def do(self, kind: Hashable, work: Work) -> None:
        if replay := self._replays.get(kind):
            replay()
        else:
            self._replays[kind] = self._record(work)

    def run(self, backward: Callable[[Batch], None], sentences: Ints) -> None:
        """Pad the batch to one of a few shapes. The sentences that pad it are empty."""
        size, steps = round_up(len(sentences)), round_up(int(self._split.lengths[sentences].max()))
        if size not in self._rows:
            self._rows[size] = torch.empty(size, dtype=torch.int64, device=self._device)
        send(np.pad(sentences, (0, size - len(sentences)), constant_values=-1), self._rows[size])
        rows = self._rows[size]
        self.do((size, steps), lambda: backward(self._split.batch_of_shape(rows, steps)))


def send(values: NDArray[Any], target: Tensor) -> None:
    """Queue a copy to the device. From memory that is not pinned, it might wait for the stream."""
    source = torch.from_numpy(values).to(target.dtype)
    target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)


def round_up(n: int) -> int:
    """Round up to 1, 2, 3, 4, 6, 8, 12, 16, 24, ..., so that few graphs are needed."""
    grain = 1 << max(n.bit_length() - 2, 0)
    return -(-n // grain) * grain


def without_capture(work: Work) -> Work:
    """A recorder for any device, whose replay is to do the work again."""
    work()
    return work


class CudaRecorder:
    """Captures work in graphs that share one memory pool, as they never run at the same time.

    They also share their stream's cuBLAS workspace, which torch frees with any graph that was
    captured on that stream. So they must be dropped all at once, and before others are captured.
    """

    def __init__(self) -> None:
        gc.collect()  # ends an earlier trainer's graphs
        self._graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()
        self._stream = torch.cuda.current_stream()
        if self._stream == torch.cuda.default_stream():  # which cannot be captured
            self._stream = torch.cuda.Stream()

    def __call__(self, work: Work) -> Work:
        if not self._graphs:  # a pool ends with its last graph
            self._pool = torch.cuda.graph_pool_handle()
        outer, graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
        self._stream.wait_stream(outer)
        with torch.cuda.stream(self._stream):
            work()  # libraries also set themselves up on first use, which a capture forbids
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                work()  # is recorded, and not run
        outer.wait_stream(self._stream)
        self._graphs.add(graph)
        return graph.replay
