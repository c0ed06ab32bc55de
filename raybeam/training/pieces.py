"""From the names of a model, task, strategy and loss to the things themselves, and their keys.

A piece's keyword-only parameters are keys of its own, such as `loss.gamma`.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from raybeam.errors import InputError
from raybeam.training import own_code

PIECES = "model", "task", "strategy", "loss"
BUILT_IN_WITH_KEYS = "transformer", "mixed"  # the others are planned without importing torch
SUPPLIED = "epoch", "epochs"  # to a strategy or loss that asks for them
KEY_TYPES = bool, int, float, str


def find(kind: str, name: str, task: str = "tagging") -> Callable[..., Any]:
    if own_code.is_own(name):
        return own_code.load(name)

    from raybeam.models.parsers import PARSERS
    from raybeam.models.taggers import MODELS
    from raybeam.models.transformer import Transformer
    from raybeam.search.losses import LOSSES
    from raybeam.search.strategies import STRATEGIES, mixed
    from raybeam.tasks.parsing import Parsing
    from raybeam.tasks.tagging import tagging

    built_in: dict[str, Mapping[str, Callable[..., Any]]] = {
        "model": {**(PARSERS if task == "parsing" else MODELS), "transformer": Transformer},
        "task": {"tagging": tagging, "parsing": Parsing},
        "strategy": {**STRATEGIES, "mixed": mixed},
        "loss": LOSSES,
    }
    return built_in[kind][name]


@cache
def keywords(kind: str, name: str) -> dict[str, inspect.Parameter]:
    """Its keyword-only parameters, and any that are supplied."""
    if not (own_code.is_own(name) or name in BUILT_IN_WITH_KEYS):
        return {}
    piece, found = find(kind, name), {}
    for key, parameter in inspect.signature(piece).parameters.items():
        if is_supplied(kind, key):
            found[key] = parameter
        elif parameter.kind is parameter.KEYWORD_ONLY:
            found[key] = parameter.replace(annotation=_evaluated(parameter, piece, f"{kind}.{key}"))
    return found


def is_supplied(kind: str, keyword: str) -> bool:
    return kind in ("strategy", "loss") and keyword in SUPPLIED


def _evaluated(parameter: inspect.Parameter, piece: Callable[..., Any], key: str) -> Any:
    """One annotation, as the others may name what is imported only for type checkers."""
    if not isinstance(annotation := parameter.annotation, str):
        return annotation
    try:
        return eval(annotation, vars(sys.modules[piece.__module__]))
    except NameError as error:
        raise InputError(f"The annotation of {key} cannot be read: {error}.") from None


def own_keys(names: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the pieces that are named, with their defaults where they are not given."""
    keys = {}
    for kind, name in names.items():
        for keyword, parameter in keywords(kind, name).items():
            if not is_supplied(kind, keyword):
                key = f"{kind}.{keyword}"
                keys[key] = _parse(key, given.get(key, parameter.default), parameter)
    return keys


def _parse(key: str, value: Any, parameter: inspect.Parameter) -> Any:
    """By its annotation, or else by the type of its default."""
    if value is parameter.empty:
        raise InputError(f"{key} has no default, so give it a value.")
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = type(parameter.default) if isinstance(parameter.default, KEY_TYPES) else str
    try:
        parsed = None if value is None else TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{key} {reason(error)}, not {value!r}.") from None
    except TypeError:  # pydantic knows no such type
        parsed = object()
    if not (parsed is None or isinstance(parsed, KEY_TYPES)):
        raise InputError(f"{key} must be a bool, an int, a float or a str, to be a key.")
    return parsed


def reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].split(",")[0].removeprefix("Input ")
