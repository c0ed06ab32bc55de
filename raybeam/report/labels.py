"""Words for people: short labels for keys' values, the names of metrics, and rough durations."""

import re
from collections import Counter
from typing import Any

import pandas as pd

from raybeam.config.keys import spell
from raybeam.errors import printable
from raybeam.store.ranking import accuracy_names
from raybeam.store.schema import metric_label

MAX_LABEL = 28
MAX_EXACT_NUMBER = 7  # characters; a longer number was drawn at random rather than typed
DETAILS = (3, 1, 0), (4, 2, 0), (6, 1, 6)  # a number's digits, a path's parts, a hash's digits
HASHED = re.compile(r"(.*?)(@[0-9a-f]{8,})?\Z", re.DOTALL)


def exact(value: Any) -> str:
    """Spell a value from a DataFrame, where null is NaN and makes a column of integers float."""
    if pd.isna(value):
        return "none"
    return spell(value).removesuffix(".0") if isinstance(value, float) else printable(spell(value))


def short_labels(column: pd.Series) -> pd.Series:
    """Label each value as briefly as tells it from the column's other values."""
    values = {exact(value): value for value in column.unique()}
    labels: dict[str, str] = {}
    for detail in DETAILS:
        shortened = {text: _shortened(text, value, *detail) for text, value in values.items()}
        uses = Counter(shortened.values())
        labels = {text: short for text, short in shortened.items() if uses[short] == 1} | labels
    spelled = map(exact, column)
    return pd.Series([labels.get(text, text) for text in spelled], column.index, object)


def without_hash(text: str) -> str:
    """Return a stored name, such as `FILE.py:NAME@HASH`, as its user typed it."""
    return HASHED.findall(text)[0][0]


def _shortened(text: str, value: Any, digits: int, parts: int, hash_digits: int) -> str:
    if isinstance(value, float):
        return text if len(text) <= MAX_EXACT_NUMBER else f"{value:.{digits}g}"
    name, digest = HASHED.findall(text)[0]
    name = "".join(re.split(r"([/\\:])", name.rstrip("/"))[1 - 2 * parts :])
    if len(name) > parts * MAX_LABEL:
        name = f"{name[: MAX_LABEL // 2]}…{name[1 - MAX_LABEL // 2 :]}"
    return name + digest[: hash_digits and hash_digits + 1]


def metric_name(metric: str, runs: pd.DataFrame) -> str:
    """Name a metric of runs that share a task."""
    return metric_label(metric, next(iter(accuracy_names(runs)), "accuracy"))


def duration(seconds: float) -> str:
    if pd.isna(seconds):
        return ""
    size, unit = (3600, "h") if seconds >= 6000 else (60, "min") if seconds >= 100 else (1, "s")
    amount = seconds / size
    return f"{amount:,.0f} {unit}" if amount >= 10 else f"{amount:.2g} {unit}"
