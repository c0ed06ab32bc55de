"""A component's options, such as `loss.gamma`, which are its keyword-only parameters."""

import inspect
import json
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from types import NoneType
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from raybeam.errors import InputError, quoted, suggest

TYPES = bool, int, float, str

WORDS = {"true": True, "false": False, "none": None, "null": None}
INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})")
DECIMAL = re.compile(r"[+-]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][+-]?[0-9]+)?")


class Option(NamedTuple):
    key: str
    name: str  # of the parameter
    default: Any
    type: Any  # the annotation, or else the type of the default, or else None

    def parse(self, value: Any) -> Any:
        """Return a value as a run stores it. Without a type it is text, as in released run ids."""
        if value is Parameter.empty:
            raise InputError(f"{self.key} has no default, so give it a value.")
        if not self.type and isinstance(value, bool | int | float):
            return json.dumps(value)
        try:
            parsed = None if value is None else TypeAdapter(self.type or str).validate_python(value)
        except ValidationError as error:
            raise refusal(self.key, error) from None
        except TypeError:  # pydantic knows no such type
            parsed = object()
        if not (parsed is None or isinstance(parsed, TYPES)):
            raise InputError(
                f"{self.key} must be a bool, an int, a float or a str, to be an option."
            )
        return parsed

    def argument(self, stored: Any) -> Any:
        """Return what the component gets. Text without a type becomes the value that it spells."""
        if self.type or stored is None:
            return stored
        if INTEGER.fullmatch(stored):
            return int(stored)
        return float(stored) if DECIMAL.fullmatch(stored) else WORDS.get(stored.lower(), stored)


def options_of(kind: str, component: Callable[..., Any]) -> dict[str, Option]:
    fixed, options = component.keywords if isinstance(component, partial) else {}, {}
    for name, parameter in inspect.signature(component).parameters.items():
        is_plain = isinstance(fixed.get(name), (*TYPES, NoneType))  # a partial may hold a tensor
        if parameter.kind is Parameter.KEYWORD_ONLY and is_plain and name not in supplied(kind):
            key = f"{kind}.{name}"
            options[key] = Option(key, name, parameter.default, _type(key, parameter, component))
    return options


def supplied(kind: str) -> tuple[str, ...]:
    """Return the parameters that the trainer supplies to a component that asks for them."""
    return ("epoch", "epochs") if kind in ("strategy", "loss") else ()


def refusal(key: str, error: ValidationError) -> InputError:
    """Say what pydantic objects to, as in "seed should be a valid integer, not 'x'"."""
    kind, given = error.errors()[0]["type"], error.errors()[0]["input"]
    reason = error.errors()[0]["msg"].split(",")[0].removeprefix("Input ")
    reason = "should have fewer digits" if kind == "int_parsing_size" else reason
    hint = f" {suggest(str(given), ['true', 'false'])}" if kind.startswith("bool_") else ""
    return InputError(f"{key} {reason}, not {quoted(given)}.{hint}")


def _type(key: str, parameter: Parameter, component: Any) -> Any:
    """Evaluate only an option's annotation, since the others may be for type checkers alone."""
    if parameter.annotation is Parameter.empty:
        return type(parameter.default) if isinstance(parameter.default, TYPES) else None
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    while isinstance(component, partial):
        component = component.func
    if not inspect.isroutine(component):
        component = getattr(component, "__init__" if isinstance(component, type) else "__call__")
    try:
        return eval(parameter.annotation, getattr(inspect.unwrap(component), "__globals__", {}))
    except NameError as error:
        raise InputError(f"The annotation of {key} cannot be read: {error}.") from None
