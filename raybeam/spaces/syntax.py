"""Parsing search spaces from YAML files, from dictionaries and from KEY=VALUE arguments.

YAML is composed, not loaded, which keeps line numbers and duplicate keys for error messages. Each
value's text is then parsed by its key's type, so `1e-3` is a number and `no` is false.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from raybeam.config import check_key, is_option, parse_value
from raybeam.config.components import reason
from raybeam.errors import InputError, quoted, suggest
from raybeam.spaces.distributions import KINDS, Distribution, Search
from raybeam.spaces.mappings import node_of
from raybeam.spaces.space import Grid, Space, Values, overridden
from raybeam.text import read_text, user_path

DIRECTIVES = "union", "exclude", "epochs_factor", "search"
SETTINGS = list(Search.model_fields)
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
    reader = _Reader(path, (path.resolve(),))
    return reader.space(path.stem, reader.root())


def space_of(mapping: Mapping[str, Any], name: str) -> Space:
    """Read a dictionary as a file in the working directory would be read."""
    return _Reader(Path()).space(name, node_of(mapping))


def one_run(values: Values) -> Space:
    """Return the space of `raybeam train`."""
    if axes := [key for key in values if len(values[key]) > 1]:
        raise InputError(f"train takes one value for {axes[0]}; use sweep for several.")
    return Space("train", [Grid(values)])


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

    def root(self) -> yaml.Node:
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
        return root

    def space(self, name: str, root: yaml.Node) -> Space:
        entries = self.entries(root, DIRECTIVES)
        blocks = entries.pop("search", [])
        search = self.search(blocks) if blocks else None
        inline = [nodes[0] for key, nodes in entries.items() if key not in DIRECTIVES]
        grids = self.grids(entries)
        sampled = [key for grid in grids for key in grid.distributions]
        if sampled and not search:
            with self.at(next((n for n in inline if isinstance(n, yaml.MappingNode)), root)):
                raise InputError(f"{sampled[0]} is sampled, so add `search: {{samples: 20}}`.")
        if search and not sampled:
            with self.at(blocks[0]):
                raise InputError(
                    "A search needs a distribution, such as `lr: {loguniform: [0.001, 0.1]}`. "
                    "To sample from a list, write `{choice: [8, 16]}`."
                )
        return Space(name, grids, search)

    def search(self, blocks: list[yaml.Node]) -> Search:
        with self.at(blocks[0]):
            if len(blocks) > 1 or not isinstance(blocks[0], yaml.MappingNode):
                raise InputError("Expected settings, as in `search: {samples: 20}`.")
        nodes: dict[str, yaml.Node] = {}
        for name_node, node in blocks[0].value:
            with self.at(name_node):
                if (name := _text(name_node)) not in Search.model_fields:
                    raise InputError(f"search has no {name!r}. {suggest(name, SETTINGS)}")
                if name in nodes or not isinstance(node, yaml.ScalarNode):
                    raise InputError(f"Give {name} once, with one value.")
            nodes[name] = node
        with self.at(blocks[0]):
            if "samples" not in nodes:
                raise InputError("Say how many samples to draw, as in `search: {samples: 20}`.")
        try:
            return Search.model_validate({name: _text(node) for name, node in nodes.items()})
        except ValidationError as error:
            with self.at(node := nodes[name := str(error.errors()[0]["loc"][0])]):
                raise InputError(f"{name} {reason(error)}, not {quoted(node.value)}.") from None

    def grids(self, entries: dict[str, list[yaml.Node]]) -> list[Grid]:
        """Read a mapping. Keys and exclusions next to a `union` apply to each of its members."""
        members, exclusions, factors, searches = (entries.pop(name, []) for name in DIRECTIVES)
        for block in searches:
            with self.at(block):
                raise InputError("A member of a union cannot have a search. Put it at the top.")
        grids = [] if members else [Grid({})]
        for member in members:
            grids += self.member(member)
            with self.at(member):
                if len(grids) > MAX_GRIDS:
                    raise InputError(f"A union may hold at most {MAX_GRIDS:,} grids.")
        values = {key: self.values_or_distribution(key, nodes) for key, nodes in entries.items()}
        factor = self.factor(factors, grids)
        excluded = tuple(self.values(self.entries(pattern)) for pattern in exclusions)
        is_built_in = self.path in built_in_spaces().values()
        suggested = values.keys() & {"recipe", "task"} if is_built_in else set()
        return [
            Grid(
                g.values, g.exclusions + excluded, g.epochs_factor * factor, g.suggested | suggested
            )
            for g in overridden(grids, values)
        ]

    def member(self, node: yaml.Node) -> list[Grid]:
        """Read a member of a union: an inline grid, or the name of another space."""
        with self.at(node):
            named = isinstance(node, yaml.ScalarNode)
            path = _find(_text(node), self.path.parent) if named else None
            if (path.resolve() if path else node) in self.within:
                raise InputError("This union holds itself.")
        reader = _Reader(path or self.path, (*self.within, path.resolve() if path else node))
        return reader.grids(reader.entries(reader.root() if path else node, DIRECTIVES))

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

    def values_or_distribution(self, key: str, nodes: list[yaml.Node]) -> list[Any]:
        if len(nodes) == 1 and isinstance(nodes[0], yaml.MappingNode):
            return [self.distribution(key, nodes[0])]
        return self.values({key: nodes})[key]

    def distribution(self, key: str, node: yaml.MappingNode) -> Distribution:
        with self.at(node):
            if len(node.value) != 1 or not isinstance(node.value[0][1], yaml.SequenceNode):
                raise InputError(
                    "Expected a value or a list, or a distribution: {uniform: [0, 1]}."
                )
            kind, nodes = _text(node.value[0][0]), node.value[0][1].value
            if kind not in KINDS:
                raise InputError(f"Unknown distribution {quoted(kind)}. {suggest(kind, KINDS)}")
            if not nodes:
                raise InputError(f"{key} has no values.")
            if kind != "choice":
                return _range(key, kind, [_text(bound) for bound in nodes])
        return Distribution(kind, tuple(self.values({key: nodes})[key]))

    def value(self, key: str, node: yaml.Node) -> Any:
        with self.at(node):
            is_object = isinstance(node, yaml.ScalarNode) and not isinstance(node.value, str)
            return parse_value(key, node.value if is_object else _text(node), self.path.parent)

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
        """Prefix any InputError with the node's file and line, if it is from a file."""
        try:
            yield
        except InputError as error:
            if node.start_mark is None:
                raise
            raise InputError(f"{self.path}:{node.start_mark.line + 1}: {error}") from None


def _range(key: str, kind: str, texts: list[str]) -> Distribution:
    """Check a distribution between two bounds, and that its key can take all that lies between."""
    number, numbers = (int, "whole numbers") if kind == "randint" else (float, "numbers")
    try:
        low, high = map(number, texts)
    except ValueError:
        raise InputError(f"{kind} takes two {numbers}, the lower and the upper bound.") from None
    if not -(2**63) < low < high < 2**63:
        raise InputError(f"{kind} takes two finite bounds, and the lower one first.")
    if kind == "loguniform" and low <= 0:
        raise InputError("loguniform needs a lower bound above 0.")
    distribution = Distribution(kind, (low, high))
    if not is_option(key):  # an option's type is known only with its component
        value_type = type(parse_value(key, texts[0]))
        if value_type not in (number, float):
            kinds = "randint or choice" if value_type is int else "choice"
            raise InputError(f"{key} cannot be drawn from {kind}. Use {kinds}.")
        parse_value(key, distribution.span()[-1])
    return distribution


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
