"""Configurations from keys as a user gives them, with files and objects among the values."""

from raybeam.config.keys import Config
from raybeam.spaces.references import read_value


def config_of(keys, corpus=None):
    return Config.resolve({key: read_value(key, value) for key, value in keys.items()}, corpus)
