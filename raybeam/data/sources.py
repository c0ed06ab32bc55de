"""From what the user calls the data to a corpus."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.ewt import SMALL_STRIDES, ewt_files
from raybeam.data.formats import column_count, read_sentences
from raybeam.data.reading import DataRequest, Reading
from raybeam.data.splits import SPLIT_NAMES, files_of, find_splits
from raybeam.data.toy import toy_corpus
from raybeam.errors import InputError, suggest
from raybeam.text import user_path

BUILT_IN = "toy", "ud-ewt", "ud-ewt-small"


def load_corpus(source: str, reading: Reading | None = None) -> Corpus:
    return load_requested(DataRequest(source, reading or Reading()))


def load_requested(request: DataRequest) -> Corpus:
    """A built-in corpus, the splits in a folder, or one training file.

    Splits may be named outright. With no source, those are all that there are.
    """
    named = {split: file for split in SPLIT_NAMES if (file := getattr(request, split))}
    source, reading = request.source or (None if named else "toy"), request.reading
    fitting = (None,) if source == "toy" else (None, "conllu")
    if source in BUILT_IN and (named or reading.hold_out or reading.format not in fitting):
        raise InputError(f"{source} has its own files and splits. For yours, give --data FOLDER.")
    if source == "toy":
        return toy_corpus()
    if source and source in BUILT_IN:
        corpus = _read(source, ewt_files(), reading)
        strides = SMALL_STRIDES if source == "ud-ewt-small" else {}
        return replace(
            corpus, splits={s: text[:: strides.get(s)] for s, text in corpus.splits.items()}
        )

    files = _locate(source, named)
    if "train" not in files:
        problem = "no train split; expected a file such as train.conllu, or --train FILE"
        raise InputError(f"{source or 'The data'}: {problem}.")
    if ("dev" in files) == bool(reading.hold_out):
        raise InputError(
            f"{files['dev'][0]} is the dev split, so leave out --hold-out."
            if reading.hold_out
            else f"{source or 'The data'}: no dev split. Name one with --dev FILE, "
            "or keep a tenth of the training sentences for it with --hold-out 0.1."
        )
    name = user_path(source).resolve().name if source else files["train"][0].resolve().parent.name
    return _read(name, files, reading)


def has_dev_split(source: str) -> bool:
    return source in BUILT_IN or "dev" in _locate(source, {})


def _locate(source: str | None, named: Mapping[str, str]) -> dict[str, list[Path]]:
    """A file that is named is looked for in the folder, and then from here."""
    folder = user_path(source or ".")
    if not folder.exists():
        siblings = [str(path) for path in folder.parent.glob("*/")]
        otherwise = f"Give a folder, or {', '.join(BUILT_IN)}."
        hint = suggest(str(source), [*BUILT_IN, *siblings], otherwise)
        raise InputError(f"{source}: no such folder or built-in corpus. {hint}")

    paths = {split: user_path(text) for split, text in named.items()}
    paths = {split: folder / p if (folder / p).exists() else p for split, p in paths.items()}
    if not folder.is_dir():
        paths = {"train": folder} | paths
    files = {split: files_of(path) for split, path in paths.items()}
    if source and folder.is_dir():
        wanted = [split for split in SPLIT_NAMES if split not in files]
        files |= find_splits(folder, wanted, taken=[path.resolve() for path in paths.values()])
    return files


def _read(name: str, files: dict[str, list[Path]], reading: Reading) -> Corpus:
    splits: dict[str, list[Sentence]] = {}
    for split in (split for split in SPLIT_NAMES if split in files):
        splits[split] = [s for path in files[split] for s in read_sentences(path, reading)]
        if all(label == "_" for sentence in splits[split] for label in sentence.labels):
            raise InputError(f"{files[split][0]}:1: every label is _; choose another column")
        tagged = [any(s.has_postags for s in splits[which]) for which in ("train", split)]
        if tagged[0] != tagged[1]:
            has, lacks = (files[which][0] for which in ("train", split)[:: 1 if tagged[0] else -1])
            raise InputError(f"{lacks}:1: the file has no POS tags, but {has} has")
    reading = _with_width(reading, [path for split in splits for path in files[split]])
    if reading.hold_out:
        splits = _hold_out(splits.pop("train"), reading.hold_out) | splits
    return Corpus(name, splits, reading, files)


def _with_width(reading: Reading, paths: list[Path]) -> Reading:
    """Column files of different widths would each be read by another of the usual layouts."""
    paths = [path for path in paths if path.is_file()]  # a pipe cannot be read again
    widths = {width: path for path in paths[::-1] if (width := column_count(path, reading))}
    if len(widths) > 1 and not reading.columns:
        (width, path), (usual, first) = list(widths.items())[:2]
        advice = "If that is meant, give --columns, as in word=1,label=-1."
        raise InputError(
            f"{path}:1: the rows have {width} columns, but {usual} in {first}. {advice}"
        )
    return replace(reading, width=min(widths)) if reading.columns and len(widths) == 1 else reading


def _hold_out(sentences: list[Sentence], share: float) -> dict[str, list[Sentence]]:
    """Evenly spaced sentences, so the same ones every time."""
    total = len(sentences)
    if total < 2:
        raise InputError("--hold-out needs at least two training sentences.")
    count = min(max(round(share * total), 1), total - 1)
    held = {(n + 1) * total // count - 1 for n in range(count)}
    return {
        "train": [sentence for i, sentence in enumerate(sentences) if i not in held],
        "dev": [sentences[i] for i in sorted(held)],
    }
