"""The keys that describe a run, and the presets and recipes that fill them in."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from raybeam.errors import InputError, suggest

Count = Annotated[int, Field(ge=1, lt=2**31)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]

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

    model: Literal["main", "simplified"] = "main"
    strategy: Literal["continue", "stop", "reset", "reset_multiple", "oracle"] = "continue"
    loss: Literal[
        "perceptron_first",
        "perceptron_last",
        "margin_last",
        "cost_sensitive_margin_last",
        "log_beam",
        "log_neighbors",
        "upper_bound",
    ] = "log_neighbors"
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

    @property
    def scoring(self) -> Literal["accumulated", "last_step"]:
        """How training scores a hypothesis."""
        return "accumulated" if self.accumulate_scores else "last_step"

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        """Fill in the recipe's and the preset's keys. A key given beside them wins."""
        given = {key: parse_value(key, value) for key, value in given.items()}
        recipe = RECIPES[given.get("recipe", cls.model_fields["recipe"].default)]
        preset = PRESETS[given["preset"]] if "preset" in given else {}
        return cls(**(recipe | preset | given))


OTHER_NAMES = {
    "k": "Did you mean beam_size?",
    "learning_rate": "Did you mean lr?",
    "seeds": "Did you mean seed, with a list of seeds, or --seeds N?",
}


def check_key(key: str, also: Collection[str] = ()) -> None:
    if key not in Config.model_fields and key not in also:
        hint = OTHER_NAMES.get(key) or suggest(key, [*Config.model_fields, *also])
        raise InputError(f"Unknown key {key!r}. {hint}")


def parse_value(key: str, value: Any) -> Any:
    """Return a value, perhaps given as text, in its key's type; or say what is wrong with it."""
    check_key(key)
    field = Config.model_fields[key]
    if key in SHORTHANDS or get_origin(field.annotation) is Literal:
        choices = list(SHORTHANDS.get(key) or get_args(field.annotation))
        if value not in choices:
            raise InputError(f"Unknown {key} {value!r}. {suggest(str(value), choices)}")
        return value
    try:
        return _adapter(key).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].split(",")[0].removeprefix("Input ")
        hint = f" {suggest(str(value), ['true', 'false'])}" if field.annotation is bool else ""
        raise InputError(f"{key} {reason}, not {value!r}.{hint}") from None


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(Config.model_fields[key].rebuild_annotation())
