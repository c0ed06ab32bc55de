"""Which of a folder's files are the training, dev and test splits."""

import re
from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path

from raybeam.data.reading import Column, Columns, Reading
from raybeam.errors import InputError, printable, warn
from raybeam.text import name_of, suffix_of

SPLIT_NAMES = {
    "train": "train|training|trn",
    "dev": "dev|devel|development|val|valid|validation|testa",
    "test": "test|testing|testb|tst",
}
NOT_DATA = re.compile(r"\.(md|py|ipynb|sh|pl|ya?ml|log|pdf|html|zip|tar|bak|orig|swp)")
CCGBANK_SECTIONS = {"train": range(2, 22), "dev": [0], "test": [23]}
CCGBANK_PLACES = ".", "AUTO", "data/AUTO", "*/data/AUTO"  # where the sections may lie
SHARD = re.compile(r"-\d{5}-of-(\d{5})(-[0-9a-f]+)?(?=\.)")  # train-00000-of-00002.parquet
CONTAINER = re.compile(r"\.(conllu?|[ct]sv|jsonl?|parquet|auto|stagged|bio|iob2?)")
# What the names of two parallel files hold, and the columns that they become.
SIDES: list[tuple[str, str, tuple[Column, Column]]] = [
    ("src|source|sources", "tgt|trg|target|targets", ("source", "target")),
    ("words?|tokens?|sentences?|text", "tags?|labels?|slots?", ("words", "labels")),
    ("in|input|inputs", "out|output|outputs", (1, 2)),
]


def find_splits(
    folder: Path, wanted: Collection[str], taken: Collection[Path]
) -> dict[str, list[Path]]:
    """Find the files or subfolders of the `wanted` splits, ignoring those that are `taken`."""
    for place in CCGBANK_PLACES:
        if first := min(folder.glob(f"{place}/[0-9][0-9]/*.auto*"), default=None):
            return _ccgbank(first.parents[1], wanted)

    entries = [path for path in _data_in(folder) if path.resolve() not in taken]
    found: dict[str, list[Path]] = {}
    for split in wanted:
        if matches := [path for path in entries if _is_named_for(split, path.name)]:
            if matches in found.values():
                problem = f"the name fits more than one split; give --{split}."
                raise InputError(f"{name_of(matches[0])}: {problem}")
            found[split] = matches
    if not found and "train" in wanted and (folder / "data").is_dir():  # as on the Hugging Face Hub
        return find_splits(folder / "data", wanted, taken)
    return found


def files_of(entries: Sequence[Path], split: str, reading: Reading) -> list[Path]:
    """A split is one file, its numbered shards, two parallel files, or a folder of files."""
    files = [file for entry in entries for file in _files_in(entry)]
    if sides := parallel_files(files, reading) or with_partner(files, reading):
        return list(sides.values())
    if not all(re.fullmatch("[0-9]{2}", entry.name) for entry in entries):  # CCGbank's sections
        _check_shards(entries, split)
    return files


def parallel_files(files: Sequence[Path], reading: Reading) -> dict[Column, Path]:
    """The files of the source and the target, as `--columns` or their usual names tell them."""
    given = Columns.parse(reading.columns) if reading.columns else Columns()
    names: tuple[Column, Column] = given.word or "", given.label or ""
    asked = [(re.escape(str(names[0])), re.escape(str(names[1])), names)] * given.has_names
    parts = {path: _parts(path) for path in files if not CONTAINER.fullmatch(suffix_of(path))}
    for *patterns, columns in [*asked, *SIDES]:
        sides = [_side(parts, pattern) for pattern in patterns]
        if sides[0] and sides[1] and sides[0] != sides[1]:
            return {columns[0]: sides[0], columns[1]: sides[1]}
    return {}


def with_partner(files: Sequence[Path], reading: Reading) -> dict[Column, Path]:
    """A source's file that is named alone finds the target's, whose name differs in one part."""
    first, *others = files
    for path in sorted(first.parent.iterdir()) if first.is_file() and not others else ():
        sides = parallel_files([first, path], reading)
        differences = sum(a != b for a, b in zip_longest(_parts(first), _parts(path)))
        if list(sides.values()) == [first, path] and differences == 1:
            return sides
    return {}


def _parts(path: Path) -> list[str]:
    return re.split("[._-]", path.name.lower())


def _side(parts: dict[Path, list[str]], pattern: str) -> Path | None:
    """The file whose name has this part most often, as `train.de-en.de` has `de`."""
    counts = {p: sum(bool(re.fullmatch(pattern, x, re.I)) for x in parts[p]) for p in parts}
    top = max(counts.values(), default=0)
    most = [path for path in parts if counts[path] == top > 0]
    return most[0] if len(most) == 1 else None


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (entries := _data_in(path)):
        raise InputError(f"{name_of(path)}: the folder holds no files")
    return [file for entry in entries for file in _files_in(entry)]


def _data_in(folder: Path) -> list[Path]:
    def is_data(path: Path) -> bool:
        aside = path.name.lower().startswith((".", "~", "readme", "licen")) or path.name[-1] == "~"
        raw_text = path.match("*-ud-*.txt") and path.with_suffix(".conllu").exists()
        aside = aside or (path / "raybeam.json").exists()  # a results folder, such as test-run/
        return not (aside or raw_text or NOT_DATA.fullmatch(suffix_of(path)))

    return [path for path in sorted(folder.iterdir()) if is_data(path)]


def _check_shards(shards: Sequence[Path], split: str) -> None:
    """Several files may share a split only as its numbered shards, and then all must be there."""
    folder, numbered = name_of(shards[0].parent), SHARD.search(shards[0].name)
    if len({SHARD.sub("", path.name) for path in shards}) > 1:
        listed = printable(" and ".join(path.name for path in shards))
        advice = f"give --{split}."
        differing = [x for x in zip(*map(_parts, shards), strict=False) if len(set(x)) > 1]
        if differing and not CONTAINER.fullmatch(suffix_of(shards[0])):
            option = Columns(differing[0][0], label=differing[0][1]).option(pairs=True)
            advice = f"if they are parallel, say which is which, as in {option}. Else {advice}"
        raise InputError(f"{folder}: {listed} could each be the {split} split; {advice}")
    if numbered and int(numbered[1]) != len(shards):
        problem = f"the {split} split has {int(numbered[1])} shards, but {len(shards)} are here"
        raise InputError(f"{folder}: {problem}. To read just one, name it with --{split}.")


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
    found = {split: list(filter(Path.is_dir, paths)) for split, paths in sections.items()}
    return {split: paths for split, paths in found.items() if paths}
