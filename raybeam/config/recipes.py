"""Presets and recipes: what raybeam fills in for the keys that the user leaves out.

`auto` may improve in any release. The other recipes keep their meaning, and so their run ids.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from raybeam.config import components
from raybeam.config.components import Component
from raybeam.config.ids import IMPLIED
from raybeam.config.inherited import INHERITED
from raybeam.errors import InputError

Keys = dict[str, Any]

PRESETS: dict[str, Keys] = {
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

FINAL_LR = 1e-5  # of every recipe

RECIPES: dict[str, Keys] = {
    "fast": {
        "optimizer": "adam",
        "batch_size": 32,
        "lr": 0.011,
        "final_lr": FINAL_LR,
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
        "final_lr": FINAL_LR,
        "schedule": "per_epoch",
        "warmup": 0.0,
        "clip_norm": 5.0,
        "weight_decay": 0.0,
        "precision": "float32",
    },
}
RECIPES["large_batch"] = RECIPES["fast"] | {"batch_size": 128, "lr": 0.02, "adam_eps": 2.5e-4}

FROZEN_ENCODER: Keys = {"word_dim": 256, "dropout": 0.5}
FINE_TUNED_ENCODER: Keys = {"word_dim": 256, "dropout": 0.3}
FINE_TUNING_ADAM = {"warmup": 0.1, "adam_beta1": 0.9, "adam_eps": 1e-8}
FINE_TUNING: dict[str, Keys] = {
    "fast": FINE_TUNING_ADAM | {"epochs": 5, "batch_size": 16, "lr": 0.002, "encoder_lr": 5e-5},
    "paper": {"epochs": 3, "encoder_lr": 3e-4},
    "large_batch": FINE_TUNING_ADAM | {"epochs": 8, "lr": 0.004, "encoder_lr": 1e-4},
}
"""By recipe, what a fine-tuned encoder changes in it."""

SHORTHANDS = {"preset": list(PRESETS), "recipe": ["auto", *RECIPES]}
"""The keys that do nothing but fill in other keys, with their values."""

BASIS = "recipe", "task"  # the keys that the other defaults follow from

WORDS_ALONE: Keys = {"spelling": True, "word_dim": 256, "hidden_dim": 128, "dropout": 0.6}
FOR_MANY_LABELS: Keys = {"hidden_dim": 192, "dropout": 0.3}
OVER_FROZEN: Keys = {"word_dim": 512, "hidden_dim": 128, "dropout": 0.7, "epochs": 12}
BESIDE_POS: Keys = {"spelling": True, "min_count": 3}
"""For a model that cannot see ahead. Rare features would draw its weight away from the POS tag."""

TEACHER_FORCING: Keys = {"strategy": "reset", "beam_size": 1}
IN_THE_BEAM: Keys = {"strategy": "continue", "beam_size": 4}
METHOD = "strategy", "loss", "accumulate_scores", "update_rule", "beam_warmup"

LR_AFTER_INIT, EPOCHS_AFTER_INIT = 0.3, 0.5  # as shares of what a run from scratch gets

MANY_LABELS = 100  # with more, a small model with strong dropout stays undertrained
MIN_UPDATES = 1000
MIN_BATCHES = 16  # in an epoch; every epoch also decodes the dev split and saves a checkpoint
MIN_BATCH_SIZE = 8  # with fewer sentences, the updates are too noisy for the learning rate
MIN_EPOCHS, MAX_EPOCHS = 3, 150
LARGE_CORPUS = 20_000  # sentences; beyond this, the updates grow only with the square root


class Profile(NamedTuple):
    """What the defaults depend on in a corpus."""

    sentences: int = 10_000  # of the training split
    output: str = "labels"  # as in `Traits`
    marks_spans: bool = False
    fits_a_scheme: bool = False  # whether keeping to well-formed spans leaves its own in reach
    labels: int = 20

    @property
    def task(self) -> str:
        tasks = components.built_in("task", self.output).values()
        return next(task.name for task in tasks if task.traits.needs_spans == self.fits_a_scheme)


def fill_in(given: Mapping[str, Any], corpus: Profile) -> Keys:
    """Return every key. One that is given beats a preset's, and that beats a recipe's."""
    preset = PRESETS.get(given.get("preset", ""), {})
    given = {"recipe": "auto", "task": corpus.task, **preset, **given}
    task = components.find("task", given["task"])
    assert task is not None
    if (recipe := given["recipe"]) == "auto":
        return _auto(given, task, corpus) | given
    return IMPLIED | dict(task.traits.defaults) | RECIPES[recipe] | _encoder(given, recipe) | given


def departures(keys: Mapping[str, Any], given: Collection[str], corpus: Profile) -> Keys:
    """Return what must be added to the `given` ones among a stored run's `keys` to get it again."""
    given = {*given, *(INHERITED if keys["init"] else ())}
    basis = {key: keys[key] for key in BASIS if key not in given}
    today = fill_in(basis | {key: keys[key] for key in given if key in keys}, corpus)
    own = {*given, *PRESETS.get(keys["preset"], ()), "seed", "own_keys"}
    return basis | {key: keys[key] for key in today if key not in own and keys[key] != today[key]}


