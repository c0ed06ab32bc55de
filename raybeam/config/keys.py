"""The keys that describe a run, and reading their values."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import (
    BaseModel,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from raybeam.assets import registry
from raybeam.assets.plugins.files import PluginFile, check_file_names, is_plugin
from raybeam.assets.registry import STORED_NAME, hash_of
from raybeam.config import components
from raybeam.config.components import Component
from raybeam.config.ids import BY_HASH, IMPLIED
from raybeam.config.inherited import SHAPE, Ancestor, inherited_keys
from raybeam.config.options import refusal
from raybeam.config.recipes import PRESETS, SHORTHANDS, Keys, Profile, fill_in, model_for
from raybeam.errors import InputError, quoted, suggest

Count = Annotated[int, Field(ge=1, lt=2**31)]
Size = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["float32", "tf32", "bfloat16"]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
StoredName = Annotated[str, Field(pattern=STORED_NAME)]


def _key(description: str) -> Any:
    return Field(description=description)


class Config(BaseModel, frozen=True, extra="forbid"):
    """Everything that decides a run's result, apart from the data. Each field is a key.

    The columns of the results and the text of `--help` follow from this list. It holds no
    defaults: `resolve` takes those from a recipe.
    """

    model: str = _key("what scores the moves")
    strategy: str = _key("how training moves from one beam to the next")
    loss: str = _key("what training charges at each beam")
    beam_size: Count = _key("the number of hypotheses in the beam, k")
    accumulate_scores: bool = _key("whether a score sums over all steps, or is the last one's")
    update_rule: Literal["always", "on_cost_increase"] = _key("the steps that incur a loss")
    epochs: Count = _key("the passes over the training split")
    seed: Seed = _key("decides the first weights and the order of the sentences")
    preset: str | None = _key("a known algorithm, which sets strategy, loss and beam_size")
    recipe: str = _key("fills in the keys that you leave out")

    optimizer: Literal["adam", "sgd"] = _key("what takes the steps")
    batch_size: Count = _key("the sentences in each update")
    lr: Positive = _key("the learning rate at the start of its cosine")
    final_lr: NonNegative = _key("the learning rate at its end")
    schedule: Literal["per_step", "per_epoch"] = _key("how often the learning rate changes")
    warmup: Share = _key("the share of training over which the learning rate rises")
    clip_norm: Positive = _key("the limit on the gradient's norm")
    weight_decay: NonNegative = _key("how fast the weights shrink, as in AdamW")
    adam_beta1: Share = _key("the decay of Adam's mean gradient")
    adam_beta2: Share = _key("the decay of Adam's mean squared gradient")
    adam_eps: Positive = _key("what Adam adds to its divisor")
    precision: Literal["auto", Precision] = _key("the number format of matrix products")

    word_dim: Count = _key("the size of a word's vector")
    pos_dim: Size = _key("the size of a POS tag's vector; above 0, the model needs POS tags")
    label_dim: Count = _key("the size of a label's vector")
    hidden_dim: Count = _key("the size of the LSTMs and hidden layers")

    task: str = _key("what is predicted; by default, it follows from the labels")
    beam_warmup: Annotated[float, Field(ge=0, le=1)] = _key("the share of epochs in which k grows")
    select: Literal["accuracy", "f1"] = _key("the dev metric that chooses the best epoch")
    patience: Count | None = _key("ends the run after so many epochs without a gain")

    # These shape the input layer of the built-in models.
    min_count: Count = _key("a word that training sees less often is unknown")
    spelling: bool = _key("whether a word's vector also follows from its affixes and shape")
    char_dim: Size = _key("the features from a convolution over a word's characters")
    vectors: StoredName | None = _key("a file of pretrained word vectors")
    dropout: Share = _key("the share of the input features that training sets to zero")
    lookahead: Size = _key("how many later words simplified and transformer see")

    encoder: StoredName | None = _key("a pretrained encoder, by its folder or its name on the hub")
    freeze_encoder: bool = _key("whether the encoder stays as it is")
    encoder_lr: Positive | None = _key("the learning rate of a fine-tuned encoder")

    init: StoredName | None = _key("a stored model, whose weights training starts from")

    own_keys: str | None = _key("the components' options, such as loss.gamma, as a JSON object")

    @model_validator(mode="before")
    @classmethod
    def _with_implied_keys(cls, keys: Any) -> Any:
        return IMPLIED | keys if isinstance(keys, dict) else keys

    @field_validator(*components.KINDS)
    @classmethod
    def _is_component(cls, name: str, info: ValidationInfo) -> str:
        if not (name in components.built_in(str(info.field_name)) or is_plugin(name)):
            raise ValueError(f"{name!r} is unknown")
        return name

    @classmethod
    def resolve(
        cls, given: Mapping[str, Any], corpus: Profile | None = None, recorded: Keys | None = None
    ) -> Self:
        """Fill in the keys that are not given. Without a corpus, the default recipe is `fast`.

        Plug-ins, encoders, vectors and `init` are given by their stored names, and only looked up.
        `recorded` keys take the place of the recipe's. An option that the chosen component lacks is
        ignored, as a grid may vary the component. So is `lookahead` by a model that sees all words,
        and so are the keys of an absent encoder.
        """
        given = {key: parse_value(key, value) for key, value in given.items()}
        if init := given.get("init"):
            _check_against_init(init, given)
            given = inherited_keys(init) | given
        keys = {key: value for key, value in given.items() if not is_option(key)}
        if not keys.get("encoder"):
            keys.pop("freeze_encoder", None)
        if not (keys.get("encoder") and keys.get("encoder_lr")) or keys.get("freeze_encoder"):
            keys.pop("encoder_lr", None)
        filled = fill_in(keys if corpus else {"recipe": "fast"} | keys, corpus or Profile())
        config = cls(**filled | (recorded or {}) | PRESETS.get(filled["preset"], {}) | keys)
        check_file_names(config.plugins.values())
        if config.lookahead and config.component("model").traits.sees_all_words:
            config = config.model_copy(update={"lookahead": 0})
        for component in map(config.component, components.KINDS):
            if options := component.stored_options(given):
                stored = json.dumps(config.options | options, sort_keys=True)
                config = config.model_copy(update={"own_keys": stored})
                if check := getattr(component.load(), "check_options", None):
                    check(config)
        return config

    @property
    def options(self) -> dict[str, Any]:
        """The components' stored options by key, such as `{"loss.gamma": 2.0}`."""
        return json.loads(self.own_keys or "{}")

    @property
    def plugins(self) -> dict[str, str]:
        """The names of the components that are plug-ins, by kind."""
        names = {kind: getattr(self, kind) for kind in components.KINDS}
        return {kind: name for kind, name in names.items() if is_plugin(name)}

    @property
    def tunes_encoder(self) -> bool:
        return bool(self.encoder) and not self.freeze_encoder

    @property
    def scoring(self) -> Literal["accumulated", "last_step"]:
        """How training scores a hypothesis."""
        return "accumulated" if self.accumulate_scores else "last_step"

    def component(self, kind: str) -> Component:
        if kind == "model":
            return model_for(self.model, self.component("task"))
        component = components.find(kind, getattr(self, kind))
        assert component is not None
        return component

    def has(self, key: str) -> bool:
        """Every run has every key, but an option only if its component does."""
        return not is_option(key) or key in self.owner(key).options()

    def option(self, key: str) -> Any:
        """Return the value of a key, or of an option such as `model.layers` or else its default."""
        if not is_option(key):
            return getattr(self, key)
        if key in (stored := self.options):
            return stored[key]
        option = self.owner(key).options()[key]
        return option.parse(option.default)

    def owner(self, option: str) -> Component:
        """Return the component that an option's key speaks of, which need not have it."""
        return self.component(option.partition(".")[0])

    def bind(self, kind: str, epoch: int | None = None) -> Callable[..., Any]:
        """Return a component with its options, and the epoch if it asks for it, filled in."""
        component, stored = self.component(kind), self.options
        options = (option for option in component.options().values() if option.key in stored)
        keys = {option.name: option.argument(stored[option.key]) for option in options}
        supplied = {"epoch": epoch, "epochs": self.epochs}
        keys |= {name: supplied[name] for name in component.epoch_parameters()}
        return partial(component.load(), **keys) if keys else component.load()


