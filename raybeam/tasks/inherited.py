"""Fitting a corpus to the model of `init=MODEL`: how it is read, and what it adds to the model."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from raybeam.assets import registry
from raybeam.config.keys import Config
from raybeam.data.encoding import Dataset, Vocabulary
from raybeam.data.overlap import CHANCE_OVERLAP, LARGE_OVERLAP, Seen
from raybeam.data.reading import DataRequest
from raybeam.data.sources import has_dev_split
from raybeam.data.spans import mark_spans, must_end_spans
from raybeam.errors import InputError, quoted
from raybeam.store.models.inits import Init
from raybeam.text import count

SHARED_LABELS = 0.1  # of the training words; two tag sets may have a rare tag in common


def inherited_request(request: DataRequest, inits: Collection[Init]) -> DataRequest:
    """Read as the models' corpus was read, where they agree and the user is silent."""
    others = {init.card.dataset for init in inits} - {"toy"}
    if others and not (request.source or request.train):
        raise InputError(f"init names a model of {min(others)}, so name a corpus with --data.")
    asked, readings = request.reading, [init.card.reading for init in inits]
    shares = {reading.hold_out for reading in readings}
    if len(shares) == 1 and not (asked.hold_out or has_dev_split(request)):
        asked = replace(asked, hold_out=shares.pop())
    own = {(x.label, x.units, x.columns, x.width) for x in readings}
    if len(own) == 1 and not (asked.label or asked.units):
        label, units, columns, width = own.pop()
        is_conllu = asked.format in (None, "conllu") and not asked.columns
        if columns and not asked.columns:
            asked = replace(asked, columns=columns, width=width, from_model=True)
        asked = replace(asked, label=label if is_conllu or label == "tree" else None, units=units)
    return request._replace(reading=asked)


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
    leaks = (
        f" It was trained on {x:.0%} of the {split} split." for split, x in _leaks(init, dataset)
    )
    start = f"Training starts from the model in {init.folder.location()}"
    return f"{start}, and {added}.{''.join(leaks)}"


def check_init(config: Config, dataset: Dataset, output: str) -> None:
    """Refuse a corpus that is of another kind than the model's. `output` is as in its profile."""
    if problem := _misfit(config, dataset, output):
        raise InputError(f"init={config.init} does not fit {dataset.name}. {problem}")


def _misfit(config: Config, dataset: Dataset, output: str) -> str | None:
    init, predicted = registry.find(str(config.init), Init), config.component("task").traits.output
    old, own = init.vocabulary, dataset.vocabulary()
    if output != predicted and (output, predicted) != ("trees", "labels"):  # trees have labels too
        return f"The model predicts {predicted}, and the corpus has {output}."
    if init.card.reading.units != dataset.reading.units:
        return f"The model needs a corpus that is read with --units {init.card.reading.units}."
    if config.pos_dim and old.needs_postags and set(old.postags).isdisjoint(own.postags):
        return f"The corpus lacks the POS tags of the model, such as {quoted(old.postags[0])}."
    if (held_out := dataset.reading.hold_out) and not init.seen_of(dataset):
        return (
            "The corpus has no dev split, and the model does not record which sentences it was "
            "trained on, so none can be held out. Give others with --dev FILE."
        )
    for split, share in _leaks(init, dataset):
        if share > LARGE_OVERLAP or (held_out and split == "dev"):
            return (
                f"The model was trained on {share:.0%} of the {split} split, whose score would "
                f"be too high. Give other sentences with --{split} FILE."
            )
    known = set(old.labels)
    new = [label for label in own.labels if label not in known]
    used = [label in known for s in dataset.splits["train"].sentences for label in s.labels]
    if sum(used) < SHARED_LABELS * len(used):
        return (
            f"The model has labels such as {quoted(old.labels[0])}, and the corpus has mostly "
            f"others, such as {quoted(new[0])}. Choose its labels with --label or --columns."
        )
    if new and "model" in config.plugins:
        return f"A plug-in model cannot be given new labels, such as {quoted(new[0])}."
    every = old.labels + new
    is_alike = mark_spans(every) and must_end_spans(every) == must_end_spans(own.labels)
    if mark_spans(own.labels) and not is_alike:
        return "The corpus marks spans, and the model's labels do not mark them in the same way."
    return None


def _leaks(init: Init, dataset: Dataset) -> Iterator[tuple[str, float]]:
    """Yield the splits that the model was trained on by more than chance, with that share."""
    seen, train = init.seen or Seen(), dataset.splits["train"].sentences
    for name, split in dataset.splits.items():
        if name != "train" and (share := seen.leak(split.sentences, train)) > CHANCE_OVERLAP:
            yield name, share
