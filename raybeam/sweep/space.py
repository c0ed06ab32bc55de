"""Search spaces: the values that each key takes, from a YAML file and the command line."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from raybeam.errors import InputError, suggest
from raybeam.text import read_text, user_path
from raybeam.training.config import SHORTHANDS, Config, check_key, parse_value

MAX_RUNS = 100_000

Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Space:
    name: str
    grid: Grid

    @property
    def axes(self) -> list[str]:
        """The keys that take more than one value."""
        return [key for key, values in self.grid.items() if len(values) > 1]

    def override(self, grid: Grid) -> "Space":
        """Replace some keys' values. A preset or recipe replaces those of the keys that it sets."""
        filled = {
            key
            for shorthand, meanings in SHORTHANDS.items()
            for name in grid.get(shorthand, [])
            for key in meanings[name]
        }
        kept = {key: values for key, values in self.grid.items() if key not in filled}
        return Space(self.name, kept | grid)

    def configs(self) -> list[Config]:
        """Every combination of values."""
        if (size := math.prod(map(len, self.grid.values()))) > MAX_RUNS:
            raise InputError(f"The grid has {size:,} runs, and the limit is {MAX_RUNS:,}.")
        return [
            Config.resolve(dict(zip(self.grid, values, strict=True)))
            for values in itertools.product(*self.grid.values())
        ]


def built_in_spaces() -> dict[str, Path]:
    """The files of searchspaces/, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    folder = package / "searchspaces"
    if not folder.is_dir():  # a checkout
        folder = package.parent / "searchspaces"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_space(source: str) -> Space:
    """Load a built-in space by its name, or a YAML file."""
    built_in = built_in_spaces()
    path = built_in.get(source, user_path(source))
    if not path.exists():
        hint = suggest(source, [*built_in, *map(str, path.parent.glob("*.y*ml"))])
        raise InputError(f"{source}: no such file or built-in search space. {hint}")
    return Space(path.stem, _read_grid(path))


def parse_assignments(arguments: Sequence[str]) -> Grid:
    """Read the command line's KEY=VALUE[,VALUE...] arguments."""
    grid: Grid = {}
    for argument in arguments:
        key, equals, values = argument.partition("=")
        if not equals:
            raise InputError(f"Expected KEY=VALUE, such as beam_size=4, not {argument!r}.")
        _check_new_key(key, grid)
        grid[key] = _distinct(parse_value(key, value.strip()) for value in values.split(","))
    return grid


def _read_grid(path: Path) -> Grid:
    """Read YAML's nodes, not its values: nodes know their line, and keep a key given twice.

    Their text is left to each key's own type, so `1e-3` is a number and `no` is false.
    """
    text = read_text(path)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.reason}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}:1: expected lines such as `beam_size: [1, 2, 4]`.")

    grid: Grid = {}
    for key_node, value_node in root.value:
        with _located(path, key_node):
            key = _text(key_node)
            _check_new_key(key, grid)
            nodes = value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
            if not nodes:
                raise InputError(f"{key} has no values.")
        values = []
        for node in nodes:
            with _located(path, node):
                values.append(parse_value(key, _text(node)))
        grid[key] = _distinct(values)
    return grid


@contextmanager
def _located(path: Path, node: yaml.Node) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}:{node.start_mark.line + 1}: {error}") from None


def _check_new_key(key: str, grid: Grid) -> None:
    check_key(key)
    if key in grid:
        raise InputError(f"{key} is given twice.")


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError("Expected a value or a list of values, such as [1, 2, 4].")
    return str(node.value)


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