def _check_against_init(init: str, given: Keys) -> None:
    """Refuse the keys for which the model's weights were not trained."""
    old = Config(**registry.find(init, Ancestor).keys)

    def fits(key: str, value: Any) -> bool:
        if key == "task" and not (is_plugin(value) or is_plugin(old.task)):
            return components.built_in(key)[value].traits.output == old.component(key).traits.output
        if key.startswith("model.") and old.has(key):
            return bool(old.owner(key).options()[key].parse(value) == old.option(key))
        if key in SHAPE and key in BY_HASH:
            return hash_of(value or "") == hash_of(old.option(key) or "")
        return key not in (*SHAPE, "task") or value == old.option(key)

    for kind, name in old.plugins.items():
        if kind in ("model", "task") and not registry.get(name, PluginFile):
            raise InputError(
                f"init={init} needs the code of {kind}={name}, which is never run unasked. "
                f"Give it unchanged as {kind}=FILE.py:NAME, or as the object itself in Python."
            )
    for key, value in given.items():
        if not fits(key, value):
            raise InputError(
                f"init={init} was trained with {key}={spell(old.option(key))}, "
                f"so it cannot take {key}={spell(value)}. Leave {key} out."
            )


KEY_HINTS = {
    "k": "Did you mean beam_size?",
    "learning_rate": "Did you mean lr?",
    "seeds": "Did you mean seed, with a list of seeds, or --seeds N?",
}


def is_option(key: str) -> bool:
    return bool(re.fullmatch(rf"({'|'.join(components.KINDS)})\.\w+", key))


def check_key(key: str, also: Collection[str] = ()) -> None:
    valid = [*(key for key in Config.model_fields if key != "own_keys"), *also]
    if key not in valid and not is_option(key):
        raise InputError(f"Unknown key {key!r}. {KEY_HINTS.get(key) or suggest(key, valid)}")


def choices(key: str) -> list[str]:
    """Return the built-in values of a key that takes names, or else an empty list."""
    if get_origin(annotation := Config.model_fields[key].annotation) is Literal:
        return list(get_args(annotation))
    return list(SHORTHANDS.get(key) or components.built_in(key))


def parse_value(key: str, value: Any) -> Any:
    """Convert a value, which may be text, to its key's type. An option waits for its component."""
    check_key(key)
    if is_option(key) or (key in components.KINDS and is_plugin(str(value))):
        return value
    if is_none(key, value):
        return None
    if names := choices(key):
        if value not in names:
            raise InputError(f"Unknown {key} {quoted(value)}. {suggest(str(value), names)}")
        return value
    try:
        return _adapter(key).validate_python(value)
    except ValidationError as error:
        raise refusal(key, error) from None


def is_none(key: str, value: Any) -> bool:
    """Whether the value switches off a key that can be done without."""
    return IMPLIED.get(key, "") is None and value in (None, "none", "null")


def spell(value: Any) -> str:
    """Return a key's value as a user would type it."""
    return str(value).lower() if isinstance(value, bool | np.bool_ | None) else str(value)


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(Config.model_fields[key].rebuild_annotation())
