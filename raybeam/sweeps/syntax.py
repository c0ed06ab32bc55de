"""Parsing search spaces from YAML files and from KEY=VALUE arguments.

YAML is composed, not loaded, which keeps line numbers and duplicate keys for error messages. Each
value's text is then parsed by its key's type, so `1e-3` is a number and `no` is false.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from raybeam.config import check_key, parse_value
from raybeam.errors import InputError, suggest
from raybeam.sweeps.space import Grid, Space, Values
from raybeam.text import read_text, user_path

DIRECTIVES = "union", "exclude", "epochs_factor"
MAX_GRIDS = 1000
MAX_FACTOR = 2**31 - 1  # as for `epochs` itself


def parse_assignments(arguments: Sequence[str]) -> Values:
    """Read the command line's KEY=VALUE[,VALUE...] arguments."""
    values: Values = {}
    for argument in arguments:
        key, equals, texts = argument.partition("=")
        if not equals:
            raise InputError(f"Expected KEY=VALUE, such as beam_size=4, not {argument!r}.")
        _check_new_key(key, values)
        values[key] = _distinct(parse_value(key, text.strip()) for text in texts.split(","))
    return values


def load_space(source: str) -> Space:
    """Load a built-in space by its name, or a YAML file."""
    path = _find(source, Path())
    return Space(path.stem, _Reader(path).file())


def built_in_spaces() -> dict[str, Path]:
    """Return the files of searchspaces/ by name. In a wheel, that folder is inside the package."""
    package = Path(__file__).parents[1]
    folder = package / "searchspaces"
    if not folder.is_dir():  # a checkout
        folder = package.parent / "searchspaces"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _find(source: str, directory: Path) -> Path:
    built_in = built_in_spaces()
    path = built_in.get(source, directory / user_path(source))
    if not path.exists():
        hint = suggest(source, [*built_in, *map(str, path.parent.glob("*.y*ml"))])
        raise InputError(f"{source}: no such file or built-in search space. {hint}")
    return path


@dataclass(frozen=True)
class _Reader:
    path: Path
    within: tuple[Path | yaml.Node, ...] = ()  # the enclosing files and unions, to detect cycles

    def file(self) -> list[Grid]:
        text = read_text(self.path)
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{self.path}:{line}: not valid YAML: {error.problem}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise InputError(f"{self.path}:{line}: not valid YAML: {error.reason}") from None
        except (ValueError, OverflowError, RecursionError) as error:  # PyYAML lets these through
            raise InputError(f"{self.path}:1: not valid YAML: {error}") from None
        if root is None:
            raise InputError(f"{self.path}:1: expected lines such as `beam_size: [1, 2, 4]`.")
        return replace(self, within=(*self.within, self.path.resolve())).grids(root)

    def grids(self, node: yaml.Node) -> list[Grid]:
        """Read a mapping. Keys and exclusions next to a `union` apply to each of its members."""
        entries = self.entries(node, DIRECTIVES)
        members, exclusions, factors = (entries.pop(name, []) for name in DIRECTIVES)
        grids = [] if members else [Grid({})]
        for member in members:
            grids += self.member(member)
            with self.at(member):
                if len(grids) > MAX_GRIDS:
                    raise InputError(f"A union may hold at most {MAX_GRIDS:,} grids.")
        values, factor = self.values(entries), self.factor(factors, grids)
        excluded = tuple(self.values(self.entries(pattern)) for pattern in exclusions)
        return [
            Grid(g.override(values).values, g.exclusions + excluded, g.epochs_factor * factor)
            for g in grids
        ]

    def member(self, node: yaml.Node) -> list[Grid]:
        """Read a member of a union: an inline grid, or the name of another space."""
        with self.at(node):
            named = isinstance(node, yaml.ScalarNode)
            path = _find(_text(node), self.path.parent) if named else None
            if (path.resolve() if path else node) in self.within:
                raise InputError("This union holds itself.")
        reader = _Reader(path or self.path, (*self.within, node))
        return reader.file() if path else reader.grids(node)

    def entries(self, node: yaml.Node, also: Collection[str] = ()) -> dict[str, list[yaml.Node]]:
        """Split a mapping into lists by key. A single value counts as a list of one."""
        with self.at(node):
            if not isinstance(node, yaml.MappingNode):
                raise InputError("expected lines such as `beam_size: [1, 2, 4]`.")
        entries: dict[str, list[yaml.Node]] = {}
        for key_node, value in node.value:
            with self.at(key_node):
                key = _text(key_node)
                _check_new_key(key, entries, also)
                entries[key] = value.value if isinstance(value, yaml.SequenceNode) else [value]
                if not entries[key]:
                    raise InputError(f"{key} has no values.")
        return entries

    def values(self, entries: dict[str, list[yaml.Node]]) -> Values:
        return {key: _distinct(self.value(key, n) for n in nodes) for key, nodes in entries.items()}

    def value(self, key: str, node: yaml.Node) -> Any:
        with self.at(node):
            return parse_value(key, _text(node), self.path.parent)

    def factor(self, nodes: list[yaml.Node], grids: list[Grid]) -> int:
        """Read an `epochs_factor`, which multiplies those that the grids already have."""
        if not nodes:
            return 1
        most = MAX_FACTOR // max(grid.epochs_factor for grid in grids)
        with self.at(nodes[0]):
            text = _text(nodes[0])
            if len(nodes) > 1 or not text.isdecimal() or not 1 <= float(text) <= most:
                raise InputError(f"epochs_factor takes one whole number, from 1 to {most:,}.")
        return int(float(text))  # `int` refuses a text of thousands of digits, even of zeros

    @contextmanager
    def at(self, node: yaml.Node) -> Iterator[None]:
        """Prefix any InputError with the node's file and line."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}:{node.start_mark.line + 1}: {error}") from None


def _check_new_key(key: str, seen: Collection[str], also: Collection[str] = ()) -> None:
    check_key(key, also)
    if key in seen:
        raise InputError(f"{key} is given twice.")


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError("Expected a value or a list of values, such as [1, 2, 4].")
    return str(node.value)


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
