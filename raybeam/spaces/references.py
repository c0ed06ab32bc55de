"""Reading a value as a user gives it. What it refers to is loaded, and gets its stored name."""

from pathlib import Path
from typing import Any

from raybeam.assets import encoders, vectors
from raybeam.assets.plugins import files, objects
from raybeam.config.components import BUILT_IN, KINDS
from raybeam.config.keys import is_none, parse_value
from raybeam.errors import InputError, quoted
from raybeam.store.models import inits


def read_value(key: str, value: Any, relative_to: Path = Path()) -> Any:
    """This may run the user's file, or download an encoder. A path starts from `relative_to`."""
    if key in KINDS and not isinstance(value, str):
        return _name_of_object(key, value)
    if key in KINDS and (":" in value or value.endswith(".py")) and not files.is_plugin(value):
        return files.stored_name(value, relative_to)
    if key == "encoder" and not is_none(key, value):
        return encoders.stored_name(str(value), relative_to)
    if key == "vectors" and not is_none(key, value):
        if not (value and isinstance(value, str)):
            raise InputError(f"vectors should be the name of a file, not {quoted(value)}.")
        return vectors.stored_name(value, relative_to)
    if key == "init" and not is_none(key, value):
        if not (value and isinstance(value, str)):
            raise InputError(f"init should be the folder of a model, not {quoted(value)}.")
        return inits.stored_name(value, relative_to)
    return parse_value(key, value)


def _name_of_object(kind: str, given: Any) -> str:
    """A built-in function or class has its usual name, and any other is a plug-in."""
    if not callable(given):
        raise InputError(
            f"{kind} takes a name, FILE.py:NAME, a function or a class, not {quoted(given)}."
        )
    if kind == "model" and hasattr(type(given), "state_dict"):
        raise InputError("Give the model's class, and not an instance. Each run builds its own.")
    location = f"{getattr(given, '__module__', '')}:{getattr(given, '__qualname__', '')}"
    for component in BUILT_IN:
        if location == f"raybeam.{component.location}":
            if component.kind != kind:
                raise InputError(f"{component.name} is a {component.kind}, and not a {kind}.")
            return component.name
    return objects.stored_name(kind, given)
