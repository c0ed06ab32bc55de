"""Replacing the files in `report/`, where users edit ours and keep their own beside them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from itertools import count

from raybeam.store.storage import Storage

REPORT = "report"
RECORD = ".written"  # a hash and a name for each file that a report wrote, as sha256sum lists them


def replace_report(
    storage: Storage, files: Mapping[str, bytes], notify: Callable[[str], None]
) -> dict[str, str]:
    """Write a report's files, and return where each went.

    Only what an earlier report wrote, and nobody has changed since, is replaced or deleted. Where
    another file has the name, ours goes beside it as `NAME.new.ENDING`.
    """
    storage.create()
    record = (storage.read(f"{REPORT}/{RECORD}") or b"").decode(errors="replace").splitlines()
    known = {*record, *map(_line, files, files.values())}
    known_names, entries = {line.partition("  ")[2] for line in known}, storage.list(REPORT)
    ours = {
        name
        for name, entry in entries.items()
        if entry.is_file and name in known_names
        if _line(name, storage.read(f"{REPORT}/{name}") or b"") in known
    }
    taken = {name.casefold() for name in entries.keys() - ours}  # as some file systems do
    names = {name: _free_name(name, taken) for name in files}
    lines = [_line(names[name], content) for name, content in files.items()]

    _write_record(storage, [*record, *lines])  # an interrupt leaves files of both reports
    for name, content in files.items():
        storage.write(f"{REPORT}/{names[name]}", content)
    for name in ours - set(names.values()):
        storage.delete(f"{REPORT}/{name}")
    _write_record(storage, lines)
    if kept := [name for name in files if names[name] != name]:
        notify(
            f"These files in {storage.location(REPORT)} are yours or were edited, so they stay: "
            f"{', '.join(kept)}. The new ones are beside them, such as {names[kept[0]]}."
        )
    return {name: storage.location(f"{REPORT}/{used}") for name, used in names.items()}


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _free_name(name: str, taken: set[str]) -> str:
    stem, _, ending = name.rpartition(".")
    names = (f"{stem}{'.new' * n}.{ending}" for n in count())
    return next(one for one in names if one.casefold() not in taken)


def _write_record(storage: Storage, lines: Iterable[str]) -> None:
    storage.write(f"{REPORT}/{RECORD}", "".join(f"{line}\n" for line in lines).encode())
