"""A model's state as tensors alone, which is all that a safetensors file can hold.

A module's `get_extra_state` may return other data. It is stored as the bytes of a JSON text, and
any tensors within it are stored beside that. Nothing is pickled.
"""

import json
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from raybeam.errors import InputError

JSON = ".json"  # ends the name of an entry that was no tensor
SCALARS = bool, int, float, str, type(None)
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set)}
MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


def to_tensors(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return a copy of a model's `state_dict`, on the CPU."""
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in _flatten(state).items()}


def check_storable(model: nn.Module) -> None:
    """Raise now what `to_tensors` would raise after an epoch."""
    _flatten(model.state_dict())


def from_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Undo `to_tensors`, for `load_state_dict`."""
    state: dict[str, Any] = dict(tensors)

    def decode(value: Any) -> Any:
        match value:
            case ["tensor", name]:
                return state.pop(name).clone()
            case [kind, items] if kind in MAPPINGS:
                return MAPPINGS[kind]({decode(key): decode(item) for key, item in items})
            case [kind, items]:
                return COLLECTIONS[kind](map(decode, items))
        return value

    for name in tensors:
        if name.endswith(f"_extra_state{JSON}"):
            state[name.removesuffix(JSON)] = decode(json.loads(state.pop(name).numpy().tobytes()))
    return state


def _flatten(state: Mapping[str, Any]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}

    def encode(value: Any, name: str) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            tensors[place := f"{name}.{len(tensors)}"] = value
            return "tensor", place
        if kind in MAPPINGS.values():
            return kind.__name__, [[encode(x, name) for x in pair] for pair in value.items()]
        if kind in COLLECTIONS.values():
            return kind.__name__, [encode(item, name) for item in value]
        if kind in SCALARS:
            return value
        raise InputError(
            f"The model's {name} holds a value of type {kind.__name__}, which cannot be stored. "
            "get_extra_state may return tensors, numbers and text, in lists, tuples and dicts."
        )

    for name, value in state.items():
        if isinstance(value, Tensor):
            tensors[name] = value
        else:
            text = bytearray(json.dumps(encode(value, name)).encode())
            tensors[name + JSON] = torch.frombuffer(text, dtype=torch.uint8)
    return tensors
