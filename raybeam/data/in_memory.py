"""What a Python call gives as `data`: a name, a path, a corpus, or sentences in memory."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from raybeam.data.corpus import Corpus
from raybeam.data.formats import LabelledFile, read_labelled
from raybeam.data.formats.objects import read_objects
from raybeam.data.reading import DataRequest, Reading
from raybeam.data.sources import BUILT_IN, read_splits
from raybeam.data.splits import SPLIT_NAMES, files_of
from raybeam.errors import InputError, quoted
from raybeam.text import user_path

NAME = "data"  # of a corpus from memory


def request_of(
    data: Any = None,
    *,
    train: Any = None,
    dev: Any = None,
    test: Any = None,
    hold_out: float | None = None,
    format: str | None = None,
    columns: str | Mapping[str, str | int] | None = None,
    label: str | None = None,
    units: str | None = None,
) -> DataRequest | Corpus:
    """Files are only asked for, since the task may decide how they are read."""
    if isinstance(columns, Mapping):
        columns = ",".join(f"{role}={column}" for role, column in columns.items())
    if not isinstance(hold_out, Real | None):
        raise InputError(f"hold_out takes a share such as 0.1, not {quoted(hold_out)}.")
    texts = (None if text is None else str(text) for text in (format, columns, label, units))
    share = hold_out and float(hold_out)
    reading = Reading.asked(next(texts), next(texts), next(texts), share, next(texts))
    named = {"train": train, "dev": dev, "test": test}
    splits = {split: given for split, given in named.items() if given is not None}
    if isinstance(data, Corpus):
        if splits or reading != Reading():
            raise InputError(f"{data.name} is read already. Give such options to load_corpus.")
        return data
    if not (data is None or _is_path(data)):
        for split, given in _by_split(data).items():
            if splits.setdefault(split, given) is not given:
                raise InputError(f"The {split} split is given twice.")
        data = None
    if all(map(_is_path, splits.values())):
        files = {split: os.fspath(path) for split, path in splits.items()}
        source = data and os.fspath(data)
        if isinstance(data, os.PathLike) and source in BUILT_IN:  # a folder of that name
            source = f"./{source}"
        return DataRequest(source, reading, **files)
    if data is not None:
        raise InputError(f"Sentences in memory cannot be added to {data}. Give each split by name.")
    return _read(splits, reading)


def holds_several(data: Any) -> bool:
    """Tell a list of corpora from a list of sentences."""
    kinds = str, os.PathLike, Corpus, pd.DataFrame
    is_list = isinstance(data, list | tuple) and len(data) > 0
    return is_list and all(isinstance(one, kinds) or _has_splits(one) for one in data)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _split_named(key: Any) -> str | None:
    names = SPLIT_NAMES.items()
    return next((split for split, usual in names if re.fullmatch(usual, str(key).lower())), None)


def _has_splits(data: Any) -> bool:
    return isinstance(data, Mapping) and any(map(_split_named, data))


def _by_split(data: Any) -> dict[str, Any]:
    if holds_several(data):
        raise InputError("Only a sweep takes several corpora. A sentence needs words and labels.")
    if not _has_splits(data):
        return {"train": data}
    splits = {}
    for key, given in data.items():
        if not (split := _split_named(key)) or split in splits:
            raise InputError(f"The splits are train, dev and test, each once; not {quoted(key)}.")
        splits[split] = given
    return {split: given for split, given in splits.items() if given is not None}


def _read(splits: Mapping[str, Any], reading: Reading) -> Corpus:
    if "train" not in splits:
        raise InputError("The data has no train split.")
    held = {Path(f"<{split}>"): given for split, given in splits.items() if not _is_path(given)}
    paths = {
        split: files_of([user_path(os.fspath(given))], split, reading)
        if _is_path(given)
        else [Path(f"<{split}>")]
        for split, given in splits.items()
    }

    def read(path: Path, how: Reading) -> LabelledFile:
        return read_objects(held[path], path, how) if path in held else read_labelled(path, how)

    corpus = read_splits(NAME, paths, reading, read)
    if corpus.splits["train"][0].heads:  # so that the model reads trees from files, too
        return replace(corpus, reading=replace(corpus.reading, format="conllu", label="tree"))
    return corpus
