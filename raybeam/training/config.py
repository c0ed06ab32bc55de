"""The keys that describe a run, and the presets and recipes that fill them in."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from raybeam.errors import InputError, suggest
from raybeam.training import own_code
from raybeam.training.pieces import PIECES, own_keys, reason

Count = Annotated[int, Field(ge=1, lt=2**31)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Own = Annotated[str, Field(pattern=own_code.VALUE)]

PRESETS: dict[str, dict[str, Any]] = {
    name: {"strategy": strategy, "loss": loss, "beam_size": beam_size}
    for name, strategy, loss, beam_size in [
        ("log_likelihood", "oracle", "log_neighbors", 1),
        ("dagger", "continue", "log_neighbors", 1),
        ("early_update", "stop", "perceptron_first", 4),
        ("laso_perceptron", "reset", "perceptron_first", 4),
        ("laso_margin", "reset", "margin_last", 4),
        ("bso", "reset", "cost_sensitive_margin_last", 4),
        ("globally_normalized", "stop", "log_beam", 4),
        ("beam_dagger", "continue", "log_neighbors", 4),
    ]
}

RECIPES: dict[str, dict[str, Any]] = {
    "fast": {
        "optimizer": "adam",
        "batch_size": 32,
        "lr": 0.011,
        "final_lr": 1e-5,
        "schedule": "per_step",
        "warmup": 0.05,
        "clip_norm": 5.0,
        "weight_decay": 0.1,
        "adam_beta1": 0.7,
        "adam_beta2": 0.98,
        "adam_eps": 5e-4,
        "precision": "auto",
    },
    "paper": {
        "optimizer": "sgd",
        "batch_size": 1,
        "lr": 0.1,
        "final_lr": 1e-5,
        "schedule": "per_epoch",
        "warmup": 0.0,
        "clip_norm": 5.0,
        "weight_decay": 0.0,
        "precision": "float32",
    },
}
RECIPES["large_batch"] = RECIPES["fast"] | {"batch_size": 128, "lr": 0.02, "adam_eps": 2.5e-4}

SHORTHANDS = {"preset": PRESETS, "recipe": RECIPES}
"""The keys that do nothing but fill in other keys."""


class Config(BaseModel):
    """Everything that decides a run's result, apart from the data.

    A run's id leaves out the keys that stand at their default. So no default here may ever
    change, and a new key's default must be what runs did before it existed.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: Literal["main", "simplified", "transformer"] | Own = "main"
    strategy: Literal["continue", "stop", "reset", "reset_multiple", "oracle", "mixed"] | Own = (
        "continue"
    )
    loss: (
        Literal[
            "perceptron_first",
            "perceptron_last",
            "margin_last",
            "cost_sensitive_margin_last",
            "log_beam",
            "log_neighbors",
            "upper_bound",
        ]
        | Own
    ) = "log_neighbors"
    beam_size: Count = 4
    accumulate_scores: bool = True
    update_rule: Literal["always", "on_cost_increase"] = "always"
    epochs: Count = 16
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    preset: str | None = None
    recipe: str = "fast"

    # The recipe's own keys.
    optimizer: Literal["adam", "sgd"]
    batch_size: Count
    lr: Positive
    final_lr: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    schedule: Literal["per_step", "per_epoch"]
    warmup: Share
    clip_norm: Positive
    weight_decay: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    adam_beta1: Share = 0.9
    adam_beta2: Share = 0.999
    adam_eps: Positive = 1e-8
    precision: Literal["auto", "float32", "tf32", "bfloat16"]

    # The model's own keys.
    word_dim: Count = 64
    pos_dim: Annotated[int, Field(ge=0, lt=2**31)] = 16
    label_dim: Count = 64
    hidden_dim: Count = 256

    task: Literal["tagging", "parsing"] | Own = "tagging"
    beam_warmup: Annotated[float, Field(ge=0, le=1)] = 0.0
    own_keys: str | None = None  # the pieces' own, such as `loss.gamma`, as a JSON object

    @property
    def own(self) -> dict[str, Any]:
        return json.loads(self.own_keys or "{}")

    @property
    def own_pieces(self) -> dict[str, str]:
        """Those that are a user's code, by kind."""
        return {kind: name for kind in PIECES if own_code.is_own(name := getattr(self, kind))}

    @property
    def scoring(self) -> Literal["accumulated", "last_step"]:
        """How training scores a hypothesis."""
        return "accumulated" if self.accumulate_scores else "last_step"

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        """Fill in the recipe's and the preset's keys. A key given beside them wins.

        An own key is left out if the piece of its kind has no such key.
        """
        given = {key: parse_value(key, value) for key, value in given.items()}
        recipe = RECIPES[given.get("recipe", cls.model_fields["recipe"].default)]
        preset = PRESETS[given["preset"]] if "preset" in given else {}
        keys = recipe | preset | {key: given[key] for key in given if not is_own_key(key)}
        names = {kind: keys[kind] for kind in PIECES if kind in keys}
        own_code.check_file_names(filter(own_code.is_own, names.values()))
        if own := own_keys(names, given):
            keys["own_keys"] = json.dumps(own, sort_keys=True)
        if (keys.get("task"), keys.get("model")) == ("parsing", "transformer"):
            raise InputError("model=transformer is a tagger, and cannot take task=parsing.")
        config = cls(**keys)
        if config.model == "transformer" and config.hidden_dim % (heads := own["model.heads"]):
            raise InputError(f"model.heads={heads} must divide hidden_dim={config.hidden_dim}.")
        return config


OTHER_NAMES = {
    "k": "Did you mean beam_size?",
    "learning_rate": "Did you mean lr?",
    "seeds": "Did you mean seed, with a list of seeds, or --seeds N?",
}


def is_own_key(key: str) -> bool:
    return bool(re.fullmatch(rf"({'|'.join(PIECES)})\.\w+", key))


def check_key(key: str, also: Collection[str] = ()) -> None:
    valid = [*(key for key in Config.model_fields if key != "own_keys"), *also]
    if key not in valid and not is_own_key(key):
        raise InputError(f"Unknown key {key!r}. {OTHER_NAMES.get(key) or suggest(key, valid)}")


def choices(key: str) -> list[str]:
    """The built-in values of a key that takes names."""
    annotation = Config.model_fields[key].annotation
    annotation = get_args(annotation)[0] if key in PIECES else annotation
    return list(SHORTHANDS.get(key) or get_args(annotation) * (get_origin(annotation) is Literal))


def parse_value(key: str, value: Any, beside: Path = Path()) -> Any:
    """Return a value, perhaps given as text, in its key's type; or say what is wrong with it.

    A file of the user's is looked for from `beside`. An own key waits for its piece to be known.
    """
    check_key(key)
    if is_own_key(key) or (key in PIECES and own_code.is_own(value)):
        return value
    if key in PIECES and (":" in value or value.endswith(".py")):
        return own_code.value_of(value, beside)
    if names := choices(key):
        if value not in names:
            raise InputError(f"Unknown {key} {value!r}. {suggest(str(value), names)}")
        return value
    try:
        return _adapter(key).validate_python(value)
    except ValidationError as error:
        is_flag = Config.model_fields[key].annotation is bool
        hint = f" {suggest(str(value), ['true', 'false'])}" if is_flag else ""
        raise InputError(f"{key} {reason(error)}, not {value!r}.{hint}") from None


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(Config.model_fields[key].rebuild_annotation())
