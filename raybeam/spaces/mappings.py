"""Turning a Python dictionary into the YAML nodes of a search space, so that one parser reads both.

Numbers become the text that would be typed, which gives the run ids of the command line.
"""

from collections.abc import Collection, Mapping
from os import PathLike, fspath
from typing import Any

import numpy as np
import yaml

from raybeam.config import spell
from raybeam.errors import InputError
from raybeam.spaces.space import MAX_RUNS

TUNE_RANGES = {
    ("Float", "Uniform"): "uniform",
    ("Float", "LogUniform"): "loguniform",
    ("Integer", "Uniform"): "randint",
}
"""Our distributions, by the names of Tune's domain and sampler."""


def node_of(value: Any) -> yaml.Node:
    if type(value).__module__ == "ray.tune.search.sample":  # told without importing Ray
        value = _as_written(value)
    if isinstance(value, Mapping) and list(value) == ["grid_search"]:
        value = value["grid_search"]
    if isinstance(value, np.ndarray):
        value = value.tolist()

    if isinstance(value, Mapping):
        return yaml.MappingNode("", [(node_of(key), node_of(value[key])) for key in value])
    if value is None or callable(value):
        return yaml.ScalarNode("", value)
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        if len(value) > MAX_RUNS:
            raise InputError(f"A key has {len(value):,} values, and the limit is {MAX_RUNS:,}.")
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return yaml.SequenceNode("", [node_of(item) for item in items])
    return yaml.ScalarNode("", fspath(value) if isinstance(value, PathLike) else spell(value))


def _as_written(domain: Any) -> dict[str, list[Any]]:
    if (name := type(domain).__name__) == "Categorical":
        return {"choice": domain.categories}
    if kind := TUNE_RANGES.get((name, str(domain.sampler))):
        return {kind: [domain.lower, domain.upper]}
    raise InputError(
        "Of Tune's distributions, a sweep takes uniform, loguniform, randint and choice. "
        "For the others, give raybeam.trainable to a Tuner of your own."
    )
