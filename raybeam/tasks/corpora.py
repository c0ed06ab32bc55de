"""Fitting corpora and tasks to each other: how a corpus is read, and which task it suggests."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from raybeam.assets import registry
from raybeam.assets.vectors import WordVectors
from raybeam.config import components
from raybeam.config.keys import Config
from raybeam.config.recipes import Profile
from raybeam.data.corpus import Corpus
from raybeam.data.encoding import Dataset
from raybeam.data.overlap import Seen, is_copy
from raybeam.data.reading import DataRequest
from raybeam.data.sources import load_requested
from raybeam.data.spans import mark_spans, nearly_mark_spans, stray_labels
from raybeam.errors import InputError, quoted, warn
from raybeam.tasks.inherited import check_init
from raybeam.text import user_path

Data = DataRequest | Corpus | Dataset

Datasets = Mapping[str, Dataset]
"""By fingerprint, so a run trains on `datasets[run.data_fingerprint]`."""


def load_datasets(
    sources: Sequence[Data], tasks: Collection[str | None], seen: Collection[Seen] = ()
) -> Datasets:
    """Read each corpus for these tasks, of which None takes any. Equal content counts once.

    No dev split is held out from what the models that runs start from have `seen` in training.
    """
    named = (components.find("task", task) for task in tasks if task)
    outputs = {task.name: task.traits.output for task in named if task}
    loaded: dict[str, tuple[Dataset, Data]] = {}
    for source in sources:
        dataset = _load(source, outputs, len(tasks), Seen.union(seen))
        _check_pairs(dataset, outputs)
        loaded.setdefault(dataset.fingerprint, (dataset, source))

    names = {fingerprint: dataset.name for fingerprint, (dataset, _) in loaded.items()}
    for fingerprint in _ambiguous(names):  # en/data and de/data
        if isinstance(request := loaded[fingerprint][1], DataRequest) and request.source:
            names[fingerprint] = "/".join(user_path(request.source).resolve().parts[-2:])
    for fingerprint in _ambiguous(names):
        names[fingerprint] = f"{loaded[fingerprint][0].name}-{fingerprint[:6]}"
    return {key: replace(dataset, name=names[key]) for key, (dataset, _) in loaded.items()}


def profile_of(dataset: Dataset) -> Profile:
    train, labels = dataset.splits["train"], dataset.vocabulary().labels
    output = "trees" if train.sentences[0].heads else "labels"
    output = "sequences" if dataset.reading.units else output
    spans = output == "labels" and mark_spans(labels)
    return Profile(len(train.sentences), output, spans, spans and not dataset.misfit, len(labels))


def check_fit(configs: Sequence[Config], dataset: Dataset, names_task: bool) -> None:
    """Refuse a task, metric, init or vectors that do not suit the corpus, and copied splits."""
    _refuse_copies(dataset)
    for config in {(c.task, c.select, c.init): c for c in configs}.values():
        if config.init:
            check_init(config, dataset, profile_of(dataset).output)
        _check_labels(config, dataset, names_task or bool(config.init))
    for name, share in coverages(configs, dataset).items():
        if not share:
            first = registry.find(name, WordVectors).words[:200].tobytes().partition(b"\n")[0]
            raise InputError(
                f"{name} has a vector for no word of {dataset.name}. "
                f"Its words are such as {quoted(first.decode(errors='replace'))}."
            )


def coverages(configs: Iterable[Config], dataset: Dataset) -> dict[str, float]:
    """Return the share of the training words that each of the loaded vectors covers."""
    names = {config.vectors for config in configs if config.vectors}
    return {
        name: dataset.once(name, partial(vectors.coverage, chain(*dataset.splits["train"].text)))
        for name in sorted(names)
        if (vectors := registry.get(name, WordVectors))
    }


def _check_labels(config: Config, dataset: Dataset, names_task: bool) -> None:
    """Labels that almost mark spans leave the task open, so they need one to be named."""
    name, labels, task = dataset.name, dataset.vocabulary().labels, config.component("task").traits
    stray, is_open = stray_labels(labels), task.output == "labels" and not names_task
    cure = "Correct that label, or give task=tagging to predict them all as plain labels."
    if dataset.misfit and (task.needs_spans or is_open):
        raise InputError(f"{name}: {dataset.misfit} {cure}")
    if (task.needs_spans or config.select == "f1") and not mark_spans(labels):
        who = f"task={config.task}" if task.needs_spans else "select=f1"
        found = f"has the label {quoted(stray[0])}" if stray else "has no label but O"
        such = "such as B-PER, I-PER and O"
        raise InputError(f"{who} needs labels that mark spans, {such}, but {name} {found}.")
    if is_open and nearly_mark_spans(labels):
        raise InputError(f"The labels of {name} mark spans, except for {quoted(stray[0])}. {cure}")


def _ambiguous(names: Mapping[str, str]) -> list[str]:
    counts = Counter(names.values())
    return [fingerprint for fingerprint, name in names.items() if counts[name] > 1]


def _load(source: Data, outputs: Mapping[str, str], tasks: int, seen: Seen) -> Dataset:
    if isinstance(source, Dataset):
        return source
    tree_task = next((task for task, output in outputs.items() if output == "trees"), None)
    if tree_task and isinstance(source, DataRequest):
        if source.reading.label != "tree" and (tasks > 1 or source.reading.label):
            raise InputError(f"task={tree_task} reads trees, so all runs need --label tree.")
        source = source._replace(reading=replace(source.reading, label="tree"))
    pair_task = next((task for task, output in outputs.items() if output == "sequences"), None)
    if pair_task and isinstance(source, DataRequest):
        units = source.reading.units or "auto"
        source = source._replace(reading=replace(source.reading, units=units))
    corpus = source if isinstance(source, Corpus) else load_requested(source)
    if tree_task and not corpus.splits["train"][0].heads:
        how = ', and load it with label="tree"' if corpus is source else ""
        raise InputError(f"{corpus.name} has no trees. Use a treebank, such as ud-ewt-small{how}.")
    if (divided := seen.dividing(corpus)) is not corpus:
        warn(f"The sentences of {corpus.name} that init has seen stay in the splits that they had.")
    return Dataset.of(divided)


def _refuse_copies(dataset: Dataset) -> None:
    for split in dataset.splits.keys() - {"train"}:
        if not (split == "dev" and dataset.reading.hold_out) and is_copy(dataset, split):
            raise InputError(
                f"The {split} split of {dataset.name} is a copy of train, so its score would be "
                "that on the training sentences. Leave it out, or give other sentences."
            )


def _check_pairs(dataset: Dataset, outputs: Mapping[str, str]) -> None:
    """Pairs need a task that writes sequences, and such a task needs pairs."""
    for task, output in outputs.items():
        if dataset.reading.units and output != "sequences":
            raise InputError(
                f"{dataset.name} holds pairs of a source and a target, and task={task} needs a "
                "label for each word. Use task=seq2seq, or if each line is a word of one sentence, "
                "give --format columns."
            )
        if output == "sequences" and not dataset.reading.units:
            raise InputError(
                f"{dataset.name} was read with a label for each word, and task={task} needs pairs "
                "of a source and a target. Use task=tagging, or read it in the format pairs."
            )
