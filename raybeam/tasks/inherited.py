"""Fitting a corpus to the model of `init=MODEL`: how it is read, and what it adds to the model."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from raybeam.assets import registry
from raybeam.config.keys import Config
from raybeam.data.encoding import Dataset, Vocabulary
from raybeam.data.overlap import CHANCE_OVERLAP, LARGE_OVERLAP
from raybeam.data.reading import Reading
from raybeam.data.spans import mark_spans, must_end_spans
from raybeam.errors import InputError, quoted
from raybeam.store.models.inits import Init
from raybeam.text import count

UNRECORDED = (
    "The corpus has no dev split, and the model does not record which sentences it was trained "
    "on, so none can be held out. Give others with --dev FILE."
)


def inherited_reading(asked: Reading, inits: Collection[Init]) -> Reading:
    """Read as the models' corpus was read, where they agree and the user is silent."""
    own = {(x.label, x.units, x.columns, x.width) for x in (init.reading for init in inits)}
    if len(own) != 1 or asked.label or asked.units:
        return asked
    label, units, columns, width = own.pop()
    is_conllu = asked.format in (None, "conllu") and not asked.columns
    if columns and not asked.columns:
        asked = replace(asked, columns=columns, width=width, from_model=True)
    return replace(asked, label=label if is_conllu or label == "tree" else None, units=units)


def symbols_of(config: Config, dataset: Dataset) -> Vocabulary:
    """Return a run's vocabulary without notes. Which rows a plug-in model would add is unknown."""
    own = dataset.vocabulary(config.min_count, config.spelling)
    if not config.init:
        return own
    old = registry.find(config.init, Init).vocabulary
    if "model" in config.plugins:
        return old
    return dataset.once((config.init, config.min_count), partial(old.extended, own))


def describe_init(config: Config, dataset: Dataset) -> str:
    init, new = registry.find(str(config.init), Init), symbols_of(config, dataset)
    words = count(len(new.words) - len(init.vocabulary.words), "word")
    labels = count(len(new.labels) - len(init.vocabulary.labels), "label")
    added = f"{dataset.name} adds {words} and {labels} to it"
    added = "a plug-in keeps its vocabulary" if "model" in config.plugins else added
    return f"Training starts from the model in {init.folder.location()}, and {added}."


def check_init(config: Config, dataset: Dataset, output: str) -> None:
    """Refuse a corpus that is of another kind than the model's. `output` is as in its profile."""
    if problem := _misfit(config, dataset, output):
        raise InputError(f"init={config.init} does not fit {dataset.name}. {problem}")


def _misfit(config: Config, dataset: Dataset, output: str) -> str | None:
    init, predicted = registry.find(str(config.init), Init), config.component("task").traits.output
    old, own = init.vocabulary, dataset.vocabulary()
    if output != predicted and (output, predicted) != ("trees", "labels"):  # trees have labels too
        return f"The model predicts {predicted}, and the corpus has {output}."
    if init.reading.units != dataset.reading.units:
        return f"The model needs a corpus that is read with --units {init.reading.units}."
    if config.pos_dim and old.needs_postags and set(old.postags).isdisjoint(own.postags):
        return f"The corpus lacks the POS tags of the model, such as {quoted(old.postags[0])}."
    if leak := _leak(init, dataset):
        return leak
    known = set(old.labels)
    if len(new := [label for label in own.labels if label not in known]) == len(own.labels):
        return (
            f"The model has labels such as {quoted(old.labels[0])}, and the corpus has only "
            f"others, such as {quoted(new[0])}. Choose its labels with --label or --columns."
        )
    if new and "model" in config.plugins:
        return f"A plug-in model cannot be given new labels, such as {quoted(new[0])}."
    every = old.labels + new
    is_alike = mark_spans(every) and must_end_spans(every) == must_end_spans(own.labels)
    if mark_spans(own.labels) and not is_alike:
        return "The corpus marks spans, and the model's labels do not mark them in the same way."
    return None


def _leak(init: Init, dataset: Dataset) -> str | None:
    held_out, seen = dataset.reading.hold_out, init.seen_of(dataset)
    if not seen:
        return UNRECORDED if held_out else None
    for split in sorted(dataset.splits.keys() - {"train"}):
        share = seen.leak(*(dataset.splits[name].sentences for name in (split, "train")))
        if share > (CHANCE_OVERLAP if held_out and split == "dev" else LARGE_OVERLAP):
            return (
                f"The model was trained on {share:.0%} of the {split} split, whose score would "
                f"be too high. Give other sentences with --{split} FILE."
            )
    return None
