"""The registry of components: models, tasks, strategies and losses, built in or plugged in.

A component's keyword-only parameters are its options, such as `loss.gamma`. Components are
imported on first use, so that a sweep can be planned without importing torch.
"""

import inspect
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import NoneType
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from raybeam.assets.plugins import files as plugin_files
from raybeam.assets.plugins import objects as plugin_objects
from raybeam.errors import InputError, quoted

KINDS = "model", "task", "strategy", "loss"
OPTION_TYPES = bool, int, float, str

WORDS = {"true": True, "false": False, "none": None, "null": None}
INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})")
DECIMAL = re.compile(r"[+-]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][+-]?[0-9]+)?")


class Traits(NamedTuple):
    """What planning must know of a model or task. A plug-in may have it as `traits`."""

    output: str = "labels"  # or "trees" or "sequences"; a task takes the models with its output
    time_per_token: float = 1.5  # in training, whatever the beam size; only ratios matter
    time_per_hypothesis: float = 1  # what each slot of the beam adds to that
    defaults: tuple[tuple[str, Any], ...] = ()  # a task's own, or a model's under recipe=auto
    needs_spans: bool = False  # whether a task needs labels that mark spans
    sees_all_words: bool = False  # whether a model does, so that `lookahead` means nothing to it


class Component(NamedTuple):
    kind: str
    name: str
    location: str | None = None  # `module:attribute` within raybeam; None for a plug-in
    traits: Traits = Traits()
    always_in_id: tuple[str, ...] = ()  # options whose defaults are part of released run ids

    def load(self) -> Callable[..., Any]:
        if self.location is None:
            return plugin_files.load(self.name)
        return pkgutil.resolve_name(f"raybeam.{self.location}")

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return every option by its key, with the given value or else the default."""
        return {key: self.option(key, given) for key in _option_parameters(self)}

    def has_option(self, key: str) -> bool:
        return key in _option_parameters(self)

    def option(self, key: str, given: Mapping[str, Any]) -> Any:
        parameter = _option_parameters(self)[key]
        return _parse(key, given.get(key, parameter.default), parameter)

    def arguments(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments for a run's stored options.

        An option without a type is stored as text, as in released run ids, and converted here.
        """
        return {
            parameter.name: stored[key] if _type_of(parameter) else _literal(stored[key])
            for key, parameter in _option_parameters(self).items()
            if key in stored
        }

    def stored_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that a run stores, and that are part of its id.

        Built-in options at their default are left out, so adding one changes no run id. A plug-in
        stores them all: adding one changes its file, and so its ids, in any case.
        """
        if self.location is None:
            return self.options(given)
        if not (self.always_in_id or any(key.startswith(f"{self.kind}.") for key in given)):
            return {}
        parameters = _option_parameters(self)
        return {
            key: value
            for key, value in self.options(given).items()
            if value != parameters[key].default or parameters[key].name in self.always_in_id
        }

    def epoch_parameters(self) -> set[str]:
        """A strategy or loss may ask for `epoch` and `epochs`, which the trainer supplies."""
        supplied = {"epoch", "epochs"} if self.kind in ("strategy", "loss") else set()
        return supplied & inspect.signature(self.load()).parameters.keys()


SPANS_DEFAULTS = {"select": "f1", "strategy": "reset", "beam_size": 1}  # teacher forcing
SEQ2SEQ_DEFAULTS = {
    "strategy": "oracle",
    "beam_size": 1,
    "epochs": 24,
    "batch_size": 64,
    "dropout": 0.2,
    "pos_dim": 0,
    "lr": 0.007,
    "weight_decay": 0.3,
    "adam_beta1": 0.9,
    "adam_eps": 1e-6,
}

BUILT_IN = [
    Component("task", "tagging", "tasks.tagging:WordTagging"),
    Component(
        "task",
        "spans",
        "tasks.spans:Spans",
        Traits(defaults=tuple(SPANS_DEFAULTS.items()), needs_spans=True),
    ),
    Component("task", "parsing", "tasks.parsing:Parsing", Traits("trees")),
    Component(
        "task",
        "seq2seq",
        "tasks.seq2seq:Seq2Seq",
        Traits("sequences", defaults=tuple(SEQ2SEQ_DEFAULTS.items())),
    ),
    Component(
        "model", "main", "models.taggers:Main", Traits(time_per_token=4, sees_all_words=True)
    ),
    Component(
        "model",
        "main",
        "models.parsers:MainParser",
        Traits("trees", 4, defaults=(("hidden_dim", 128), ("dropout", 0.5)), sees_all_words=True),
    ),
    Component("model", "simplified", "models.taggers:Simplified"),
    Component("model", "simplified", "models.parsers:SimplifiedParser", Traits("trees")),
    Component(
        "model",
        "transformer",
        "models.transformer:Transformer",
        Traits(time_per_hypothesis=3, defaults=(("lr", 0.004), ("hidden_dim", 128))),
        always_in_id=("layers", "heads"),
    ),
    Component(
        "model",
        "main",
        "models.encoder_decoder:EncoderDecoder",
        Traits("sequences", 4, sees_all_words=True),
    ),
    Component("strategy", "continue", "search.strategies:continue_"),
    Component("strategy", "stop", "search.strategies:stop"),
    Component("strategy", "reset", "search.strategies:reset"),
    Component("strategy", "reset_multiple", "search.strategies:reset_multiple"),
    Component("strategy", "oracle", "search.strategies:oracle"),
    Component("strategy", "mixed", "search.strategies:mixed", always_in_id=("decay",)),
    Component("loss", "perceptron_first", "search.losses:perceptron_first"),
    Component("loss", "perceptron_last", "search.losses:perceptron_last"),
    Component("loss", "margin_last", "search.losses:margin_last"),
    Component("loss", "cost_sensitive_margin_last", "search.losses:cost_sensitive_margin_last"),
    Component("loss", "log_beam", "search.losses:log_beam"),
    Component("loss", "log_neighbors", "search.losses:log_neighbors"),
    Component("loss", "upper_bound", "search.losses:upper_bound"),
]


def built_in(kind: str, output: str | None = None) -> dict[str, Component]:
    """Return the built-in components of a kind by name, or only those with the given output."""
    return {c.name: c for c in BUILT_IN if c.kind == kind and output in (None, c.traits.output)}


def find(kind: str, name: str, output: str | None = None) -> Component | None:
    """Look up a component. A plug-in whose file this process lacks gets the default traits."""
    if plugin_files.is_plugin(name):
        plugin = plugin_files.load(name) if plugin_files.is_registered(name) else None
        traits = getattr(plugin, "traits", None)
        return Component(kind, name, None, traits if isinstance(traits, Traits) else Traits())
    return built_in(kind, output).get(name)


def name_of(kind: str, given: Any) -> str:
    """Return the name for a function or class: a built-in one's, or else a plug-in's."""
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
    return plugin_objects.stored_name(kind, given)


def reason(error: ValidationError) -> str:
    """Return what pydantic objects to, such as "should be a valid integer"."""
    if error.errors()[0]["type"] == "int_parsing_size":
        return "should have fewer digits"
    return error.errors()[0]["msg"].split(",")[0].removeprefix("Input ")


def _option_parameters(component: Component) -> dict[str, inspect.Parameter]:
    """A plug-in's are never cached, since a file's defaults may differ each time it is run."""
    return (_read_options if component.location else _read_options.__wrapped__)(component)


@cache
def _read_options(component: Component) -> dict[str, inspect.Parameter]:
    """Evaluate only the options' annotations, since others may be for type checkers alone."""
    function, parameters = component.load(), {}
    fixed = function.keywords if isinstance(function, partial) else {}
    for name, parameter in inspect.signature(function).parameters.items():
        if not isinstance(fixed.get(name), (*OPTION_TYPES, NoneType)):
            continue  # such as a tensor that a partial holds
        if parameter.kind is parameter.KEYWORD_ONLY and name not in component.epoch_parameters():
            key, annotation = f"{component.kind}.{name}", parameter.annotation
            try:
                if isinstance(annotation, str):
                    annotation = eval(annotation, _globals_of(function))
            except NameError as error:
                raise InputError(f"The annotation of {key} cannot be read: {error}.") from None
            parameters[key] = parameter.replace(annotation=annotation)
    return parameters


