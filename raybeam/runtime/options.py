"""The options that say how runs are computed. They are no part of a run id, and need no torch."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from raybeam.errors import InputError
from raybeam.runtime.host import usable_cores

if TYPE_CHECKING:
    from raybeam.config.keys import Config
    from raybeam.runtime.backend import Backend


@dataclass(frozen=True)
class ComputeOptions:
    """Each field is passed to `Backend.choose` as a keyword argument."""

    cuda_graphs: bool = False
    plain: bool = False
    threads: int = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.threads, int) and self.threads >= 1):
            raise InputError(f"--threads must be a whole number, at least 1, not {self.threads}.")

    def check_cores(self) -> None:
        """Refuse more threads than this machine has cores, as they would wait for each other."""
        if self.threads > (cores := usable_cores()):
            raise InputError(f"--threads is {self.threads}, but this machine allows only {cores}.")

    def backend(self, config: "Config", on_gpu: bool) -> "Backend":
        import torch

        from raybeam.runtime.backend import Backend

        return Backend.choose(config, torch.device("cuda" if on_gpu else "cpu"), **asdict(self))
