"""How a run's id follows from its resolved keys. Stored runs are found by these rules.

No default is used here, so what raybeam fills in may improve without losing a stored run.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from raybeam.assets.registry import hash_of

ALGORITHM_VERSION = 1
"""Raise this when a fix changes every run's result, so that runs from before it are not reused."""

IMPLIED: dict[str, Any] = {
    "model": "main",
    "strategy": "continue",
    "loss": "log_neighbors",
    "beam_size": 4,
    "accumulate_scores": True,
    "update_rule": "always",
    "epochs": 16,
    "seed": 0,
    "preset": None,
    "recipe": "fast",
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_eps": 1e-8,
    "word_dim": 64,
    "pos_dim": 16,
    "label_dim": 64,
    "hidden_dim": 256,
    "task": "tagging",
    "beam_warmup": 0.0,
    "select": "accuracy",
    "patience": None,
    "min_count": 2,
    "spelling": False,
    "char_dim": 0,
    "vectors": None,
    "dropout": 0.0,
    "lookahead": 0,
    "encoder": None,
    "freeze_encoder": False,
    "encoder_lr": None,
    "init": None,
    "own_keys": None,
}
"""What a key means where an id, a row or a model's card leaves it out. Never change a value.

A new key gets a line here, with the value that does what runs did before it existed.
"""

BY_HASH = "encoder", "vectors", "init"  # stored as NAME@HASH, and the same under any name


def stated(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that an id spells out. A preset and a recipe only fill in others."""
    deciding = (key for key in keys if key not in ("preset", "recipe"))
    return {key: keys[key] for key in deciding if key not in IMPLIED or keys[key] != IMPLIED[key]}


def run_id(keys: Mapping[str, Any], data_fingerprint: str) -> str:
    """Hash what decides the result. Names, paths and devices are no part of it."""
    keys = stated(keys)
    keys |= {key: hash_of(keys[key]) for key in BY_HASH if key in keys}
    identity = json.dumps([ALGORITHM_VERSION, data_fingerprint, keys], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
