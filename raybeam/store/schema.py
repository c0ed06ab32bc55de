"""The tables of a results folder. docs/results.md says what each column means."""

from typing import Any, Literal

import pyarrow as pa

from raybeam.config.ids import IMPLIED
from raybeam.config.keys import Config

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
"""What tasks can measure. Each is a column of `evals/`, `epochs/` and `runs/`."""

COUNTS = "correct", "tokens", "correct_spans", "predicted_spans", "gold_spans"
"""What tasks can count in each sentence, for paired tests. Each is a column of `evals/`."""

TEXT, INT, FLOAT, TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("us", tz="UTC")
JSON_TYPES = {"string": TEXT, "integer": INT, "number": FLOAT, "boolean": pa.bool_()}

_FIELDS = Config.model_json_schema()["properties"]  # an optional key is `anyOf` its type and null
KEYS = {key: JSON_TYPES[field.get("anyOf", [field])[0]["type"]] for key, field in _FIELDS.items()}

KEY_DEFAULTS = {key: value for key, value in IMPLIED.items() if value is not None}
"""What a key means in the files that were written before it had a column."""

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
        **dict.fromkeys(COUNTS, pa.list_(pa.int32())),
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
"""A file without one of these columns is damaged."""


def metrics_of(row: Row) -> list[str]:
    """Name what a row of `runs/` or `epochs/` has measured, with accuracy first."""
    measured = (key for key in row if key.startswith("dev_") and row[key] is not None)
    names = [key.removeprefix("dev_") for key in measured if key != "dev_overlap"]
    return sorted(names, key=lambda name: name != "accuracy")


def metric_label(metric: str, accuracy_name: str | None) -> str:
    if metric == "accuracy":
        return accuracy_name or metric
    return metric.upper() if len(metric) <= 3 else metric.replace("_", " ")
