"""Which of a folder's files are the training, dev and test splits."""

import re
import shlex
from collections.abc import Collection, Sequence
from itertools import islice, product
from pathlib import Path

from raybeam.data.formats.interface import suffix_of
from raybeam.errors import InputError, printable, warn
from raybeam.text import name_of, read_lines

SPLIT_NAMES = {
    "train": "train|training",
    "dev": "dev|devel|development|val|valid|validation|testa",
    "test": "test|testing|testb",
}
NOT_DATA = re.compile(r"\.(md|py|ipynb|sh|pl|ya?ml|log|pdf|html|zip|tar|bak|orig|swp)")
CCGBANK_SECTIONS = {"train": range(2, 22), "dev": [0], "test": [23]}
CCGBANK_PLACES = ".", "AUTO", "data/AUTO", "*/data/AUTO"  # where the sections may lie
SHARD = re.compile(r"-\d{5}-of-(\d{5})(-[0-9a-f]+)?(?=\.)")  # train-00000-of-00002.parquet
WORDS_FILE = re.compile(r"\b(in|words|sentences|text|src|source)\b")
LABELS_FILE = re.compile(r"\b(out|tags|labels|slots|tgt|target)\b")


def find_splits(
    folder: Path, wanted: Collection[str], taken: Collection[Path]
) -> dict[str, list[Path]]:
    """Find the files of the `wanted` splits in a folder, ignoring those that are `taken`."""
    for place in CCGBANK_PLACES:
        if first := min(folder.glob(f"{place}/[0-9][0-9]/*.auto*"), default=None):
            return _ccgbank(first.parents[1], wanted)

    entries = [path for path in _data_in(folder) if path.resolve() not in taken]
    found: dict[str, list[Path]] = {}
    for split in wanted:
        if matches := [path for path in entries if _is_named_for(split, path.name)]:
            _check_shards(matches, split)
            if matches in found.values():
                problem = f"the name fits more than one split; give --{split}."
                raise InputError(f"{name_of(matches[0])}: {problem}")
            found[split] = matches
    if not found and "train" in wanted and (folder / "data").is_dir():  # as on the Hugging Face Hub
        return find_splits(folder / "data", wanted, taken)
    return {split: [f for path in paths for f in files_of(path)] for split, paths in found.items()}


def files_of(path: Path) -> list[Path]:
    """A split may be a folder of files."""
    if not path.is_dir():
        return [path]
    if not (entries := _data_in(path)):
        raise InputError(f"{name_of(path)}: the folder holds no files")
    _refuse_separate_labels(entries)
    return [file for entry in entries for file in files_of(entry)]


def _data_in(folder: Path) -> list[Path]:
    def is_data(path: Path) -> bool:
        aside = path.name.lower().startswith((".", "~", "readme", "licen")) or path.name[-1] == "~"
        raw_text = (
            re.fullmatch(r".*-ud-\w+\.txt", path.name) and path.with_suffix(".conllu").exists()
        )
        aside = aside or (path / "raybeam.json").exists()  # a results folder, such as test-run/
        return not (aside or raw_text or NOT_DATA.fullmatch(suffix_of(path)))

    return [path for path in sorted(folder.iterdir()) if is_data(path)]


def _check_shards(shards: Sequence[Path], split: str) -> None:
    """Several files may share a split only as its numbered shards, and then all must be there."""
    folder, numbered = name_of(shards[0].parent), SHARD.search(shards[0].name)
    if len({SHARD.sub("", path.name) for path in shards}) > 1:
        _refuse_separate_labels(shards)
        listed = printable(" and ".join(path.name for path in shards))
        raise InputError(f"{folder}: {listed} could each be the {split} split; give --{split}.")
    if numbered and int(numbered[1]) != len(shards):
        problem = f"the {split} split has {int(numbered[1])} shards, but {len(shards)} are here"
        raise InputError(f"{folder}: {problem}. To read just one, name it with --{split}.")


def _refuse_separate_labels(paths: Sequence[Path]) -> None:
    """Slot-filling corpora keep words in `seq.in` and labels in `seq.out`, a sentence a line."""

    def named(pattern: re.Pattern[str]) -> list[Path]:
        return [p for p in paths if pattern.search(p.name.replace("_", ".")) and p.is_file()][:3]

    def lengths(path: Path) -> list[int]:
        return [len(line.text.split()) for line in islice(read_lines(path), 20)]

    for words, labels in product(named(WORDS_FILE), named(LABELS_FILE)):
        counts = lengths(words)
        is_columns = 0 in counts or (len(counts) > 2 and len(set(counts)) == 1)
        if words != labels and counts == lengths(labels) and not is_columns:
            command = printable(shlex.join(["paste", str(words), str(labels)]))
            raise InputError(
                f"{name_of(words)} holds the words and {name_of(labels)} their labels, as in the "
                "seq.in/seq.out layout. Join each split's two files in a new folder, as in: "
                f"{command} > NEW/train.tsv"
            )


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
        warn(f"{name_of(root)} lacks these sections of CCGbank: {', '.join(absent)}.")
    found = {
        split: [file for path in paths if path.is_dir() for file in files_of(path)]
        for split, paths in sections.items()
    }
    return {split: files for split, files in found.items() if files}
