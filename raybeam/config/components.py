"""The components: models, tasks, strategies and losses, built in or plugged in.

They are imported on first use, so that a sweep can be planned without importing torch.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from raybeam.assets import registry
from raybeam.assets.plugins.files import PluginFile, is_plugin, load_plugin
from raybeam.config.options import Option, options_of, supplied

KINDS = "model", "task", "strategy", "loss"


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
            return load_plugin(self.name)
        return pkgutil.resolve_name(f"raybeam.{self.location}")

    def options(self) -> dict[str, Option]:
        """A plug-in's are never cached, since a file's defaults may differ each time it is run."""
        return (_built_in_options if self.location else options_of)(self.kind, self.load())

    def stored_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that a run stores, and that are part of its id.

        Built-in options at their default are left out, so adding one changes no run id. A plug-in
        stores them all: adding one changes its file, and so its ids, in any case.
        """
        is_given = any(key.startswith(f"{self.kind}.") for key in given)
        if self.location and not (is_given or self.always_in_id):
            return {}
        stored = {}
        for key, option in self.options().items():
            value = option.parse(given.get(key, option.default))
            if not self.location or value != option.default or option.name in self.always_in_id:
                stored[key] = value
        return stored

    def epoch_parameters(self) -> set[str]:
        return inspect.signature(self.load()).parameters.keys() & supplied(self.kind)


_built_in_options = cache(options_of)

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
    if is_plugin(name):
        traits = registry.get(name, PluginFile) and getattr(load_plugin(name), "traits", None)
        return Component(kind, name, None, traits if isinstance(traits, Traits) else Traits())
    return built_in(kind, output).get(name)
