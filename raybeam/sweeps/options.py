"""How and where runs are computed. None of these options is part of a run id."""

from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

from raybeam.errors import InputError, quoted, suggest
from raybeam.runtime.host import usable_cores

if TYPE_CHECKING:
    from raybeam.config.keys import Config
    from raybeam.runtime.backend import Backend

MAX_WAIT_MINUTES = 30.0
TRACKERS = "mlflow", "wandb"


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

    def backend(self, config: "Config", on_gpu: bool, stacked: bool = False) -> "Backend":
        import torch

        from raybeam.runtime.backend import Backend

        device = torch.device("cuda" if on_gpu else "cpu")
        if stacked:
            return Backend.for_stack(config, device, self.threads)
        return Backend.choose(config, device, **asdict(self))


@dataclass(frozen=True)
class Placement:
    """Where a sweep's trials run, and where they are tracked."""

    address: str | None = None  # of a Ray cluster; by default, a private Ray is started
    gpus_per_trial: float | None = None  # by default, chosen from the GPUs' memory
    max_concurrent: int | None = None
    max_wait: float = MAX_WAIT_MINUTES  # while no machine can take a trial
    track: str | None = None  # one of TRACKERS
    stack: int | str | None = None  # the most runs in a stack, or auto

    def __post_init__(self) -> None:
        if not 0 <= (self.gpus_per_trial or 0) <= 1:
            raise InputError(f"--gpus-per-trial must be from 0 to 1, not {self.gpus_per_trial:g}.")
        if self.max_concurrent is not None and self.max_concurrent < 1:
            raise InputError(f"--max-concurrent must be at least 1, not {self.max_concurrent}.")
        if not self.max_wait >= 0:
            raise InputError(f"--max-wait must be 0 or more minutes, not {self.max_wait:g}.")
        if not (self.stack in (None, "auto") or (isinstance(self.stack, int) and self.stack >= 1)):
            expected = "auto or a whole number from 1"
            raise InputError(f"--stack must be {expected}, not {quoted(self.stack)}.")
        if self.track not in (None, *TRACKERS):
            raise InputError(
                f"Unknown tracker {self.track!r}. {suggest(str(self.track), TRACKERS)}"
            )
        if self.track and not find_spec(self.track):
            raise InputError(f"--track {self.track} needs its package: pip install {self.track}")

    @property
    def is_private(self) -> bool:
        return self.address in (None, "", "local")
