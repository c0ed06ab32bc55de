"""A hash of an object's live code, and of the values and the user's modules that the code reaches.

It reads code objects and not their files, so it follows what would run. What is installed counts
only by its name. Comments, line numbers and the names of files do not count.
"""

import ast
import copyreg
import dis
import hashlib
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType, NoneType
from typing import Any

Namespace = dict[str, Any]

SCALARS = NoneType, bool, int, float, complex, str, bytes
METHODS = FunctionType, classmethod, staticmethod, property
STAR_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
ALWAYS_INSTALLED = "raybeam", "torch", "numpy"  # also when they run from a checkout
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's variables are the user's, and not Python's or an installed package's."""
    package = str(namespace.get("__name__")).partition(".")[0]
    file = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    if package == "__main__" or not file:
        return package not in (*sys.stdlib_module_names, *ALWAYS_INSTALLED)
    is_packaged = re.search(r"[/\\](site|dist)-packages[/\\]|\.(so|pyd)$", str(file))
    return not (
        is_packaged or package in ALWAYS_INSTALLED or str(file).startswith(STANDARD_LIBRARY)
    )


def installed_name(value: Any) -> tuple[str, str] | None:
    """Return the installed module and the attribute of it that is this value, if there is one."""
    if value is os.environ:
        return "os", "environ"
    with suppress(Exception):  # the user's `__getattr__` may raise anything
        name = value.__name__
        for holder in value, type(getattr(value, "__self__", None)):  # as for `random.random`
            module = sys.modules.get(getattr(holder, "__module__", ""))
            if module and getattr(module, name, None) is value and not is_own(vars(module)):
                return module.__name__, name
    return None


def uncompiled(function: FunctionType) -> Any:
    """Return what `torch.compile` was given, if it made this function."""
    is_compiled = function.__globals__.get("__name__", "").startswith("torch._dynamo")
    return vars(function).get("_torchdynamo_orig_callable", function) if is_compiled else function


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from codes_in(constant) if isinstance(constant, CodeType) else ()


def shape_of(code: CodeType) -> tuple[Any, ...]:
    """Return what decides a code object's behaviour, without its place in a file."""
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags & STAR_FLAGS
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    constants = tuple(shape_of(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return *arguments, *names, code.co_code, code.co_exceptiontable, constants


def source_of(module: ModuleType) -> bytes:
    with suppress(OSError):
        return Path(vars(module).get("__file__") or "").read_bytes()
    return b""


class Reach:
    """Walks from an object, or from a file's code that has run in `namespace`, and hashes it all.

    Of a module, it takes the source and the members that some code or string names. If any code
    looks names up as it runs, it takes all members. A function's imports are carried out.
    """

    def __init__(self, root: Any, namespace: Namespace | None = None) -> None:
        self.definitions: list[FunctionType | type] = []  # the user's own
        self.modules: dict[str, ModuleType] = {}  # the user's own that are imported or held
        self.variables: dict[int, tuple[Namespace, Namespace]] = {}  # namespaces, and what is used
        self._hash, self._queue = hashlib.sha256(), deque[Any]()
        self._seen: dict[int, tuple[int, Any]] = {}  # holding a value keeps its id from reuse
        self._names: set[str] = set()
        self._write(root if namespace is None else self._read_code(root, namespace, has_run=True))
        while self._queue:
            self._write(self._parts(self._queue.popleft()))
            if not self._queue:
                self._write(tuple(self._named_members()))
        for name in sorted(self.modules):
            with suppress(SyntaxError, ValueError):  # the file is being edited
                self._write(ast.dump(ast.parse(source_of(self.modules[name]))))

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    @property
    def first_lines(self) -> set[tuple[str, int]]:
        """The file and line at which each of the user's functions begins."""
        codes = (one.__code__ for one in self.definitions if isinstance(one, FunctionType))
        return {(code.co_filename, code.co_firstlineno) for code in codes}

    def _write(self, value: Any) -> None:
        """Hash what cannot change at once. All else gets a number, and is taken apart later."""
        kind = type(value)
        if kind in SCALARS:
            data = value if kind is bytes else (hex if kind is int else ascii)(value).encode()
            self._hash.update(f"{kind.__name__}{len(data)}:".encode())
            self._hash.update(data)
            if kind is str and value.isidentifier():
                self._names.add(value)
        elif kind in (tuple, frozenset):
            self._hash.update(f"{kind.__name__}{len(value)}:".encode())
            for item in value if kind is tuple else sorted(value, key=_order):
                self._write(item)
        else:
            if id(value) not in self._seen:
                self._seen[id(value)] = len(self._seen), value
                self._queue.append(value)
            self._hash.update(f"#{self._seen[id(value)][0]}:".encode())

    def _parts(self, value: Any) -> tuple[Any, ...]:
        kind, torch = type(value), sys.modules.get("torch")
        if kind in (list, set):
            return kind, tuple(value) if kind is list else frozenset(value)
        if kind in (dict, MappingProxyType):
            return kind, *value.items()
        if isinstance(value, ModuleType):
            if is_own(vars(value)):
                self.modules[value.__name__] = value
            return kind, value.__name__
        if name := installed_name(value):
            return name
        if kind is FunctionType:
            plain = uncompiled(value)
            return self._function_parts(value) if plain is value else (plain,)
        if isinstance(value, type):
            self.definitions.append(value)
            members = vars(value).items()
            kept = ((k, v) for k, v in members if k[:2] != "__" or isinstance(v, METHODS))
            return value.__name__, value.__bases__, *kept
        if kind is CellType:
            with suppress(ValueError):  # the cell is empty
                return kind, value.cell_contents
        if isinstance(value, property):
            return kind, value.fget, value.fset
        if isinstance(value, cached_property):
            return kind, value.func
        if torch and isinstance(value, torch.Tensor) and not value.is_meta:
            numbers = value.detach().cpu().to_dense().contiguous().view(-1).view(torch.uint8)
            return kind, value.dtype, *value.shape, hashlib.sha256(numbers.numpy()).digest()
        if torch and isinstance(value, torch.ScriptFunction | torch.ScriptMethod):
            return kind, re.sub(r"___torch_mangle_\d+\.", "", value.code)
        return kind, *_state(value)

    def _function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        """Of an installed decorator's wrapper, only what it was given counts."""
        code, namespace = function.__code__, function.__globals__
        given = function.__defaults__, function.__kwdefaults__, function.__closure__
        if not is_own(namespace):
            return namespace.get("__name__"), code.co_qualname, *given
        self.definitions.append(function)
        loads = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
        used = {i.argval for c in codes_in(code) for i in dis.Bytecode(c) if i.opname in loads}
        if used & {"globals", "eval"}:
            texts = (text for c in codes_in(code) for text in c.co_consts if isinstance(text, str))
            used.update(re.findall(r"\w+", " ".join([*texts, *self._names])))
        with suppress(NameError):  # the annotations of options are evaluated
            options = (function.__annotations__.get(key) for key in _keyword_only(code))
            used.update(re.findall(r"\w+", " ".join(o for o in options if isinstance(o, str))))
        variables = self._take(namespace, {name for name in used if name[:2] != "__"})
        return *self._read_code(code, namespace), *given, *vars(function).items(), *variables

    def _read_code(
        self, code: CodeType, namespace: Namespace, has_run: bool = False
    ) -> tuple[Any, ...]:
        """Return the code's shape, and the user's modules that it imports."""
        modules = []
        for inner in codes_in(code):
            for name in _imports(inner, namespace.get("__package__")):
                if not (has_run and inner is code):
                    _import_if_own(name)
                if (module := sys.modules.get(name)) and is_own(vars(module)):
                    modules.append(module)
        return shape_of(code), *modules

    def _named_members(self) -> Iterator[Any]:
        for module in self.modules.values():
            members = {name: value for name, value in vars(module).items() if name[:2] != "__"}
            wanted = self._names & members.keys()
            if self._names & {"getattr", "vars", "__dict__"}:
                wanted |= {name for name in members if not inspect.ismodule(members[name])}
            _, taken = self.variables.get(id(vars(module)), ({}, {}))
            yield from self._take(vars(module), wanted - taken.keys())

    def _take(self, namespace: Namespace, names: set[str]) -> list[tuple[str, Any]]:
        found = [(name, namespace[name]) for name in sorted(names & namespace.keys())]
        self.variables.setdefault(id(namespace), (namespace, {}))[1].update(found)
        return found


def _keyword_only(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]


def _state(value: Any) -> tuple[Any, ...]:
    """Return what `pickle` would keep. An open file or a lock counts only by its type."""
    with suppress(Exception):
        reducer = copyreg.dispatch_table.get(type(value))
        recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return recipe, getattr(value, "__wrapped__", None)
        return *recipe[:3], *(tuple(items or ()) for items in recipe[3:5])
    with suppress(Exception):
        return getattr(value, "__wrapped__", None), *getattr(value, "__dict__", {}).items()
    return ()


def _order(item: Any) -> str:
    """A set's own order differs from process to process, and so do addresses."""
    return re.sub(r" at 0x\w+", "", repr(item))


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield each name that may be a module which the code imports, packages first."""
    steps = [step for step in dis.Bytecode(code) if step.opname != "EXTENDED_ARG"]
    names = []
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                names += [name, *(f"{name}.{member}" for member in members.argval or ())]
    if {"import_module", "__import__"} & set(code.co_names):
        names += [text for text in code.co_consts if isinstance(text, str)]
    for parts in (name.split(".") for name in names if not name.startswith("__main__")):
        yield from (".".join(parts[: n + 1]) for n in range(len(parts)))


def _import_if_own(name: str) -> None:
    with suppress(Exception, SystemExit):  # the plug-in fails in the same way, if it gets there
        spec = importlib.util.find_spec(package := name.partition(".")[0])
        assert spec is not None
        place = spec.origin if spec.has_location else None
        path = spec.submodule_search_locations
        if is_own({"__name__": package, "__file__": place, "__path__": path}):
            importlib.import_module(name)
