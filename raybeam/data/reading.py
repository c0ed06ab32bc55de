"""The options that say how files are to be read. A trained model stores them."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from raybeam.errors import InputError, printable, suggest

# Each is a module of `raybeam.data.formats`. A file has the first format that recognises it.
FORMATS = (
    "parquet",
    "json",
    "jsonl",
    "csv",
    "auto",
    "conllu",
    "stagged",
    "slashed",
    "pairs",
    "columns",
    "text",
)
CONLLU_LABELS = "supertag", "upos", "xpos", "relation", "tree"
UNITS = "characters", "tokens", "auto"
ROLES_IN_PAIRS = {"source": "word", "target": "label"}

Column = int | str  # its number, counting from 1 or back from -1, or its name


class Columns(NamedTuple):
    """Which column, or which field of a JSON object, plays each role."""

    word: Column | None = None
    pos: Column | None = None
    label: Column | None = None
    sentence: Column | None = None  # an id, where no blank lines separate the sentences

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the value of `--columns`."""
        roles: dict[str, Column] = {}
        for part in text.split(","):
            role, _, column = (piece.strip() for piece in part.partition("="))
            role = ROLES_IN_PAIRS.get(role.lower(), role)
            is_number = re.fullmatch(r"-?[1-9][0-9]{0,3}", column)
            is_name = not re.fullmatch(r"-?[0-9]*", column)
            if role.lower() not in set(cls._fields) - set(roles) or not (is_number or is_name):
                raise InputError(
                    "--columns takes numbers, counting from 1, as in word=1,pos=2,label=4, "
                    f"or names, as in word=tokens,label=ner_tags; not {text!r}."
                )
            roles[role.lower()] = int(column) if is_number else column
        return cls(**roles)

    def __str__(self) -> str:
        return ",".join(f"{role}={column}" for role, column in self._asdict().items() if column)

    @property
    def option(self) -> str:
        """What a user types to choose these columns."""
        return f"--columns {printable(shlex.quote(str(self)))}"

    @property
    def has_names(self) -> bool:
        return any(isinstance(column, str) for column in self)


class Units(NamedTuple):
    """What each side of a pair is split into: characters, or the tokens between its spaces."""

    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the value of `--units`. One name stands for both sides."""
        names = [name.strip().lower() for name in text.split(",")]
        if len(names) > 2 or not set(names) <= set(UNITS):
            raise InputError(
                "--units takes characters, tokens or auto for the source and for the target, "
                f"as in characters,tokens; not {text!r}."
            )
        return cls(names[0], names[-1])

    def __str__(self) -> str:
        return ",".join(self)


@dataclass(frozen=True)
class Reading:
    """How to read files. These fields are part of a stored model's `config.json`."""

    format: str | None = None  # by default, what a file's name or first lines suggest
    columns: str | None = None  # as `Columns.parse` takes it
    label: str | None = None  # what to take from CoNLL-U; supertags by default
    hold_out: float | None = None  # the share of the training sentences that stands in for dev
    width: int | None = None  # how many columns the corpus had, if `columns` holds numbers
    from_model: bool = False  # whether `columns` was given for a model's corpus, not for this file
    warning: str | None = None  # what the checks found in the training split, if anything
    units: str | None = None  # as `Units.parse` takes them; pairs have them, and nothing else

    def __post_init__(self) -> None:
        for option, valid in ("format", FORMATS), ("label", CONLLU_LABELS):
            if (value := getattr(self, option)) not in (None, *valid):
                raise InputError(f"Unknown --{option} {value!r}. {suggest(value, valid)}")
        if self.columns is not None:
            Columns.parse(self.columns)
        if self.units is not None:
            Units.parse(self.units)
        if self.hold_out is not None and not 0 < self.hold_out < 1:
            raise InputError(f"--hold-out takes a share such as 0.1, not {self.hold_out:g}.")

    @classmethod
    def asked(
        cls,
        file_format: str | None,
        columns: str | None,
        label: str | None = None,
        hold_out: float | None = None,
        units: str | None = None,
    ) -> Self:
        """Check a command's options. `--label` implies CoNLL-U, and `--units` pairs."""
        if units and (label or file_format not in (None, "pairs")):
            raise InputError("Give --units for pairs alone, and without --label.")
        if label and (columns or file_format not in (None, "conllu")):
            raise InputError("Give --label for CoNLL-U alone, and without --columns.")
        return cls("conllu" if label else file_format, columns, label, hold_out, units=units)

    def updated(self, asked: "Reading") -> Self:
        """How a model that was trained with these options reads a new file."""
        if asked.format and (asked.format == "pairs") != bool(self.units):
            does = "reads pairs" if self.units else "labels words"
            raise InputError(f"This model {does}, so leave out --format {asked.format}.")
        if asked.columns:
            return replace(self, format=asked.format, columns=asked.columns, width=None)
        return replace(self, format=asked.format, from_model=True)

    @property
    def asked_columns(self) -> Columns | None:
        """The columns that were given for the file at hand, which must have them."""
        if self.columns and not (self.from_model or self.width):
            return Columns.parse(self.columns)
        return None

    def numbered_columns(self, width: int, labelled: bool) -> Columns | None:
        """The columns to take from rows of this width that have no header, if any were given.

        A model's columns hold only for rows as wide as its corpus's. Rows that are to be tagged
        may also lack the last column, if that held the label.
        """
        if not self.columns or (columns := Columns.parse(self.columns)).has_names:
            return None
        if not self.width:
            return columns
        columns = Columns._make(n and int(n) % (self.width + 1) for n in columns)  # from the left
        lacks_label = not labelled and width + 1 == self.width == columns.label
        return columns if width == self.width or lacks_label else None


class DataRequest(NamedTuple):
    """The value of `--data`, and the options that go with it."""

    source: str | None
    reading: Reading = Reading()
    train: str | None = None
    dev: str | None = None
    test: str | None = None
