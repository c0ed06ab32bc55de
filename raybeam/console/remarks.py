"""What a command says of its runs: what they do, and what their scores should be set against."""

from collections.abc import Collection, Iterator

from raybeam.assets.registry import short_name
from raybeam.config.keys import Config, spell
from raybeam.config.recipes import PRESETS
from raybeam.console.terminal import count
from raybeam.data.baselines import LARGE_OVERLAP, lookup_scores, overlap
from raybeam.data.encoding import Dataset
from raybeam.store.schema import Row

CHOSEN = "model", "strategy", "beam_size", "epochs", "batch_size", "lr", "hidden_dim", "dropout"


def introduction(config: Config, dataset: Dataset, given: Collection[str]) -> Iterator[str]:
    """Say what a run predicts, from which inputs, and what its recipe chose."""
    task, labels = config.component("task").traits, dataset.vocabulary.labels
    some = f"{count(len(labels), 'label')}, such as {', '.join(labels[:3])}"
    predicted = {
        "labels": f"{'spans' if task.needs_spans else 'a label for each word'} ({some})",
        "trees": f"a head and a relation for each word ({some})",
        "sequences": "a target for each source",
    }
    inputs = {
        "their spelling": config.spelling or config.char_dim,
        "their POS tags": config.pos_dim and dataset.vocabulary.needs_postags,
        "pretrained vectors": config.vectors,
        short_name(config.encoder or ""): config.encoder,
    }
    source = "its symbols" if task.output == "sequences" else "the words"
    read = " and ".join([source, *(name for name, is_read in inputs.items() if is_read)])
    read = f"what {config.model} reads" if "model" in config.plugins else read
    given = {*given, *PRESETS.get(config.preset or "", ())}
    yield f"task={config.task} predicts {predicted[task.output]}, from {read}."
    if chosen := [f"{key}={spell(getattr(config, key))}" for key in CHOSEN if key not in given]:
        yield f"recipe={config.recipe} chose {' '.join(chosen)}."


def against_lookup(config: Config, dataset: Dataset, row: Row) -> str:
    """Set a finished run's scores beside those of a table of the training words."""
    metric = "F1" if config.select == "f1" else "LAS" if row["dev_uas"] is not None else "accuracy"
    scores = [
        f"{row[f'{split}_{config.select}']:.2%} against "
        f"{lookup_scores(dataset, split)[config.select]:.2%} on {split}"
        for split in dataset.splits
        if split != "train"
    ]
    return f"Against a lookup table, {metric} is {', and '.join(scores)}."


def overlaps(dataset: Dataset) -> Iterator[str]:
    for split in dataset.splits:
        if split != "train" and (share := overlap(dataset, split)) >= LARGE_OVERLAP:
            yield f"Of the {split} split of {dataset.name}, {share:.0%} is also in train."
