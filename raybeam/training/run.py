"""A run is a configuration on some data. Its id says whether it has been trained already."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from raybeam.store.schema import spell
from raybeam.training import own_code
from raybeam.training.config import SHORTHANDS, Config

ALGORITHM_VERSION = 1
"""Raise this when a fix changes results, so that runs from before it are not reused."""


@dataclass(frozen=True)
class Run:
    config: Config
    dataset: str
    data_fingerprint: str

    @cached_property
    def id(self) -> str:
        """A hash of what decides the result. Names, paths and devices are no part of it."""
        keys = self.config.model_dump(exclude=set(SHORTHANDS), exclude_defaults=True)
        identity = json.dumps([ALGORITHM_VERSION, self.data_fingerprint, keys], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    @cached_property
    def name(self) -> str:
        """For people, such as `main-reset-log_beam-k4-epochs=8-seed0`."""
        c = self.config
        usual = Config.resolve({"recipe": c.recipe}).model_copy(update={"recipe": "fast"})
        named = {"model", "strategy", "loss", "beam_size", "seed", "preset", "own_keys"}
        unusual = [
            f"{key}={spell(value)}"
            for key, value in c.model_dump(exclude=named).items()
            if value != getattr(usual, key)
        ]
        unusual += [f"{key}={spell(value)}" for key, value in c.own.items()]
        return "-".join([c.model, c.strategy, c.loss, f"k{c.beam_size}", *unusual, f"seed{c.seed}"])

    def sources(self) -> set[own_code.Source]:
        """The user's files that it needs."""
        return set(map(own_code.source_of, self.config.own_pieces.values()))

    def columns(self) -> dict[str, Any]:
        """What tables say about which run this is."""
        data = {"dataset": self.dataset, "data_fingerprint": self.data_fingerprint}
        return {"run_id": self.id, **data, **self.config.model_dump()}
