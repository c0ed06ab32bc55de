"""A search space as plain dicts, lists and text, whether it was written in YAML or in Python.

Numbers stay text until their key's type is known, so `1e-3` is a number and `no` is false, and
a dictionary gives the run ids of the command line.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from raybeam.config.keys import spell
from raybeam.errors import InputError
from raybeam.spaces.distributions import from_tune
from raybeam.spaces.space import MAX_RUNS
from raybeam.text import read_text

EXPECTED_KEYS = "expected lines such as `beam_size: [1, 2, 4]`."


class Text(str):
    """A key or a value that knows where in a file it was written."""

    path: Path
    line: int


class PlacedError(InputError):
    """Its message starts with a file and a line."""


@contextmanager
def at(text: object) -> Iterator[None]:
    """Give an InputError the place of this text, if it has one and the error has none yet."""
    try:
        yield
    except InputError as error:
        if isinstance(error, PlacedError) or not isinstance(text, Text):
            raise
        raise PlacedError(f"{text.path}:{text.line}: {error}") from None


def from_yaml(path: Path) -> dict[str, Any]:
    class Loader(yaml.BaseLoader):
        def construct_scalar(self, node: Any) -> Text:
            text = Text(node.value)
            text.path, text.line = path, node.start_mark.line + 1
            return text

        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            mapping, seen = super().construct_mapping(node, deep), set()
            for key, _ in self.construct_pairs(node):
                if key in seen:
                    raise PlacedError(f"{path}:{key.line}: {key} is given twice.")
                seen.add(key)
            return mapping

    source = read_text(path)
    try:
        if isinstance(document := yaml.load(source, Loader), dict):
            return document
        raise PlacedError(f"{path}:1: {EXPECTED_KEYS}")
    except yaml.MarkedYAMLError as error:
        line, problem = error.problem_mark.line if error.problem_mark else 0, error.problem
    except yaml.reader.ReaderError as error:
        line, problem = source.count("\n", 0, error.position), error.reason
    except (ValueError, OverflowError, RecursionError) as error:  # PyYAML lets these through
        line, problem = 0, str(error)
    raise PlacedError(f"{path}:{line + 1}: not valid YAML: {problem}")


def from_python(value: Any) -> Any:
    """None and functions stay as they are."""
    if type(value).__module__ == "ray.tune.search.sample":  # told without importing Ray
        value = from_tune(value)
    if isinstance(value, Mapping) and list(value) == ["grid_search"]:
        value = value["grid_search"]
    if isinstance(value, np.ndarray):
        value = value.tolist()

    if isinstance(value, Mapping):
        return {spell(key): from_python(value[key]) for key in value}
    if value is None or callable(value):
        return value
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        if len(value) > MAX_RUNS:
            raise InputError(f"A key has {len(value):,} values, and the limit is {MAX_RUNS:,}.")
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [from_python(item) for item in items]
    return fspath(value) if isinstance(value, PathLike) else spell(value)
