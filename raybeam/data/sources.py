"""Loading a corpus: a built-in one by its name, or the files of a folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.ewt import SMALL_STRIDES, ewt_files
from raybeam.data.formats import LabelledFile, read_labelled
from raybeam.data.formats.checks import note_stray_labels
from raybeam.data.pairs import settle_units
from raybeam.data.reading import DataRequest, Reading, Units
from raybeam.data.splits import SPLIT_NAMES, files_of, find_splits
from raybeam.data.toy import toy_corpus
from raybeam.errors import InputError, suggest, warn
from raybeam.text import name_of, user_path

BUILT_IN = "toy", "ud-ewt", "ud-ewt-small"
HOLD_OUT = 0.1  # the share of train that stands in for a missing dev split


def load_corpus(source: str, reading: Reading | None = None) -> Corpus:
    return load_requested(DataRequest(source, reading or Reading()))


def load_requested(request: DataRequest) -> Corpus:
    """Load a built-in corpus, the splits in a folder, or one training file.

    `--train`, `--dev` and `--test` override the folder's files, or stand in for a folder.
    """
    named = {split: file for split in SPLIT_NAMES if (file := getattr(request, split))}
    source, reading = request.source or (None if named else "toy"), request.reading
    fitting = (None,) if source == "toy" else (None, "conllu")
    if source in BUILT_IN and (named or reading.hold_out or reading.format not in fitting):
        raise InputError(f"{source} has its own files and splits. For yours, give --data FOLDER.")
    if source in BUILT_IN and reading.units:
        problem = f"{source} has a label for each word, and no pairs of a source and a target"
        raise InputError(f"{problem}. Give your pairs with --data FOLDER, or use task=tagging.")
    if source == "toy":
        return toy_corpus()
    if source and source in BUILT_IN:
        corpus = read_splits(source, ewt_files(), reading)
        strides = SMALL_STRIDES if source == "ud-ewt-small" else {}
        return replace(
            corpus, splits={s: text[:: strides.get(s)] for s, text in corpus.splits.items()}
        )

    files = _locate(source, named)
    if "train" not in files:
        problem = "no train split; expected a file such as train.conllu, or --train FILE"
        raise InputError(f"{source or 'The data'}: {problem}.")
    name = user_path(source).resolve().name if source else files["train"][0].resolve().parent.name
    return read_splits(name, files, reading)


def has_dev_split(source: str) -> bool:
    return source in BUILT_IN or "dev" in _locate(source, {})


def _locate(source: str | None, named: Mapping[str, str]) -> dict[str, list[Path]]:
    """Find each split's files."""
    folder = user_path(source or ".")
    if not folder.exists():
        siblings = [str(path) for path in folder.parent.glob("*/")]
        otherwise = f"Give a folder, or {', '.join(BUILT_IN)}."
        hint = suggest(str(source), [*BUILT_IN, *siblings], otherwise)
        raise InputError(f"{source}: no such folder or built-in corpus. {hint}")

    paths = {split: _named_file(text, folder) for split, text in named.items()}
    if not folder.is_dir():
        paths = {"train": folder} | paths
    files = {split: files_of(path) for split, path in paths.items()}
    if source and folder.is_dir():
        wanted = [split for split in SPLIT_NAMES if split not in files]
        files |= find_splits(folder, wanted, taken=[path.resolve() for path in paths.values()])
    return files


def _named_file(text: str, folder: Path) -> Path:
    """A path means what it does in the shell. If nothing is there, it may be in the folder."""
    here = user_path(text)
    if text == "-" or text.startswith(("./", "../")) or not (folder / here).exists():
        return here
    if not here.exists():
        return folder / here
    if "/" not in text and not here.samefile(folder / here):
        both = f"{name_of(here)} is both here and in {name_of(folder)}"
        raise InputError(f"{both}. Give ./{name_of(here)} or {name_of(folder / here)}.")
    return here


