"""The keys that a run with `init=MODEL` takes from that model."""

import json
from dataclasses import dataclass
from typing import Any

from raybeam.assets import registry

SHAPE = (
    *("model", "word_dim", "pos_dim", "label_dim", "hidden_dim"),
    *("spelling", "char_dim", "vectors", "lookahead", "encoder", "freeze_encoder"),
)
"""The weights were trained for these keys and for the model's options, so none may differ."""

INHERITED = *SHAPE, "task", "min_count", "dropout"


@dataclass(frozen=True)
class Ancestor:
    """What resolving a run's keys needs of the model that the run starts from."""

    hash: str
    keys: dict[str, Any]  # all those of its own run


def inherited_keys(init: str) -> dict[str, Any]:
    """Return the keys and options that hold unless they are given."""
    keys = registry.find(init, Ancestor).keys
    options = json.loads(keys["own_keys"] or "{}")
    own = {key: options[key] for key in options if key.startswith(("model.", "task."))}
    return {key: keys[key] for key in INHERITED} | own
