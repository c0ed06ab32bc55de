"""An object as a plug-in, such as a function in a notebook. The object itself is what runs."""

import inspect
import keyword
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from raybeam.assets import registry
from raybeam.assets.plugins import definitions
from raybeam.assets.plugins.files import PluginFile, short_hash
from raybeam.assets.plugins.fingerprints import Reach, installed_name


@dataclass(eq=False)
class PluginObject(PluginFile):
    """Takes the place of a file. Its `text` is only a record, and is never run."""

    target: Any = None

    @classmethod
    def of(cls, component: Callable[..., Any]) -> Self:
        return cls(f"{name_of(component)}.py", "", target=component).identify()

    def identify(self) -> Self:
        reach, source = self.reach(), ""
        if installed_name(self.target):  # an upgrade may change the plug-in itself
            with suppress(OSError, TypeError):
                source = inspect.getsource(self.target)
        self.hash = short_hash(source + reach.digest)
        self.text, self.lines = definitions.record(reach.definitions), reach.first_lines
        return self

    def reach(self) -> Reach:
        return Reach(self.target)

    def load(self, attribute: str) -> Any:
        return self.target


def stored_name(kind: str, component: Callable[..., Any]) -> str:
    """Register the object, and return the name by which runs refer to it."""
    registry.register(plugin := PluginObject.of(component))
    if (name := name_of(component)) == "anonymous":  # a run may have two lambdas
        plugin.name = f"{kind}.py"
    return f"{plugin.name}:{name}@{plugin.hash}"


def name_of(thing: Any) -> str:
    if isinstance(thing, partial):
        return f"partial_{name_of(thing.func)}"
    name = getattr(thing, "__name__", type(thing).__name__.lower())
    is_name = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    return name if is_name else "anonymous"