def _encoder(given: Keys, recipe: str) -> Keys:
    if not given.get("encoder"):
        return {}
    if given.get("freeze_encoder"):
        return FROZEN_ENCODER
    return FINE_TUNED_ENCODER | FINE_TUNING[recipe]


def _auto(given: Keys, task: Component, corpus: Profile) -> Keys:
    """docs/defaults.md gives the measurements behind these choices."""
    model = model_for(given.get("model", IMPLIED["model"]), task)
    keys = IMPLIED | RECIPES["fast"] | dict(task.traits.defaults)
    if model.location:  # a plug-in model was written for the plain inputs
        keys |= {"pos_dim": 0} | _inputs(given, model, corpus) | dict(model.traits.defaults)
    else:
        keys |= _encoder(given, "fast")
    if corpus.marks_spans:
        keys["select"] = "f1"
    keys |= _method(given, model, task) | _updates(keys, given, corpus.sentences)
    return keys | (_after_init(keys) if given.get("init") else {})


def _after_init(keys: Keys) -> Keys:
    """Return what `init` changes in the keys of a run from scratch."""
    lr, epochs = LR_AFTER_INIT * keys["lr"], math.ceil(EPOCHS_AFTER_INIT * keys["epochs"])
    return {"lr": float(f"{lr:.2g}"), "epochs": epochs}


def _inputs(given: Keys, model: Component, corpus: Profile) -> Keys:
    few_labels = corpus.labels <= MANY_LABELS
    if given.get("encoder"):
        return (
            OVER_FROZEN if given.get("freeze_encoder") and few_labels else _encoder(given, "fast")
        )
    if model.traits.output == "sequences" or given.get("spelling") is False:
        return {}
    if given.get("pos_dim") and not model.traits.sees_all_words:
        return BESIDE_POS
    min_count = 1 if corpus.sentences <= LARGE_CORPUS else 2
    return WORDS_ALONE | {"min_count": min_count} | ({} if few_labels else FOR_MANY_LABELS)


def _method(given: Keys, model: Component, task: Component) -> Keys:
    """Train in the beam, except where teacher forcing does as well and no method is asked for."""
    if task.traits.output == "sequences":
        return {"strategy": "continue"} if given.get("beam_size", 1) > 1 else {}
    if given.get("init") and given.get("beam_size", 1) > 1:
        return IN_THE_BEAM
    needs_no_beam = model.traits.sees_all_words and task.location and task.traits.output == "labels"
    return TEACHER_FORCING if needs_no_beam and given.keys().isdisjoint(METHOD) else IN_THE_BEAM


def _updates(keys: Keys, given: Keys, sentences: int) -> Keys:
    """A small corpus gets smaller batches and more epochs, and a large one fewer epochs."""
    size = min(
        keys["batch_size"], 2 ** int(math.log2(max(sentences / MIN_BATCHES, MIN_BATCH_SIZE)))
    )
    batches = math.ceil(sentences / given.get("batch_size", size))
    usual = round(keys["epochs"] * min(LARGE_CORPUS / sentences, 1) ** 0.5)
    epochs = max(usual, min(math.ceil(MIN_UPDATES / batches), MAX_EPOCHS), MIN_EPOCHS)
    while (
        size > MIN_BATCH_SIZE
        and given.get("epochs", epochs) * math.ceil(sentences / size) < MIN_UPDATES
    ):
        size //= 2
    return {"batch_size": size, "epochs": epochs}


def model_for(name: str, task: Component) -> Component:
    """A built-in model's name means its variant for the task's output."""
    if not (model := components.find("model", name, task.traits.output)):
        raise InputError(f"model={name} cannot take task={task.name}.")
    return model