def _globals_of(component: Any) -> dict[str, Any]:
    while isinstance(component, partial):
        component = component.func
    if not inspect.isroutine(component):
        component = getattr(component, "__init__" if isinstance(component, type) else "__call__")
    return getattr(inspect.unwrap(component), "__globals__", {})


def _parse(key: str, value: Any, parameter: inspect.Parameter) -> Any:
    """Convert a value to the type of its annotation, or else to that of its default."""
    if value is parameter.empty:
        raise InputError(f"{key} has no default, so give it a value.")
    if not (annotation := _type_of(parameter)) and isinstance(value, bool | int | float):
        return json.dumps(value)
    try:
        parsed = None if value is None else TypeAdapter(annotation or str).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{key} {reason(error)}, not {quoted(value)}.") from None
    except TypeError:  # pydantic knows no such type
        parsed = object()
    if not (parsed is None or isinstance(parsed, OPTION_TYPES)):
        raise InputError(f"{key} must be a bool, an int, a float or a str, to be an option.")
    return parsed


def _type_of(parameter: inspect.Parameter) -> Any:
    """Return the annotation, or else the type of the default, or else None."""
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, OPTION_TYPES) else None


def _literal(text: str | None) -> Any:
    """Return the number, truth value or None that the text spells, or else the text."""
    if text is None:
        return None
    if INTEGER.fullmatch(text):
        return int(text)
    return float(text) if DECIMAL.fullmatch(text) else WORDS.get(text.lower(), text)
