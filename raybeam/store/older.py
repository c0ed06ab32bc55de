"""What it takes to open the files of older releases. Nothing here changes them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raybeam.assets.encoders import last_folder
from raybeam.assets.registry import hash_of
from raybeam.config.ids import IMPLIED
from raybeam.store.schema import TABLES


class _Attributes(dict[str, Any]):
    __setstate__ = dict.update


PICKLED_CLASSES: list[Any] = [
    (_Attributes, "raybeam.training.checkpoints.Checkpoint"),
    (_Attributes, "raybeam.training.checkpoints.Best"),
    (_Attributes, "raybeam.results.curves.Curves"),
]
"""The checkpoints of 0.1.0 hold objects of these classes, which are read as dictionaries."""


def with_implied_keys(table: str, rows: pa.Table) -> pa.Table:
    """Give each key the value that it had before it had a column."""
    columns = {*rows.column_names} & {*TABLES[table].names}  # a metric may be named like a key
    for key, value in IMPLIED.items():
        if value is not None and key in columns and rows[key].null_count:
            rows = _filled(rows, key, value)
    return rows


def with_accuracy_names(runs: pa.Table) -> pa.Table:
    """Fill in `accuracy_name` and `tie_break`. Before these columns, a run's metrics told both."""

    def where_measured(metric: str, text: str) -> pa.ChunkedArray:
        is_older = pc.and_(runs["accuracy_name"].is_null(), runs[f"dev_{metric}"].is_valid())
        return pc.if_else(is_older, text, None)

    runs = _filled(runs, "tie_break", where_measured("edit_rate", "edit_rate"))
    for metric, name in ("uas", "LAS"), ("edit_rate", "exact match"), ("accuracy", "accuracy"):
        runs = _filled(runs, "accuracy_name", where_measured(metric, name))
    return runs


def with_path(stored: str) -> str:
    """Name an encoder's folder as `/PATH/NAME@HASH`, as the searches of 0.3.0 did."""
    folder = "/" not in stored and last_folder(stored)
    return f"{folder}@{hash_of(stored)}" if folder else stored


def without_empty_limit(vocabulary: dict[str, Any]) -> dict[str, Any]:
    """Until 0.4.0, every task's vocabulary had the note of pairs."""
    return {key: value for key, value in vocabulary.items() if (key, value) != ("limit", None)}


def _filled(rows: pa.Table, column: str, values: Any) -> pa.Table:
    return rows.set_column(rows.column_names.index(column), column, rows[column].fill_null(values))
