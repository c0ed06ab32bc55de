"""The grammar of search spaces: in YAML files, in dictionaries and as KEY=VALUE arguments."""

from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from raybeam.config.keys import check_key, is_option, parse_value
from raybeam.config.options import refusal
from raybeam.errors import InputError, quoted, suggest
from raybeam.spaces.distributions import KINDS, Distribution, Search
from raybeam.spaces.documents import EXPECTED_KEYS, Text, at, from_python, from_yaml
from raybeam.spaces.references import read_value
from raybeam.spaces.space import Grid, Space, Values, overridden
from raybeam.text import user_path

DIRECTIVES = "union", "exclude", "epochs_factor", "search"
MAX_GRIDS = 1000
MAX_FACTOR = 2**31 - 1  # as for `epochs` itself


def parse_assignments(arguments: Sequence[str]) -> Values:
    """Read the command line's KEY=VALUE[,VALUE...] arguments."""
    values: Values = {}
    for argument in arguments:
        key, equals, texts = argument.partition("=")
        if not equals:
            raise InputError(f"Expected KEY=VALUE, such as beam_size=4, not {argument!r}.")
        if key in values:
            raise InputError(f"{key} is given twice.")
        values[key] = _values(key, [text.strip() for text in texts.split(",")])
    return values


def load_space(source: str) -> Space:
    """Load a built-in space by its name, or a YAML file."""
    path = _find(source)
    return _space(path.stem, from_yaml(path), within=[path.resolve()])


def space_of(mapping: Mapping[str, Any], name: str) -> Space:
    """Read a dictionary as a file in the working directory would be read."""
    return _space(name, from_python(mapping), within=[])


def one_run(values: Values) -> Space:
    """Return the space of `raybeam train`."""
    if axes := [key for key in values if len(values[key]) > 1]:
        raise InputError(f"train takes one value for {axes[0]}; use sweep for several.")
    return Space("train", [Grid(values)])


def built_in_spaces() -> dict[str, Path]:
    """Return the files of searchspaces/ by name. In a wheel, that folder is inside the package."""
    package = Path(str(resources.files("raybeam")))
    folder = (package if (package / "searchspaces").is_dir() else package.parent) / "searchspaces"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _find(source: str) -> Path:
    built_in = built_in_spaces()
    path = built_in.get(source, _folder_of(source) / user_path(source))
    if not path.exists():
        hint = suggest(source, [*built_in, *map(str, path.parent.glob("*.y*ml"))])
        raise InputError(f"{source}: no such file or built-in search space. {hint}")
    return path


def _space(name: str, block: Any, within: list[Path]) -> Space:
    entries = _entries(block, DIRECTIVES)
    written = {key: key for key in entries}  # finds a key's place by its name
    with at(written.get("search")):
        search = _search(entries.pop("search")) if "search" in entries else None
    grids = _grids(entries, within)
    sampled = [key for grid in grids for key in grid.distributions]
    if sampled and not search:
        with at(written.get(sampled[0]) or written["union"]):
            raise InputError(f"{sampled[0]} is sampled, so add `search: {{samples: 20}}`.")
    if search and not sampled:
        with at(written["search"]):
            raise InputError(
                "A search needs a distribution, such as `lr: {loguniform: [0.001, 0.1]}`. "
                "To sample from a list, write `{choice: [8, 16]}`."
            )
    return Space(name, grids, search)


def _search(blocks: list[Any]) -> Search:
    if len(blocks) > 1 or not isinstance(settings := blocks[0], dict):
        raise InputError("Expected settings, as in `search: {samples: 20}`.")
    for name in settings:
        if name not in Search.model_fields:
            with at(name):
                raise InputError(f"search has no {name!r}. {suggest(name, Search.model_fields)}")
    if "samples" not in settings:
        raise InputError("Say how many samples to draw, as in `search: {samples: 20}`.")
    try:
        return Search.model_validate({str(name): str(text) for name, text in settings.items()})
    except ValidationError as error:
        with at(settings[name := error.errors()[0]["loc"][0]]):
            raise refusal(str(name), error) from None


