"""The keys that describe a run, the presets and recipes that fill them in, and run ids."""

from raybeam.config.ids import ALGORITHM_VERSION
from raybeam.config.keys import (
    Config,
    Count,
    Precision,
    check_key,
    choices,
    is_option,
    parse_value,
    spell,
)
from raybeam.config.recipes import SHORTHANDS
from raybeam.config.run import Run

__all__ = [
    "ALGORITHM_VERSION",
    "SHORTHANDS",
    "Config",
    "Count",
    "Precision",
    "Run",
    "check_key",
    "choices",
    "is_option",
    "parse_value",
    "spell",
]
