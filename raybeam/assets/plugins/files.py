"""Plug-ins that users name as `path/FILE.py:NAME`, and that runs store as `FILE.py:NAME@HASH`."""

import hashlib
import linecache
import re
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

from raybeam.assets import registry
from raybeam.assets.plugins import definitions
from raybeam.assets.plugins.fingerprints import Reach, is_own, source_of
from raybeam.errors import InputError, suggest
from raybeam.text import read_text, user_path

PLUGIN_NAME = re.compile(r"([^/\\]+\.py):(\w+)@([0-9a-f]{12})")
MODULE_PREFIX = "raybeam_plugin_"


@dataclass(eq=False)
class PluginFile:
    name: str  # without a folder
    text: str
    path: str = ""  # absolute, on the machine that read the file; the module's `__file__`
    hash: str = ""
    imported: str = ""  # the record of what it uses of the user's modules
    lines: set[tuple[str, int]] = field(default_factory=set)  # where the functions it uses begin
    modules: dict[str, ModuleType] = field(default_factory=dict)  # those that a copy brings along
    is_new: bool = True  # whether no call has trained with it yet

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path.name, text := read_text(path), str(path.absolute()), short_hash(text))

    def identify(self) -> Self:
        """Run the file, and let the hash follow the user's modules that it imports, if any."""
        if any(source_of(module) != source for module, source in _helpers.items()):
            for module in _helpers:
                sys.modules.pop(module.__name__, None)
            _helpers.clear()
        before = set(sys.modules)
        reach = self.reach()
        for name in sys.modules.keys() - before if reach.modules else ():
            namespace = getattr(module := sys.modules[name], "__dict__", {})
            if "__file__" in namespace and is_own(namespace) and MODULE_PREFIX not in name:
                _helpers[module] = source_of(module)
        if reach.modules:
            self.hash, self.lines = short_hash(self.text + reach.digest), reach.first_lines
            self.imported = definitions.record(reach.definitions)
        return self

    def claim(self) -> None:
        """A stored name that is given again must still stand for what its hash was made from."""
        if not self.is_new and replace(self).identify().hash != self.hash:
            raise InputError(
                f"{self.name} has changed since it was named. Give the plug-in itself."
            )
        self.is_new = False

    def reach(self) -> Reach:
        namespace = vars(self._module)  # comes first, since it explains a syntax error
        return Reach(self._code(), namespace)

    def records(self) -> dict[str, str]:
        """Return the source that a model's folder keeps, by file name."""
        imported = {f"{self.name[:-3]}.imported.py": self.imported} if self.imported else {}
        return {self.name: self.text} | imported

    def load(self, attribute: str) -> Any:
        if not callable(plugin := getattr(module := self._module, attribute, None)):
            members = vars(module).items()
            defined = [n for n, x in members if getattr(x, "__module__", "") == module.__name__]
            hint = suggest(attribute, defined)
            raise InputError(f"{self.name} has no function or class {attribute}. {hint}")
        return plugin

    def _code(self) -> CodeType:
        return compile(self.text, self.name, "exec")

    @cached_property
    def _module(self) -> ModuleType:
        name = MODULE_PREFIX + short_hash(self.text)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = self.path
        linecache.cache[self.name] = 0, None, self.text.splitlines(keepends=True), self.name
        try:
            with _importing(self.modules):
                exec(self._code(), vars(module))
        except SyntaxError as error:
            raise InputError(f"{error.filename}:{error.lineno}: {error.msg}") from None
        except SystemExit as error:
            advice = 'Put what a script does under `if __name__ == "__main__":`.'
            raise InputError(f"{describe(error)} {advice}") from None
        except Exception as error:
            raise InputError(describe(error)) from None
        return module


_helpers: dict[ModuleType, bytes] = {}
"""The modules that files were the first to import, with their source. An edit imports them anew."""


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def is_plugin(name: str) -> bool:
    return bool(PLUGIN_NAME.fullmatch(name))


def split_name(stored: str) -> tuple[str, str, str]:
    """Return a stored name's file, attribute and hash."""
    return PLUGIN_NAME.findall(stored)[0]


def stored_name(reference: str, relative_to: Path) -> str:
    """Register the file of `path/FILE.py:NAME`, and run it so that its errors show at once."""
    location, _, attribute = reference.rpartition(":")
    if not (location.endswith(".py") and attribute.isidentifier()):
        raise InputError(f"Name a plug-in as FILE.py:NAME, not {reference!r}.")
    registry.register(file := PluginFile.read(relative_to / user_path(location)).identify())
    file.load(attribute)
    return f"{file.name}:{attribute}@{file.hash}"


def check_file_names(names: Iterable[str]) -> None:
    """One run's files need different names, since its model's folder keeps a copy of each."""
    hashes: dict[str, str] = {}
    for file_name, _, digest in map(split_name, names):
        if hashes.setdefault(file_name, digest) != digest:
            raise InputError(f"Two different files are both named {file_name}. Rename one.")


def load_plugin(stored: str) -> Any:
    return registry.find(stored, PluginFile).load(split_name(stored)[1])


@contextmanager
def using_plugins(files: Collection[PluginFile]) -> Iterator[None]:
    """Inside the block, these stand for their hashes, and imports find the modules they brought."""
    modules = {name: module for file in files for name, module in file.modules.items()}
    with registry.using(files), _importing(modules):
        yield


def place_of(error: BaseException) -> str | None:
    """Return `FILE:LINE` for the last line of a plug-in that the error passed through."""
    lines = {line for file in registry.loaded(PluginFile) for line in file.lines}
    places = [
        f"{Path(frame.f_code.co_filename).name}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
        or (frame.f_code.co_filename, frame.f_code.co_firstlineno) in lines
    ]
    return places[-1] if places else None


def describe(error: BaseException) -> str:
    """Return the error's message, after its place in a plug-in if it has one."""
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, SystemExit):
        message = f"The plug-in called sys.exit({error.code!r}), but it must return or raise."
    return f"{place}: {message}" if (place := place_of(error)) else message


@contextmanager
def _importing(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules.keys() - before.keys():
            sys.modules.pop(name, None)
        sys.modules.update(before)
