"""Testing a run against all of a grid's exclusions at once, in one look-up for each key."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from raybeam.config.components import Component
from raybeam.config.keys import Config, is_option
from raybeam.errors import InputError

ANY = object()  # the value of a key that an exclusion leaves out


def matcher(exclusions: Sequence[Mapping[str, Sequence[Any]]]) -> Callable[[Config], bool]:
    """A run matches an exclusion if, for each of its keys, the run has one of the listed values."""
    keys = sorted(dict.fromkeys(key for one in exclusions for key in one), key=is_option)

    @cache
    def index(key: str, owner: Component | None) -> tuple[dict[Any, int], dict[InputError, int]]:
        """Return the exclusions as sets of bits: by value, and by what is wrong with a value."""
        by_value, by_error = defaultdict[Any, int](int), {}
        option = owner.options().get(key) if owner else None
        for i, exclusion in enumerate(exclusions):
            for value in exclusion.get(key, [ANY]):
                try:
                    by_value[option.parse(value) if option and value is not ANY else value] |= (
                        1 << i
                    )
                except InputError as error:
                    by_error[error] = 1 << i
        return by_value, by_error

    def matches(config: Config) -> bool:
        left = (1 << len(exclusions)) - 1
        for key in keys:
            by_value, by_error = index(key, config.owner(key) if is_option(key) else None)
            for error, bits in by_error.items():
                if left & bits:  # else the exclusion is meant for another component
                    raise error
            value = config.option(key) if config.has(key) else ANY
            left &= by_value.get(value, 0) | by_value.get(ANY, 0)
        return bool(left)

    return matches
