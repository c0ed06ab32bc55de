"""Timing a few minibatches of stacks that share a device."""

from collections.abc import Sequence

from raybeam.config.keys import Config
from raybeam.runtime.backend import Backend
from raybeam.stacking.stack import Stack, check_stack, stack_backend
from raybeam.stacking.streams import overlapped
from raybeam.training.timing import Probe, TimedBatches, from_scratch, seconds_of


class StackProbe(Probe):
    """Each group is a stack, and all are trained at once. The first one is checked."""

    def pace(self, on_gpu: bool) -> float:
        stacks = [
            ([from_scratch(run.config) for run in runs], self.sample(runs[0]))
            for runs in self.groups
        ]
        configs, sample = stacks[0]
        backend = stack_backend(configs[0], on_gpu, self.compute.threads or 1)
        with backend.arithmetic():
            check_stack(configs, sample.dataset, backend)
        pairs = zip(self.groups, stacks, strict=True)
        work = sum(sample.work_of(run) for runs, (_, sample) in pairs for run in runs)
        return seconds_for_stacks(stacks, backend) / work


def seconds_for_stacks(
    stacks: Sequence[tuple[Sequence[Config], TimedBatches]], backend: Backend
) -> float:
    with backend.arithmetic():
        built = [(Stack(configs, sample.dataset, backend), sample) for configs, sample in stacks]
        return seconds_of(
            lambda: overlapped([sample.updates(stack) for stack, sample in built], backend.device),
            backend.device,
        )