def _grids(entries: dict[str, list[Any]], within: list[Path]) -> list[Grid]:
    """Keys and exclusions next to a `union` apply to each of its members."""
    grids, values, excluded, factor = [Grid({})], {}, tuple[Values, ...](), 1
    for key in sorted(entries, key=lambda key: key != "union"):  # the factor needs the members
        items = entries[key]
        with at(key):
            if key == "union":
                grids = _union(items, within)
            elif key == "exclude":
                excluded = tuple(map(_exclusion, items))
            elif key == "epochs_factor":
                factor = _factor(items, most=MAX_FACTOR // max(g.epochs_factor for g in grids))
            elif key == "search":
                raise InputError("A member of a union cannot have a search. Put it at the top.")
            elif len(items) == 1 and isinstance(items[0], dict):
                values[str(key)] = [_distribution(key, items[0])]
            else:
                values[str(key)] = _values(key, items)
    is_built_in = within and within[-1] in map(Path.resolve, built_in_spaces().values())
    suggested = values.keys() & {"recipe", "task"} if is_built_in else set()
    return [
        Grid(g.values, g.exclusions + excluded, g.epochs_factor * factor, g.suggested | suggested)
        for g in overridden(grids, values)
    ]


def _union(members: list[Any], within: list[Path]) -> list[Grid]:
    """A member is an inline grid, or names another space. `within` are the files around it."""
    grids = []
    for member in members:
        with at(member):
            if not isinstance(member, str):
                grids += _grids(_entries(member, DIRECTIVES), within)
            elif (path := _find(member)).resolve() in within:
                raise InputError("This union holds itself.")
            else:
                grids += _grids(_entries(from_yaml(path), DIRECTIVES), [*within, path.resolve()])
            if len(grids) > MAX_GRIDS:
                raise InputError(f"A union may hold at most {MAX_GRIDS:,} grids.")
    return grids


def _exclusion(block: Any) -> Values:
    return {str(key): _values(key, items) for key, items in _entries(block).items()}


def _factor(items: list[Any], most: int) -> int:
    text = str(items[0])
    if len(items) > 1 or not text.isdecimal() or not 1 <= float(text) <= most:
        raise InputError(f"epochs_factor takes one whole number, from 1 to {most:,}.")
    return int(float(text))  # `int` refuses a text of thousands of digits, even of zeros


def _entries(block: Any, also: Collection[str] = ()) -> dict[str, list[Any]]:
    """Check a mapping's keys. A single value counts as a list of one."""
    if not isinstance(block, dict):
        with at(block):
            raise InputError(EXPECTED_KEYS)
    for key, value in block.items():
        with at(key):
            check_key(key, also)
            if value == []:
                raise InputError(f"{key} has no values.")
    return {key: value if isinstance(value, list) else [value] for key, value in block.items()}


def _values(key: str, items: list[Any]) -> list[Any]:
    values = []
    for item in items:
        with at(item if isinstance(item, Text) else key):
            if isinstance(item, list | dict):
                raise InputError("Expected a value or a list of values, such as [1, 2, 4].")
            given = str(item) if isinstance(item, Text) else item
            values.append(read_value(key, given, _folder_of(item)))
    return list(dict.fromkeys(values))


def _distribution(key: str, block: dict[str, Any]) -> Distribution:
    match list(block.items()):
        case [(kind, list())] if kind not in KINDS:
            raise InputError(f"Unknown distribution {quoted(kind)}. {suggest(kind, KINDS)}")
        case [(_, [])]:
            raise InputError(f"{key} has no values.")
        case [("choice", list(items))]:
            return Distribution("choice", tuple(_values(key, items)))
        case [(kind, list(bounds))]:
            return _range(key, str(kind), list(map(str, bounds)))
    raise InputError("Expected a value or a list, or a distribution: {uniform: [0, 1]}.")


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


def _folder_of(text: object) -> Path:
    """A path in a file starts from that file's folder."""
    return text.path.parent if isinstance(text, Text) else Path()
