"""Choosing among a table's files, so that each run counts once however often it was copied.

A row's owner is its run or, in `sweeps/`, its sweep. The file `OWNER.parquet` is the owner's own.
All of an owner's rows are taken from one file: the one that got furthest, and among equals its own
file, then the pack, then any other.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from raybeam.store.schema import BY_PRECEDENCE, OWNER

SCHEMA_FILE = "0-schema.parquet"
"""An empty file that sorts first. pandas takes the table's columns from it."""

PACK = "00-packed.parquet"
"""Many owners' rows, in format 2. It sorts second, so it can stand in for the schema file."""

OWN_FILE = re.compile(r"([0-9a-f]{16})\.parquet")
NAMED_BY_US = re.compile(r"([0-9a-f]{16}|0-schema|00-packed).*\.parquet")
STAMP = "__stamp"  # a column while reading: the name, size and time of a row's file


class Source(NamedTuple):
    """A file that has rows of some owner. The greatest is chosen."""

    precedence: int  # of the run's status, in `runs/`
    rows: int
    is_own: bool
    is_pack: bool
    file: str


@dataclass(frozen=True)
class Scan:
    rows: pa.Table  # sorted by owner
    sources: dict[str, Source]  # the chosen one of each owner
    copies: dict[str, set[str]]  # files that should not be there, with the owners of their rows
    superseded: set[str]  # owners whose rows in the pack were not chosen
    damaged: list[str]
    foreign: list[str]  # files and folders that raybeam did not write
    lacks_schema: bool
    undeclared: list[str]  # columns that some file has, but pandas would not find

    @classmethod
    def of(
        cls,
        table: str,
        rows: pa.Table,
        stamps: Mapping[str, str],
        unread: Collection[str],
        undeclared: list[str],
    ) -> Self:
        """`rows` come from the files in `stamps`. `unread` names the table's other entries."""
        owner = OWNER[table]
        found, invalid = _sources(table, rows, {stamp: name for name, stamp in stamps.items()})
        chosen = {name: max(sources) for name, sources in found.items()}

        in_use = {source.file for source in chosen.values() if source.is_own}
        unusable = sorted({*unread, *invalid})
        others = stamps.keys() - in_use - {SCHEMA_FILE, PACK, *unusable}
        copies: dict[str, set[str]] = {file: set() for file in sorted(others)}
        superseded = set()
        for name, sources in found.items():
            for source in sources:
                if source.file in copies:
                    copies[source.file].add(name)
                elif source.is_pack and source != chosen[name]:
                    superseded.add(name)

        if copies or superseded or invalid:
            kept = [f"{name}/{stamps[source.file]}" for name, source in chosen.items()]
            origins = pc.binary_join_element_wise(rows[owner], rows[STAMP], "/")
            rows = rows.filter(pc.is_in(origins, pa.array(kept, pa.string())))
        return cls(
            rows.drop_columns(STAMP).combine_chunks().sort_by(owner),
            chosen,
            copies,
            superseded,
            damaged=[name for name in unusable if NAMED_BY_US.search(name)],
            foreign=[name for name in unusable if not NAMED_BY_US.search(name)],
            lacks_schema=not {SCHEMA_FILE, PACK} & {*stamps, *unread},
            undeclared=undeclared,
        )

    @property
    def needs_repair(self) -> bool:
        return any((self.copies, self.superseded, self.damaged, self.lacks_schema, self.undeclared))

    def count(self, owner: str) -> int:
        return self.sources[owner].rows if owner in self.sources else 0

    def by_owner(self) -> dict[str, pa.Table]:
        slices, start = {}, 0
        for owner in sorted(self.sources):
            slices[owner] = self.rows.slice(start, self.count(owner))
            start += self.count(owner)
        return slices


def own_file(owner: str) -> str:
    return f"{owner}.parquet"


def _sources(
    table: str, rows: pa.Table, files: Mapping[str, str]
) -> tuple[dict[str, list[Source]], set[str]]:
    """Return each owner's sources, and the files whose rows cannot be right."""
    columns = [STAMP, OWNER[table], *(["status"] if table == "runs" else [])]
    groups = rows.select(columns).group_by(columns).aggregate([([], "count_all")]).to_pydict()
    statuses = groups.get("status", [None] * len(groups[STAMP]))
    precedence = {status: n for n, status in enumerate(BY_PRECEDENCE, start=1)}

    found, invalid = [], set()
    for stamp, owner, status, count in zip(
        groups[STAMP], groups[OWNER[table]], statuses, groups["count_all"], strict=True
    ):
        file = files[stamp]
        is_own = file == own_file(owner)
        misplaced = not is_own and OWN_FILE.fullmatch(file)
        # An owner's id becomes a file's name, so it must not lead out of the folder.
        if misplaced or not (owner or "").isalnum() or (table == "runs" and count > 1):
            invalid.add(file)
        found.append((owner, Source(precedence.get(status, 0), count, is_own, file == PACK, file)))

    sources = defaultdict(list)
    for owner, source in found:
        if source.file not in invalid:
            sources[owner].append(source)
    return sources, invalid
