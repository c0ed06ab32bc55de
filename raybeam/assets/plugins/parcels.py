"""Copies of plug-ins, for Ray's workers and for checks that must leave the originals alone.

A copy brings what it uses of the user's modules, as they are in this process. So a worker needs
none of their files, and sees a value that was set after the import. Parcels are never stored.
"""

import functools
import io
import marshal
import pickle
import pkgutil
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self

import cloudpickle

from raybeam.assets import registry
from raybeam.assets.plugins.files import PluginFile, describe, using_plugins
from raybeam.assets.plugins.fingerprints import Reach, installed_name, is_own, uncompiled
from raybeam.assets.registry import Asset
from raybeam.errors import InputError

LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
CACHED_FUNCTION = type(functools.cache(print))
OF_A_MODULE = "__name__", "__file__", "__package__", "__path__"


@dataclass(frozen=True)
class Parcel:
    """Plug-ins are packed together, so that their copies share what they share."""

    content: bytes
    others: tuple[Asset, ...]  # such as word vectors, which Ray sends better as they are
    home: Path  # the working folder, from which a plug-in's relative paths start

    @classmethod
    def of(cls, files: Collection[Asset]) -> Self:
        """If the user's modules cannot be copied, the receiver imports its own, and checks them."""
        plugins = [file for file in files if isinstance(file, PluginFile)]
        others = tuple(file for file in files if not isinstance(file, PluginFile))
        copies = list(map(replace, plugins))  # of files that have yet to run
        try:
            with suppress(Exception):
                return cls(_by_value(copies, [p.reach() for p in plugins]), others, Path.cwd())
            return cls(cloudpickle.dumps((copies, None, [])), others, Path.cwd())
        except Exception as error:
            names = ", ".join(sorted(plugin.name.removesuffix(".py") for plugin in plugins))
            raise InputError(
                f"{names} cannot be sent to Ray's workers: {error}. Make that value inside the "
                "plug-in, or put the plug-in in a file and name it as FILE.py:NAME."
            ) from None

    def open(self) -> list[Any]:
        """Return new copies, in the state in which the plug-ins were packed, and the others."""
        try:
            plugins, modules, variables = pickle.loads(self.content)
        except Exception as error:
            raise InputError(f"A plug-in cannot be unpacked: {describe(error)}") from None
        for namespace, values in variables:
            namespace.update(values)
        for plugin in plugins:
            plugin.modules = modules or {}
            if modules is None and plugin.hash != plugin.identify().hash:
                raise InputError(
                    f"{plugin.name} uses a value that cannot be copied, so a worker imported your "
                    "modules itself, and they differ there. Make that value inside the plug-in."
                )
        return [*plugins, *self.others]

    @contextmanager
    def using(self, files: Collection[Asset]) -> Iterator[None]:
        """Use what `open` gave, in the sender's working folder if this machine has it."""
        registry.register(*files)
        plugins = [file for file in files if isinstance(file, PluginFile)]
        with using_plugins(plugins), chdir(self.home) if self.home.is_dir() else nullcontext():
            yield


def copies(plugins: Collection[PluginFile]) -> list[PluginFile]:
    """Return copies if there can be any, and else the plug-ins themselves."""
    with suppress(InputError):
        return Parcel.of(plugins).open()
    return list(plugins)


def for_decoding(plugins: Mapping[str, str]) -> list[PluginFile]:
    """Copy a run's model and task, so that later changes to the user's variables miss them."""
    names = (name for kind, name in plugins.items() if kind in ("model", "task"))
    return copies({registry.find(name, PluginFile) for name in names})


def _by_value(plugins: list[PluginFile], reaches: list[Reach]) -> bytes:
    modules = {name: module for reach in reaches for name, module in reach.modules.items()}
    used = [pair for reach in reaches for pair in reach.variables.values()]
    pickler = _Pickler(content := io.BytesIO(), modules.values())
    variables = [(pickler.globals_ref.setdefault(id(space), {}), values) for space, values in used]
    homes = {one.__module__ for reach in reaches for one in reach.definitions}
    with ExitStack() as stack:
        for name in homes - cloudpickle.list_registry_pickle_by_value():
            if (
                (module := sys.modules.get(name))
                and module.__name__ == name
                and is_own(vars(module))
            ):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler.dump((plugins, modules, variables))
    return content.getvalue()


@dataclass
class _Globals:
    """Unpickles as the variables of a module's copy, so that its functions share them."""

    module: ModuleType

    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (self.module,)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, modules: Iterable[ModuleType]) -> None:
        super().__init__(file)
        self.modules = set(modules)
        self.globals_ref.update({id(vars(module)): _Globals(module) for module in self.modules})

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and value in self.modules:
            header = {key: item for key, item in vars(value).items() if key in OF_A_MODULE}
            if "__path__" in header:
                header["__path__"] = list(header["__path__"])
            return ModuleType, (value.__name__,), header
        if not isinstance(value, type | FunctionType) and (name := installed_name(value)):
            return pkgutil.resolve_name, (":".join(name),)  # `random.random` must not be copied
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which errors need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, FunctionType) and (plain := uncompiled(value)) is not value:
            return next, (iter([plain]),)
        if type(value).__name__ == "ScriptFunction":
            return sys.modules["torch"].jit.load, (io.BytesIO(value.save_to_buffer()),)
        if type(value) in LOCKS:
            return LOCKS[type(value)], ()
        if type(value) is CACHED_FUNCTION and is_own(getattr(value.__wrapped__, "__globals__", {})):
            return _cached, (value.__wrapped__, value.cache_parameters())
        recipe = super().reducer_override(value)
        if isinstance(value, type) and recipe is not NotImplemented and len(recipe) > 2:
            # Given its tracking id, cloudpickle would overwrite the original class's members.
            make, (*arguments, _, extra), *rest = recipe
            return make, (*arguments, None, extra), *rest
        return recipe


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
