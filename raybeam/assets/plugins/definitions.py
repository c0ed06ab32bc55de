"""The record of a plug-in's source: its functions and classes, without any variable's value."""

import __future__

import ast
import linecache
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from raybeam.assets.plugins.fingerprints import codes_in, installed_name, shape_of

Definition = ast.FunctionDef | ast.Lambda | ast.ClassDef
HEADER = "# The source that was trained. The values of variables are left out."


def record(definitions: Sequence[FunctionType | type]) -> str:
    """Return the definitions, last first, after the imports that they need.

    A definition is left out if its file no longer holds the code that runs.
    """
    functions = [one for one in definitions if isinstance(one, FunctionType)]
    classes = {one.__name__ for one in definitions if isinstance(one, type)}
    sources = {file: _Source(file) for file in {f.__code__.co_filename for f in functions}}
    found = {
        node: function.__globals__
        for function in reversed(functions)
        if (node := sources[function.__code__.co_filename].find(function.__code__, classes))
    }
    inner = {part for node in found for part in ast.walk(node) if part is not node}
    nodes = [_without_values(node) for node in found if node not in inner]
    nodes.sort(key=lambda node: isinstance(node, ast.ClassDef))
    imports = {line for node in nodes for line in _imports(node, found[node])}
    head = "\n".join([HEADER, "from __future__ import annotations", *sorted(imports)])
    return "\n\n\n".join([head, *map(ast.unparse, nodes)])


def are_alike(one: bytes, other: str) -> bool:
    """Whether two texts have the same statements, apart from their imports."""

    def statements(text: bytes | str) -> set[str]:
        body = ast.parse(text).body
        return {ast.dump(s) for s in body if not isinstance(s, ast.Import | ast.ImportFrom)}

    try:
        return statements(one) == statements(other)
    except (SyntaxError, ValueError):
        return False


class _Source:
    """A file or a notebook's cell as it is now, compiled in each way that Python may have."""

    def __init__(self, file: str) -> None:
        linecache.checkcache(file)
        self.tree, self.codes = ast.Module([], []), list[CodeType]()
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse("".join(linecache.getlines(file)))
            alone = [ast.Module([statement], []) for statement in self.tree.body]  # as in IPython
            for flags in 0, __future__.annotations.compiler_flag:
                for module in self.tree, *alone:
                    self.codes += codes_in(compile(module, file, "exec", flags))

    def find(self, code: CodeType, classes: set[str]) -> Definition | None:
        """Return the code's definition, or its class's if it is a method of one of `classes`."""
        alike = (c for c in self.codes if c.co_name == code.co_name)
        lines = {c.co_firstlineno for c in alike if shape_of(c) == shape_of(code)}
        lines = lines & {code.co_firstlineno} or lines
        for parent in ast.walk(self.tree) if lines else ():
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.FunctionDef | ast.Lambda) and _is_at(node, code, lines):
                    is_method = isinstance(parent, ast.ClassDef) and parent.name in classes
                    return parent if is_method and isinstance(parent, ast.ClassDef) else node
        return None


def _is_at(node: ast.FunctionDef | ast.Lambda, code: CodeType, lines: set[int]) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return node.name == code.co_name and first in lines
    columns = [c for _, _, c, end in code.co_positions() if end]  # a line may hold several lambdas
    return code.co_name == "<lambda>" and node.lineno in lines and node.body.col_offset in columns


def _without_values(node: Definition) -> Definition:
    for cls in (part for part in ast.walk(node) if isinstance(part, ast.ClassDef)):
        for statement in cls.body:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                statement.value = ast.Constant(...)
    return node


def _imports(node: ast.AST, namespace: dict[str, Any]) -> Iterator[str]:
    for name in {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}:
        if isinstance(value := namespace.get(name), ModuleType):
            yield f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
        elif place := installed_name(value):
            yield f"from {place[0]} import {place[1]}" + f" as {name}" * (name != place[1])
