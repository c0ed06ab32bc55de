"""Giving a new model the weights of `init=MODEL`, whose vocabulary it extends.

The rows of new symbols are set so that, until it is trained, the model predicts as the old one did.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from raybeam.assets import registry
from raybeam.config.keys import Config
from raybeam.data import encoding
from raybeam.data.encoding import Vocabulary
from raybeam.errors import InputError
from raybeam.models import characters
from raybeam.models.state import from_tensors
from raybeam.store.models.card import VECTORS, WEIGHTS
from raybeam.store.models.inits import Init
from raybeam.tasks.plugins import move_names

UNKNOWN_ROWS = {
    "word": encoding.UNKNOWN,
    "pos": encoding.UNKNOWN,
    "features.characters.embedding": characters.UNKNOWN,
}
"""By layer, the row that the old model read for each symbol that is new."""

SPELLING = "features.spelling.embedding"  # a feature that was not known added nothing to the sum
MOVES_READ, MOVES_SCORED = ("label",), ("Wo", "W", "output")
HANDICAP = 3.0  # how far a new move scores below the mean of the old ones


def inherit_weights(model: Any, config: Config, vocabulary: Vocabulary) -> None:
    init = registry.find(str(config.init), Init)
    stored = safetensors.torch.load(init.files()[WEIGHTS])
    state = from_tensors({name: stored[name] for name in stored if name not in VECTORS})
    try:
        if "model" not in config.plugins:
            moves = _places(*(move_names(config, v.labels) for v in (init.vocabulary, vocabulary)))
            for name, fresh in model.state_dict().items():
                if state[name].shape != fresh.shape:
                    state[name] = _extended(name, state[name], fresh.clone(), moves)
        model.load_state_dict(state)
    except (RuntimeError, LookupError) as error:
        raise InputError(f"The weights of init={config.init} do not fit the run: {error}") from None


def _extended(name: str, old: Tensor, new: Tensor, moves: list[int]) -> Tensor:
    """New symbols follow the old ones, but a new move may come between two old ones."""
    layer, _, kind = name.rpartition(".")
    if layer in MOVES_SCORED:
        new[:] = old.mean(0) - HANDICAP * (kind == "bias")
    if layer in (*MOVES_READ, *MOVES_SCORED):
        return new.index_copy(0, torch.tensor(moves), old)
    new[:] = 0 if layer == SPELLING else old[UNKNOWN_ROWS[layer]]
    new[: len(old)] = old
    return new


def _places(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """Find each old move among the new. Match from the back, as a label may be named `<end>`."""
    places = defaultdict[str, list[int]](list)
    for place, name in enumerate(new):
        places[name].append(place)
    return [places[name].pop() for name in reversed(old)][::-1]
