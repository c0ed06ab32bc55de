"""What a user may say about how files are to be read. A model remembers it."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from raybeam.errors import InputError, suggest

FORMATS = "jsonl", "conllu", "columns", "auto", "stagged", "text"
CONLLU_LABELS = "supertag", "upos", "xpos", "relation", "tree"


class Columns(NamedTuple):
    """They count from 1, or back from -1."""

    word: int
    pos: int | None = None
    label: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        matches = [
            re.fullmatch(r"(word|pos|label)=(-?[1-9]\d{0,3})", part.strip().lower())
            for part in text.split(",")
        ]
        numbers = {match[1]: int(match[2]) for match in matches if match}
        if len(numbers) < len(matches) or "word" not in numbers:
            example = "word=1,pos=2,label=4, counting from 1 and with pos optional"
            raise InputError(f"--columns takes a form such as {example}; not {text!r}.")
        return cls(**numbers)


@dataclass(frozen=True)
class Reading:
    format: str | None = None  # by default, what a file's name or first lines suggest
    columns: str | None = None  # of column files, as `Columns.parse` takes it
    label: str | None = None  # of CoNLL-U; supertags by default
    hold_out: float | None = None  # the share of the training sentences that stands in for dev
    width: int | None = None  # of the rows that `columns` was given for, once they have been read

    def __post_init__(self) -> None:
        for option, valid in ("format", FORMATS), ("label", CONLLU_LABELS):
            if (value := getattr(self, option)) not in (None, *valid):
                raise InputError(f"Unknown --{option} {value!r}. {suggest(value, valid)}")
        if self.columns is not None:
            Columns.parse(self.columns)
        if self.hold_out is not None and not 0 < self.hold_out < 1:
            raise InputError(f"--hold-out takes a share such as 0.1, not {self.hold_out:g}.")

    @classmethod
    def asked(
        cls,
        file_format: str | None,
        columns: str | None,
        label: str | None = None,
        hold_out: float | None = None,
    ) -> Self:
        """An option that belongs to one format chooses that format."""
        implied = {name for name, option in [("columns", columns), ("conllu", label)] if option}
        if len(formats := implied | {file_format} - {None}) > 1:
            raise InputError("--columns is for column files alone, and --label for CoNLL-U.")
        return cls(formats.pop() if formats else None, columns, label, hold_out)


class DataRequest(NamedTuple):
    """What `--data` and the options beside it say."""

    source: str | None
    reading: Reading = Reading()
    train: str | None = None
    dev: str | None = None
    test: str | None = None
