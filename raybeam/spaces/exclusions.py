"""Testing a run against all of a grid's exclusions at once, in one look-up for each key."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from raybeam.config import Config, is_option
from raybeam.config.components import Component
from raybeam.errors import InputError

Bits = int
"""A set of exclusions. Bit i stands for exclusion i."""


class Exclusions:
    """A run matches an exclusion if, for each of its keys, the run has one of the listed values."""

    def __init__(self, exclusions: Sequence[Mapping[str, Sequence[Any]]]) -> None:
        self._all: Bits = (1 << len(exclusions)) - 1
        self._with_key: dict[str, Bits] = defaultdict(int)
        self._with_value: dict[str, dict[Any, Bits]] = defaultdict(lambda: defaultdict(int))
        for i, exclusion in enumerate(exclusions):
            for key, values in exclusion.items():
                self._with_key[key] |= 1 << i
                for value in values:
                    self._with_value[key][value] |= 1 << i
        self._keys = sorted(self._with_key, key=is_option)  # an option's component comes first
        self._converted: dict[tuple[Component, str], _OptionValues] = {}

    def match(self, config: Config) -> bool:
        left = self._all
        for key in self._keys:
            if is_option(key):
                matching = self._match_option(config, key, left)
            else:
                matching = self._with_value[key].get(getattr(config, key), 0)
            left &= matching | ~self._with_key[key]
        return bool(left)

    def _match_option(self, config: Config, key: str, left: Bits) -> Bits:
        component = config.component(key.split(".")[0])
        if not component.has_option(key):
            return 0
        if (component, key) not in self._converted:
            self._converted[component, key] = _OptionValues(component, key, self._with_value[key])
        return self._converted[component, key].match(config.option(key), left)


class _OptionValues:
    """The excluded values of an option, converted to the type that one component gives it."""

    def __init__(self, component: Component, key: str, texts: Mapping[Any, Bits]) -> None:
        self._with_value: dict[Any, Bits] = defaultdict(int)
        self._errors: dict[InputError, Bits] = {}
        self._with_error: Bits = 0
        for text, bits in texts.items():
            try:
                self._with_value[component.option(key, {key: text})] |= bits
            except InputError as error:
                self._errors[error] = bits
                self._with_error |= bits

    def match(self, value: Any, left: Bits) -> Bits:
        """A value of the wrong type is an error only in an exclusion that could still match."""
        if left & self._with_error:
            raise next(error for error, bits in self._errors.items() if bits & left)
        return self._with_value.get(value, 0)
