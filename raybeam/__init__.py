"""Beam-aware training in PyTorch, and the Ray Tune runner that studies it.

The public names are those of `raybeam.api`, which are offered here, and those of `raybeam.report`.
They are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.5.0"

if TYPE_CHECKING:
    from raybeam.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        may_be_public = name == "__all__" or not (name[0] == "_" or find_spec(f"raybeam.{name}"))
        if may_be_public and hasattr(api := import_module("raybeam.api"), name):
            return getattr(api, name)
        raise AttributeError(f"module 'raybeam' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*import_module("raybeam.api").__all__, *(n for n in globals() if n[:2] == "__")]