def read_splits(
    name: str,
    paths: dict[str, list[Path]],
    reading: Reading,
    read: Callable[[Path, Reading, dict[str, str]], LabelledFile] = read_labelled,
) -> Corpus:
    if "dev" in paths and reading.hold_out:
        raise InputError(f"{name_of(paths['dev'][0])} is the dev split, so leave out --hold-out.")
    if "dev" not in paths:
        reading = replace(reading, hold_out=reading.hold_out or HOLD_OUT)
    files: list[LabelledFile] = []
    splits: dict[str, list[Sentence]] = {}
    reported: dict[str, str] = {}
    for split in (split for split in SPLIT_NAMES if split in paths):
        own = [read(path, reading, reported) for path in paths[split]]
        files += own
        if pairs := [file for file in files if file.format == "pairs"]:
            _check_pairs(pairs[0], files, own)
            reading = replace(reading, units=reading.units or "auto")
        if split == "train":
            reading = replace(reading, warning=next(iter(reported.values()), None))
        splits[split] = [sentence for file in own for sentence in file.sentences]
        if all(label == "_" for file in own for label in file.label_places):
            raise InputError(f"{name_of(own[0].path)}:1: every label is _; choose another column")
        train_has_pos, has_pos = (any(s.has_postags for s in splits[x]) for x in ("train", split))
        if train_has_pos != has_pos:
            has, lacks = (own[0], files[0]) if has_pos else (files[0], own[0])
            problem = f"the file has no POS tags, but {name_of(has.path)} has"
            raise InputError(f"{name_of(lacks.path)}:1: {problem}")

    reading = _as_stored(reading, files)
    if reading.units:
        splits, units = settle_units(splits, Units.parse(reading.units))
        reading = replace(reading, units=str(units))
    elif len(splits["train"]) == 1 and not (reported or reading.hold_out):
        problem = "the training split is one sentence. Are the breaks between sentences missing?"
        warn(f"{name_of(files[0].path)}:1: warning: {problem}")
    note_stray_labels({k: v for file in reversed(files) for k, v in file.label_places.items()})
    if reading.hold_out:
        splits = _hold_out(splits.pop("train"), reading.hold_out) | splits
    return Corpus(name, splits, reading, paths)


def _check_pairs(pairs: LabelledFile, files: list[LabelledFile], split: list[LabelledFile]) -> None:
    if other := next((file for file in files if file.format != "pairs"), None):
        raise InputError(
            f"{name_of(pairs.path)}:1: the file seems to hold pairs, but {name_of(other.path)} "
            f"does not. Give --format pairs or --format {other.format}."
        )
    if not any(file.label_places for file in split):
        raise InputError(f"{name_of(split[0].path)}:1: every target is empty")


def _as_stored(reading: Reading, files: list[LabelledFile]) -> Reading:
    """Add what a model needs in order to apply `--columns` to other files later."""
    tables = [(file, file.table) for file in files if file.table]
    numbered = [(file, table) for file, table in tables if not table.chosen.has_names]
    widths = {table.width: name_of(file.path) for file, table in reversed(numbered)}
    if not reading.columns:
        if len(widths) > 1:  # each would be read by another of the usual layouts
            (width, name), (usual, first) = list(widths.items())[:2]
            problem = f"{name}:1: the rows have {width} columns, but {usual} in {first}"
            raise InputError(f"{problem}. If that is meant, give --columns, as in word=1,label=-1.")
        return reading
    if all(file.format == "columns" for file in files):
        reading = replace(reading, format="columns")
    if not numbered and len(chosen := {table.chosen for _, table in tables}) == 1:
        return replace(reading, columns=str(chosen.pop()))  # names in place of any numbers
    return replace(reading, width=min(widths)) if len(widths) == 1 else reading


def _hold_out(sentences: list[Sentence], share: float) -> dict[str, list[Sentence]]:
    """Take evenly spaced sentences for dev, so that they are the same every time."""
    total = len(sentences)
    if total < 2:
        raise InputError("There is no dev split, and only one training sentence to take it from.")
    count = min(max(round(share * total), 1), total - 1)
    held = {(n + 1) * total // count - 1 for n in range(count)}
    return {
        "train": [sentence for i, sentence in enumerate(sentences) if i not in held],
        "dev": [sentences[i] for i in sorted(held)],
    }
