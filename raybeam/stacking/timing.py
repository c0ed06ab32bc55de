"""Timing a few minibatches of stacks that share a device."""

from collections.abc import Sequence

from raybeam.config.keys import Config
from raybeam.runtime.backend import Backend
from raybeam.stacking.stack import Stack
from raybeam.stacking.streams import overlapped
from raybeam.training.timing import TimedBatches, from_scratch, seconds_of


def seconds_for_stacks(
    stacks: Sequence[tuple[Sequence[Config], TimedBatches]], backend: Backend
) -> float:
    with backend.arithmetic():
        built = [
            (Stack(list(map(from_scratch, configs)), sample.dataset, backend), sample)
            for configs, sample in stacks
        ]
        return seconds_of(
            lambda: overlapped([sample.updates(stack) for stack, sample in built], backend.device),
            backend.device,
        )
