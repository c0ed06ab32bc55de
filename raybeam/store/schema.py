"""The columns of a results folder's tables. docs/results.md says what each means."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import pyarrow as pa

from raybeam.config.ids import IMPLIED
from raybeam.config.keys import Config
from raybeam.errors import InputError, printable

FOLDER_FORMAT = 1  # of a new results folder
PACKED_FORMAT = 2  # of a folder with packs, which a release that reads only format 1 would misread
MODEL_FORMAT = 1

Row = dict[str, Any]
Status = Literal["finished", "failed", "diverged", "pruned"]

SETTLED: tuple[Status, ...] = ("finished", "diverged")
"""The final statuses. Such a run is not trained again, since it would end the same way."""

RESULTS: tuple[Status, ...] = (*SETTLED, "pruned")
"""The statuses that answer a search with a scheduler. Only a pruned run can still be continued."""

BY_PRECEDENCE: tuple[Status, ...] = ("failed", "pruned", "diverged", "finished")
"""Where a run was stored twice, the later status wins."""

METRICS = "accuracy", "f1", "uas", "edit_rate"
"""The metrics that `evals/`, `epochs/` and `runs/` always have columns for. Tasks can add more."""

COUNTS = "correct", "tokens", "correct_spans", "predicted_spans", "gold_spans"
"""The counts in each sentence that `evals/` always has columns for. Tasks can add more."""

TEXT, INT, FLOAT, TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("us", tz="UTC")
INTS = pa.list_(pa.int32())
JSON_TYPES = {"string": TEXT, "integer": INT, "number": FLOAT, "boolean": pa.bool_()}

_FIELDS = Config.model_json_schema()["properties"]  # an optional key is `anyOf` its type and null
KEYS = {key: JSON_TYPES[field.get("anyOf", [field])[0]["type"]] for key, field in _FIELDS.items()}

_RUN = {"run_id": TEXT, "dataset": TEXT, "data_fingerprint": TEXT, **KEYS}

_COLUMNS = {
    "runs": {
        **_RUN,
        "status": TEXT,
        **{f"{split}_{metric}": FLOAT for metric in METRICS for split in ("dev", "test")},
        "accuracy_name": TEXT,
        "tie_break": TEXT,
        "dev_overlap": FLOAT,
        "test_overlap": FLOAT,
        "best_epoch": INT,
        "last_epoch": INT,
        "error": TEXT,
        "traceback": TEXT,
        "seconds": FLOAT,
        "ended_at": TIME,
        "device": TEXT,
        "processor": TEXT,
        "compute_path": TEXT,
        "instruction_set": TEXT,
        "precision_used": TEXT,
        "host": TEXT,
        "algorithm_version": INT,
        "raybeam_version": TEXT,
        "torch_version": TEXT,
        "python_version": TEXT,
        "plugin_check": TEXT,
        "threads": INT,
    },
    "epochs": {
        "run_id": TEXT,
        "epoch": INT,
        "lr": FLOAT,
        "train_loss": FLOAT,
        "train_accuracy": FLOAT,
        **{f"dev_{metric}": FLOAT for metric in METRICS},
        "cost_increase_rate": FLOAT,
        "train_seconds": FLOAT,
        "tokens_per_second": FLOAT,
    },
    "evals": {
        "run_id": TEXT,
        "checkpoint": TEXT,
        "epoch": INT,
        "split": TEXT,
        "decoder": TEXT,
        "decode_beam_size": INT,
        **dict.fromkeys(METRICS, FLOAT),
        **dict.fromkeys(COUNTS, INTS),
    },
    "sweeps": {
        "sweep_id": TEXT,
        "sweep": TEXT,
        "launched_at": TIME,
        "command": TEXT,
        "given_keys": pa.list_(TEXT),
        "epochs_factor": INT,
        "search": TEXT,
        "sample": TEXT,
        **_RUN,
    },
}
TABLES = {table: pa.schema(columns) for table, columns in _COLUMNS.items()}

_ADDABLE = {
    "runs": [("dev_", FLOAT), ("test_", FLOAT)],
    "epochs": [("dev_", FLOAT)],
    "evals": [("", FLOAT), ("", INTS)],
    "sweeps": [],
}
"""The start of the name, and the type, of the columns that a task can add to each table."""

RUN_TABLES = "runs", "epochs", "evals"
OWNER = dict.fromkeys(RUN_TABLES, "run_id") | {"sweeps": "sweep_id"}
"""The column that a table's files are named after."""

NEVER_NULL = {
    "runs": ["run_id"],
    "epochs": ["run_id", "epoch"],
    "evals": ["run_id", "checkpoint", "split", "accuracy", "correct", "tokens"],
    "sweeps": [
        *("sweep_id", "sweep", "command", "epochs_factor", "run_id", "dataset", "data_fingerprint"),
        *(key for key in KEYS if key not in IMPLIED),
    ],
}
"""A file with a null in one of these columns is damaged."""


def added_columns(table: str, schemas: Iterable[pa.Schema]) -> dict[str, pa.DataType]:
    """Return the types of the tasks' own metrics and counts in these schemas, sorted by name."""
    added: dict[str, pa.DataType] = {}
    for schema in schemas:
        for field in map(schema.field, schema.names - _COLUMNS[table].keys()):
            fits = any(field.name.startswith(s) and field.type == t for s, t in _ADDABLE[table])
            if fits and added.setdefault(field.name, field.type) != field.type:
                raise InputError(
                    f"{printable(field.name)} is a metric of one task and a count of another, so "
                    f"{table}/ cannot hold both. Rename one, or give it another results folder."
                )
    return dict(sorted(added.items()))


def widened(table: str, schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return a table's released columns, followed by those that these schemas add."""
    return pa.schema(_COLUMNS[table] | added_columns(table, schemas))


def as_table(table: str, rows: Sequence[Row]) -> pa.Table:
    """Give rows a table's columns and their tasks' own. Any other key is left out."""
    new = {
        column: INTS if isinstance(row[column], Iterable) else FLOAT
        for row in rows
        for column in row.keys() - _COLUMNS[table].keys()
        if row[column] is not None
    }
    return pa.Table.from_pylist(rows, widened(table, [pa.schema(new)]))


def metric_label(metric: str, accuracy_name: str) -> str:
    """Name a metric for people, as in "F1" or "edit rate". Accuracy goes by what it counts."""
    label = metric.upper() if len(metric) <= 3 else metric.replace("_", " ")
    return printable(accuracy_name if metric == "accuracy" else label)


def metrics_of(row: Row) -> list[str]:
    """Name what a row of `runs/` or `epochs/` has measured, with accuracy first."""
    measured = (key for key in row if key.startswith("dev_") and row[key] is not None)
    names = [key.removeprefix("dev_") for key in measured if key != "dev_overlap"]
    return sorted(names, key=lambda name: name != "accuracy")
