"""The options that say how runs are computed. They are no part of a run id, and need no torch."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from raybeam.errors import InputError
from raybeam.runtime.host import usable_cores

if TYPE_CHECKING:
    from raybeam.config.keys import Config
    from raybeam.runtime.backend import Backend


@dataclass(frozen=True)
class ComputeOptions:
    cuda_graphs: bool = False
    plain: bool = False
    threads: int | None = None  # by default, each command shares out its cores

    def __post_init__(self) -> None:
        if not (self.threads is None or (isinstance(self.threads, int) and self.threads >= 1)):
            raise InputError(f"--threads must be a whole number, at least 1, not {self.threads}.")

    def check_cores(self) -> None:
        """Refuse more threads than this machine has cores, as they would wait for each other."""
        if self.threads and self.threads > (cores := usable_cores()):
            raise InputError(f"--threads is {self.threads}, but this machine allows only {cores}.")

    def with_threads(self, default: int) -> Self:
        return replace(self, threads=self.threads or default)

    def backend(self, config: "Config", on_gpu: bool) -> "Backend":
        import torch

        from raybeam.runtime.backend import Backend

        device = torch.device("cuda" if on_gpu else "cpu")
        return Backend.choose(config, device, self.cuda_graphs, self.plain, self.threads or 1)
