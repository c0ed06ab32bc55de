"""Loading a corpus: a built-in one by its name, or the files of a folder."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.ewt import SMALL_STRIDES, ewt_files
from raybeam.data.formats import LabelledFile, name_strays, place_of, read_labelled, read_parallel
from raybeam.data.formats.passages import NoLabels
from raybeam.data.formats.tables import naming
from raybeam.data.pairs import settle_units
from raybeam.data.reading import Columns, DataRequest, Reading, Units
from raybeam.data.spans import first_misfit
from raybeam.data.splits import SPLIT_NAMES, files_of, find_splits, parallel_files
from raybeam.data.toy import toy_corpus
from raybeam.errors import InputError, suggest, warn
from raybeam.text import name_of, user_path

BUILT_IN = "toy", "ud-ewt", "ud-ewt-small"
HOLD_OUT = 0.1  # the share of train that stands in for a missing dev split
NAME = re.compile(r"[^\W\d]\w+( [\w/]{3,})?")


def load_corpus(source: str, reading: Reading | None = None) -> Corpus:
    return load_requested(DataRequest(source, reading or Reading()))


def load_requested(request: DataRequest) -> Corpus:
    """Load a built-in corpus, the splits in a folder, or one training file.

    `--train`, `--dev` and `--test` override the folder's files, or stand in for a folder.
    """
    (source, named), reading = _parts(request), request.reading
    fitting = (None,) if source == "toy" else (None, "conllu")
    if source in BUILT_IN and (named or reading.hold_out or reading.format not in fitting):
        raise InputError(f"{source} has its own files and splits. For yours, give --data FOLDER.")
    if source in BUILT_IN and reading.wants_pairs:
        problem = f"{source} has a label for each word, and no pairs of a source and a target"
        raise InputError(f"{problem}. Give your pairs with --data FOLDER, or use task=tagging.")
    if source == "toy":
        return toy_corpus()
    if source and source in BUILT_IN:
        corpus = read_splits(source, ewt_files(), reading)
        strides = SMALL_STRIDES if source == "ud-ewt-small" else {}
        splits = {split: text[:: strides.get(split)] for split, text in corpus.splits.items()}
        return replace(corpus, splits=splits)

    files = {s: files_of(found, s, reading) for s, found in _locate(source, named).items()}
    if "train" not in files:
        problem = "no train split; expected a file such as train.conllu, or --train FILE"
        raise InputError(f"{source or 'The data'}: {problem}.")
    name = user_path(source).resolve().name if source else files["train"][0].resolve().parent.name
    return read_splits(name, files, reading)


def has_dev_split(request: DataRequest) -> bool:
    source, named = _parts(request)
    return source in BUILT_IN or "dev" in _locate(source, named)


def _parts(request: DataRequest) -> tuple[str | None, dict[str, str]]:
    """Return the corpus, and the files that are named for single splits."""
    named = {split: file for split in SPLIT_NAMES if (file := getattr(request, split))}
    return request.source or (None if named else "toy"), named


def _locate(source: str | None, named: Mapping[str, str]) -> dict[str, list[Path]]:
    """Find the files or subfolders of each split."""
    folder = user_path(source or ".")
    if not folder.exists():
        siblings = [str(path) for path in folder.parent.glob("*/")]
        otherwise = f"Give a folder, or {', '.join(BUILT_IN)}."
        hint = suggest(str(source), [*BUILT_IN, *siblings], otherwise)
        raise InputError(f"{source}: no such folder or built-in corpus. {hint}")

    paths = {split: _named_file(text, folder) for split, text in named.items()}
    if not folder.is_dir():
        paths = {"train": folder} | paths
    files = {split: [path] for split, path in paths.items()}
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
    asked: Reading,
    read: Callable[[Path, Reading], LabelledFile] = read_labelled,
) -> Corpus:
    """The training split decides whether these are pairs, and how all of those are split."""
    if "dev" in paths and asked.hold_out:
        raise InputError(f"{name_of(paths['dev'][0])} is the dev split, so leave out --hold-out.")
    reading = replace(asked, hold_out=None if "dev" in paths else asked.hold_out or HOLD_OUT)
    files = {"train": _read_split(paths["train"], reading, read)}
    first = files["train"][0]
    train = [sentence for file in files["train"] for sentence in file.sentences]
    if first.holds_pairs and first.table:
        train, units = settle_units(train, Units.parse(reading.units or "auto"))
        is_spaced = first.table.format == "lexicon" or "spaces" in first.table.between
        reading = replace(reading, units=str(units), lexicon=is_spaced)
        if "+" in str(first.chosen.word):
            reading = replace(reading, columns=str(first.chosen), width=first.table.width)
    for split in (split for split in ("dev", "test") if split in paths):
        try:
            files[split] = _read_split(paths[split], reading, read)
        except NoLabels as error:
            if split == "dev":
                raise
            warn(f"note: the test split has no answers to score, so it is left out. {error}")
    splits = {split: [s for file in own for s in file.sentences] for split, own in files.items()}
    splits["train"] = train
    if header := _unknown_header(first, splits, reading):
        return read_splits(name, paths, replace(asked, columns=header), read)

    every = [file for own in files.values() for file in own]
    _check_alike(every)
    if note := name_strays(every):
        warn(f"note: {note}")
    misfit = name_strays(files["train"]) if note else None
    if not (misfit or reading.units) and (found := first_misfit([s.labels for s in train])):
        misfit = f"{place_of(files['train'], found[0])}: {found[1]}"
        warn(f"note: {misfit}")
    if reading.hold_out:
        splits = _hold_out(splits.pop("train"), reading) | splits
    return Corpus(name, splits, _as_stored(reading, every), {s: paths[s] for s in files}, misfit)


def _read_split(
    paths: Sequence[Path], reading: Reading, read: Callable[[Path, Reading], LabelledFile]
) -> list[LabelledFile]:
    sides = parallel_files(paths, reading)
    files = [read_parallel(sides, reading)] if sides else [read(path, reading) for path in paths]
    if all(label == "_" for file in files for s in file.sentences for label in s.labels):
        with naming(files[0].path):
            is_pairs = files[0].holds_pairs
            raise NoLabels(1, "every target is empty" if is_pairs else "every label is _")
    return files


def _unknown_header(
    first: LabelledFile, splits: Mapping[str, Sequence[Sentence]], reading: Reading
) -> str | None:
    """If train and dev start with the same two names and then differ, return those as columns.

    Without dev, names that are unlike all the texts below them may or may not be a header.
    """
    table, train, dev = first.table, splits["train"], splits.get("dev", ())
    is_numbered = reading.units and all(isinstance(c, int | None) for c in first.chosen)
    if not (is_numbered and table) or table.format not in ("columns", "csv"):
        return None
    names, *below = zip(*(table.values(c) for c in first.chosen if c), strict=True)
    if names[0] == names[1] or not all(map(NAME.fullmatch, names)):
        return None
    columns = Columns(names[0], label=names[1])
    if dev and train[0] == dev[0] and train[1:2] != dev[1:2]:
        warn(f"note: every split starts with {names[0]} and {names[1]}, so that row is a header.")
        return "source={},target={}".format(*names)
    odd = [
        name
        for name, *texts in zip(names, *below, strict=True)
        if not any(NAME.fullmatch(x) and x.isascii() == name.isascii() for x in texts)
    ]
    if not (dev or reading.columns) and below[3:] and sum(map(str.isalpha, "".join(odd))) > 2:
        advice = f"If it is, give {columns.option(True)}. If not, give {first.chosen.option(True)}."
        raise InputError(f"{name_of(first.path)}:{table.start}: this row may be a header. {advice}")
    return None


def _check_alike(files: Sequence[LabelledFile]) -> None:
    has_postags = [any(sentence.has_postags for sentence in file.sentences) for file in files]
    for kind, has in ("pairs", [file.holds_pairs for file in files]), ("POS tags", has_postags):
        if len(set(has)) > 1:
            without, other = (name_of(files[has.index(found)].path) for found in (False, True))
            problem = f"the file has no {kind}, but {other} has"
            raise InputError(f"{without}:1: {problem}. If that is wrong, give --columns.")


def _as_stored(reading: Reading, files: list[LabelledFile]) -> Reading:
    """Add what a model needs in order to apply `--columns` to other files later."""
    tables = [(file, file.table) for file in files if file.table]
    numbered = [(file, table) for file, table in tables if not table.is_named]
    widths = {table.width: name_of(file.path) for file, table in reversed(numbered)}
    if not reading.columns:
        if len(widths) > 1 and not reading.units:  # each would be read by another usual layout
            (width, name), (usual, first) = list(widths.items())[:2]
            problem = f"{name}:1: the rows have {width} columns, but {usual} in {first}"
            raise InputError(f"{problem}. If that is meant, give --columns word=1,label=-1.")
        return reading
    if not numbered and len(chosen := {file.chosen for file, _ in tables}) == 1:
        return replace(reading, columns=str(chosen.pop()))  # names in place of any numbers
    is_ragged = any(table.is_ragged for _, table in numbered)
    return replace(reading, width=max(widths)) if len(widths) == 1 and not is_ragged else reading


def _hold_out(sentences: list[Sentence], reading: Reading) -> dict[str, list[Sentence]]:
    """Take evenly spaced sentences for dev. The pairs of one source stay together."""
    keys = [sentence.words if reading.units else n for n, sentence in enumerate(sentences)]
    groups = list(dict.fromkeys(keys))
    if (total := len(groups)) < 2:
        raise InputError("There is no dev split, and only one training sentence to take it from.")
    count = min(max(round((reading.hold_out or 0) * total), 1), total - 1)
    held = {groups[(n + 1) * total // count - 1] for n in range(count)}
    splits: dict[str, list[Sentence]] = {"train": [], "dev": []}
    for key, sentence in zip(keys, sentences, strict=True):
        splits["dev" if key in held else "train"].append(sentence)
    return splits
