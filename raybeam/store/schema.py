"""The tables of a results folder. docs/results.md says what each column means."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

FORMAT_VERSION = 1

Row = dict[str, Any]
Status = Literal["finished", "failed", "diverged"]

SETTLED: tuple[Status, ...] = ("finished", "diverged")
"""Training such a run again would end the same way."""

MEASURES = "accuracy", "f1", "uas"
"""The columns of `evals/` that `runs/` repeats for dev and test."""

KEYS = {
    "model": pa.string(),
    "strategy": pa.string(),
    "loss": pa.string(),
    "beam_size": pa.int64(),
    "accumulate_scores": pa.bool_(),
    "update_rule": pa.string(),
    "epochs": pa.int64(),
    "seed": pa.int64(),
    "preset": pa.string(),
    "recipe": pa.string(),
    "optimizer": pa.string(),
    "batch_size": pa.int64(),
    "lr": pa.float64(),
    "final_lr": pa.float64(),
    "schedule": pa.string(),
    "warmup": pa.float64(),
    "clip_norm": pa.float64(),
    "weight_decay": pa.float64(),
    "adam_beta1": pa.float64(),
    "adam_beta2": pa.float64(),
    "adam_eps": pa.float64(),
    "precision": pa.string(),
    "word_dim": pa.int64(),
    "pos_dim": pa.int64(),
    "label_dim": pa.int64(),
    "hidden_dim": pa.int64(),
    "task": pa.string(),
    "beam_warmup": pa.float64(),
    "own_keys": pa.string(),
}

BEFORE_A_KEY = {"task": "tagging", "beam_warmup": 0.0}
"""What runs did whose files have no column for a key, since they were written before it."""

_RUN = {"run_id": pa.string(), "dataset": pa.string(), "data_fingerprint": pa.string(), **KEYS}

TABLES = {
    "runs": pa.schema(
        {
            **_RUN,
            "status": pa.string(),
            "dev_accuracy": pa.float64(),
            "test_accuracy": pa.float64(),
            "dev_f1": pa.float64(),
            "test_f1": pa.float64(),
            "dev_uas": pa.float64(),
            "test_uas": pa.float64(),
            "best_epoch": pa.int64(),
            "error": pa.string(),
            "traceback": pa.string(),
            "seconds": pa.float64(),
            "ended_at": pa.timestamp("us", tz="UTC"),
            "device": pa.string(),
            "precision_used": pa.string(),
            "host": pa.string(),
            "algorithm_version": pa.int64(),
            "raybeam_version": pa.string(),
            "torch_version": pa.string(),
            "python_version": pa.string(),
        }
    ),
    "epochs": pa.schema(
        {
            "run_id": pa.string(),
            "epoch": pa.int64(),
            "lr": pa.float64(),
            "train_loss": pa.float64(),
            "train_accuracy": pa.float64(),
            "dev_accuracy": pa.float64(),
            "dev_f1": pa.float64(),
            "dev_uas": pa.float64(),
            "cost_increase_rate": pa.float64(),
            "train_seconds": pa.float64(),
            "tokens_per_second": pa.float64(),
        }
    ),
    "evals": pa.schema(
        {
            "run_id": pa.string(),
            "checkpoint": pa.string(),
            "epoch": pa.int64(),
            "split": pa.string(),
            "decoder": pa.string(),
            "decode_beam_size": pa.int64(),
            "accuracy": pa.float64(),
            "f1": pa.float64(),
            "uas": pa.float64(),
            "correct": pa.list_(pa.int32()),
            "tokens": pa.list_(pa.int32()),
        }
    ),
    "sweeps": pa.schema(
        {
            "sweep_id": pa.string(),
            "sweep": pa.string(),
            "launched_at": pa.timestamp("us", tz="UTC"),
            "command": pa.string(),
            "given_keys": pa.list_(pa.string()),
            "epochs_factor": pa.int64(),
            **_RUN,
        }
    ),
}


def spell(value: Any) -> str:
    """A key's value as the user would type it."""
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
