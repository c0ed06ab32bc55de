"""From what the user calls the data to a corpus."""

import re
from pathlib import Path

from raybeam.data.corpus import Corpus
from raybeam.data.jsonl import read_jsonl
from raybeam.data.toy import toy_corpus
from raybeam.errors import InputError, suggest
from raybeam.text import user_path

BUILT_IN = {"toy": toy_corpus}

SPLIT_NAMES = {
    "train": {"train", "training"},
    "dev": {"dev", "valid", "validation", "val"},
    "test": {"test"},
}


def load_corpus(source: str) -> Corpus:
    """Load a built-in corpus by its name, or the splits in a folder."""
    if source in BUILT_IN:
        return BUILT_IN[source]()
    folder = user_path(source)
    if folder.is_file():
        raise InputError(f"{source} is a file; give the folder with the train and dev files.")
    if not folder.is_dir():
        siblings = [str(path) for path in folder.parent.glob("*/")]
        hint = suggest(source, [*BUILT_IN, *siblings], otherwise="Give a folder, or toy.")
        raise InputError(f"{source}: no such folder or built-in corpus. {hint}")

    splits = {}
    for split, path in _find_splits(folder).items():
        splits[split] = read_jsonl(path)
        if not splits[split]:
            raise InputError(f"{path}: the file holds no sentences")
    return Corpus(folder.resolve().name, splits)


def _find_splits(folder: Path) -> dict[str, Path]:
    """A file belongs to a split if one of the split's names is a word of its own name."""
    files = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    files = [path for path in files if path.suffix.lower() == ".jsonl"]
    found: dict[str, Path] = {}
    for split, names in SPLIT_NAMES.items():
        matches = [path for path in files if names & set(re.findall("[a-z]+", path.stem.lower()))]
        if len(matches) > 1:
            listed = " and ".join(path.name for path in matches)
            raise InputError(f"{folder}: {listed} could each be the {split} split; keep one.")
        if matches and matches[0] in found.values():
            raise InputError(f"{matches[0]}: the name fits more than one split; rename the file.")
        if matches:
            found[split] = matches[0]
        elif split != "test":
            raise InputError(f"{folder}: no {split} split; expected a file such as {split}.jsonl")
    return found
