"""What a command says of its runs: what they do, and what their scores should be set against."""

from collections.abc import Collection, Iterator

from raybeam.assets.registry import short_name
from raybeam.config.inherited import INHERITED
from raybeam.config.keys import Config, spell
from raybeam.config.recipes import PRESETS
from raybeam.data.encoding import Dataset
from raybeam.data.overlap import LARGE_OVERLAP, overlaps
from raybeam.store.schema import Row, metric_label, metrics_of
from raybeam.text import count

CHOSEN = "model", "strategy", "beam_size", "epochs", "batch_size", "lr", "hidden_dim", "dropout"


def introduction(config: Config, dataset: Dataset, given: Collection[str]) -> Iterator[str]:
    """Say what a run predicts, from which inputs, and what its recipe chose."""
    task, labels = config.component("task").traits, dataset.vocabulary().labels
    some = f"{count(len(labels), 'label')}, such as {', '.join(labels[:3])}"
    predicted = {
        "labels": f"{'spans' if task.needs_spans else 'a label for each word'} ({some})",
        "trees": f"a head and a relation for each word ({some})",
        "sequences": "a target for each source",
    }
    inputs = {
        "their spelling": config.spelling or config.char_dim,
        "their POS tags": config.pos_dim and dataset.vocabulary().needs_postags,
        "pretrained vectors": config.vectors,
        short_name(config.encoder or ""): config.encoder,
    }
    source = "its symbols" if task.output == "sequences" else "the words"
    read = " and ".join([source, *(name for name, is_read in inputs.items() if is_read)])
    read = f"what {config.model} reads" if "model" in config.plugins else read
    given = {*given, *PRESETS.get(config.preset or "", ()), *(INHERITED if config.init else ())}
    yield f"task={config.task} predicts {predicted.get(task.output, task.output)}, from {read}."
    if chosen := [f"{key}={spell(getattr(config, key))}" for key in CHOSEN if key not in given]:
        yield f"recipe={config.recipe} chose {' '.join(chosen)}."


def outcome(row: Row) -> str:
    """Describe in one line how a run ended."""
    if row["status"] == "finished":
        return f"dev {scores(row, 'dev')} at epoch {row['best_epoch']}"
    if row["status"] == "pruned":
        return f"pruned after epoch {row['last_epoch']}"
    return ": ".join([row["status"], *row.get("error", "").splitlines()[:1]])


def scores(row: Row, split: str) -> str:
    """Format a row's accuracy, and any other metrics after it."""
    name = row.get("accuracy_name", "accuracy")  # which an epoch's row lacks
    first, *others = (f"{metric_label(x, name)} {row[f'{split}_{x}']:.2%}" for x in metrics_of(row))
    return first + "".join(f" ({other})" for other in others)


def against_lookup(config: Config, dataset: Dataset, row: Row) -> str:
    """Set a finished run's scores beside those of a table of the training words."""
    from raybeam.models.pipeline import vocabulary_of
    from raybeam.tasks.plugins import task_class

    task, metric, found = task_class(config), config.select, []
    for name in (name for name in dataset.splits if name != "train"):
        gold = dataset.splits[name].sentences
        outputs = task.look_up(dataset.splits["train"].sentences, gold)
        score = task.measure(gold, outputs, vocabulary_of(config, dataset)).metrics[metric]
        found.append(f"{row[f'{name}_{metric}']:.2%} against {score:.2%} on {name}")
    label = metric_label(metric, row["accuracy_name"])
    return f"Against a lookup table, {label} is {', and '.join(found)}."


def large_overlaps(dataset: Dataset) -> Iterator[str]:
    for split, share in overlaps(dataset).items():
        if share >= LARGE_OVERLAP:
            yield f"Of the {split} split of {dataset.name}, {share:.0%} is also in train."
