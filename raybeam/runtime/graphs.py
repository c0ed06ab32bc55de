"""A batch's whole rollout and backward pass as one CUDA graph, so that it costs one launch."""

import gc
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.encoding import Ints

Work = Callable[[], None]


class GraphCache:
    """Pads batches to a few shapes, records `backward` once for each, and replays it.

    `backward` must add its results in place to tensors that outlive it. The sentences that pad a
    batch are empty and add nothing, and the warm-up before a recording uses only those.
    """

    def __init__(
        self, split: DeviceSplit, device: torch.device, record: Callable[[Work], Work]
    ) -> None:
        self._split, self._device, self._record = split, device, record
        self._recorded: dict[tuple[int, int], tuple[Tensor, Work]] = {}

    def clear(self) -> None:
        self._recorded.clear()

    def run(self, backward: Callable[[Batch], None], sentences: Ints) -> None:
        size, steps = round_up(len(sentences)), round_up(int(self._split.lengths[sentences].max()))
        if (size, steps) not in self._recorded:
            rows = torch.full((size,), -1, device=self._device)
            replay = self._record(lambda: backward(self._split.gather(rows, steps)))
            self._recorded[size, steps] = rows, replay
        static_rows, replay = self._recorded[size, steps]
        filled = np.pad(sentences, (0, size - len(sentences)), constant_values=-1)
        static_rows.copy_(torch.from_numpy(filled), non_blocking=True)
        replay()


def round_up(n: int) -> int:
    """Round up to 1, 2, 3, 4, 6, 8, 12, 16, 24, ..., so that few graphs are needed."""
    grain = 1 << max(n.bit_length() - 2, 0)
    return -(-n // grain) * grain


class CudaRecorder:
    """Captures work in graphs that share their memory, as they never run at the same time."""

    def __init__(self) -> None:
        gc.collect()  # or an earlier run's graphs might be destroyed in the middle of a capture
        self._pool = torch.cuda.graph_pool_handle()
        self._latest: torch.cuda.CUDAGraph | None = None  # the pool ends with its last graph
        self._stream = torch.cuda.Stream()

    def __call__(self, work: Work) -> Work:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(2):  # libraries set themselves up on first use, which a capture forbids
                work()
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
            work()
        self._latest = graph
        return graph.replay
