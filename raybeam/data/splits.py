"""Which of a folder's files are the training, dev and test splits."""

import re
from collections.abc import Collection
from pathlib import Path

from raybeam.data.formats import suffix_of
from raybeam.errors import InputError, warn

SPLIT_NAMES = {
    "train": "train|training",
    "dev": "dev|devel|development|val|valid|validation|testa",
    "test": "test|testing|testb",
}
NOT_DATA = re.compile(r"\.(md|py|ipynb|sh|pl|ya?ml|log|pdf|html|zip|tar|bak|orig|swp)")
CCGBANK_SECTIONS = {"train": range(2, 22), "dev": [0], "test": [23]}
CCGBANK_PLACES = ".", "AUTO", "data/AUTO", "*/data/AUTO"  # from the folder given to the sections


def find_splits(
    folder: Path, wanted: Collection[str], taken: Collection[Path]
) -> dict[str, list[Path]]:
    """The files of those of the `wanted` splits that the folder has, besides those `taken`."""
    for place in CCGBANK_PLACES:
        if first := min(folder.glob(f"{place}/[0-9][0-9]/*.auto*"), default=None):
            return _ccgbank(first.parents[1], wanted)

    entries = [path for path in _data_in(folder) if path.resolve() not in taken]
    found: dict[str, Path] = {}
    for split in wanted:
        matches = [path for path in entries if _is_named_for(split, path.name)]
        if len(matches) > 1:
            listed = " and ".join(path.name for path in matches)
            raise InputError(f"{folder}: {listed} could each be the {split} split; give --{split}.")
        for path in matches:
            if path in found.values():
                raise InputError(f"{path}: the name fits more than one split; give --{split}.")
            found[split] = path
    return {split: files_of(path) for split, path in found.items()}


def files_of(path: Path) -> list[Path]:
    """A split may be a folder of files."""
    if not path.is_dir():
        return [path]
    if not (entries := _data_in(path)):
        raise InputError(f"{path}: the folder holds no files")
    return [file for entry in entries for file in files_of(entry)]


def _data_in(folder: Path) -> list[Path]:
    def is_data(path: Path) -> bool:
        aside = path.name.lower().startswith((".", "~", "readme", "licen")) or path.name[-1] == "~"
        raw_text = (
            re.fullmatch(r".*-ud-\w+\.txt", path.name) and path.with_suffix(".conllu").exists()
        )
        return not (aside or raw_text or NOT_DATA.fullmatch(suffix_of(path)))

    return [path for path in sorted(folder.iterdir()) if is_data(path)]


def _is_named_for(split: str, name: str) -> bool:
    """Whether one of the split's names is a word of this one, as in `wnut17train` or `myDevSet`."""
    pieces = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    words = re.findall("[a-z]+", name.lower())
    if split == "test" and "testa" in words:
        return False
    pattern = f"({SPLIT_NAMES[split]})(set|data)?"
    return any(re.fullmatch(pattern, word.lower()) for word in pieces + words)


def _ccgbank(root: Path, wanted: Collection[str]) -> dict[str, list[Path]]:
    sections = {split: [root / f"{n:02}" for n in CCGBANK_SECTIONS[split]] for split in wanted}
    if absent := [path.name for paths in sections.values() for path in paths if not path.is_dir()]:
        warn(f"{root} lacks these sections of CCGbank: {', '.join(absent)}.")
    found = {
        split: [file for path in paths if path.is_dir() for file in files_of(path)]
        for split, paths in sections.items()
    }
    return {split: files for split, files in found.items() if files}
