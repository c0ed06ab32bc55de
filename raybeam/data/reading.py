"""The options that say how files are to be read. A trained model stores them."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from raybeam.errors import InputError, printable, suggest

WITHOUT_PAIRS = "conllu", "stagged", "slashed", "auto", "text", "raw"
RECORDS = "jsonl", "json", "parquet"
FORMATS = "columns", "csv", *RECORDS, "pairs", *WITHOUT_PAIRS
CONLLU_LABELS = "supertag", "upos", "xpos", "relation", "tree"
UNITS = "characters", "tokens", "auto"
ROLES_IN_PAIRS = {"source": "word", "target": "label"}

Column = int | str  # its number, counting from 1 or back from -1, or its name


def parts_of(column: Column) -> list[Column]:
    """The columns that `+` joins, as in `1+3`."""
    parts = (part.strip() for part in str(column).split("+"))
    return [int(part) if re.fullmatch("-?[1-9][0-9]{0,3}", part) else part for part in parts]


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

    def option(self, pairs: bool = False) -> str:
        """What a user types to choose these columns."""
        text = f"source={self.word},target={self.label}" if pairs else str(self)
        return f"--columns {printable(shlex.quote(text))}"

    @property
    def has_names(self) -> bool:
        return any(isinstance(part, str) for column in self if column for part in parts_of(column))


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
    units: str | None = None  # as `Units.parse` takes them; pairs have them, and nothing else
    lexicon: bool | None = None  # of pairs: whether a space, and not a tab, ends each source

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
        if units and (label or file_format in WITHOUT_PAIRS):
            raise InputError("Give --units for pairs alone, and without --label.")
        has_label = columns and Columns.parse(columns).label
        if label and (has_label or file_format not in (None, "conllu")):
            raise InputError("Give --label for CoNLL-U alone, and without a label in --columns.")
        return cls("conllu" if label else file_format, columns, label, hold_out, units=units)

    def updated(self, asked: "Reading") -> Self:
        """How a model that was trained with these options reads a new file."""
        if self.units and asked.format in WITHOUT_PAIRS:
            raise InputError(f"This model reads pairs, so leave out --format {asked.format}.")
        if asked.wants_pairs and not self.units:
            raise InputError("This model labels words, so it takes no pairs, source or target.")
        if asked.columns:
            return replace(
                self, format=asked.format, columns=asked.columns, width=None, from_model=False
            )
        return replace(self, format=asked.format, from_model=True)

    @property
    def asked_columns(self) -> Columns | None:
        """The columns that were given for the file at hand, which must have them."""
        if self.columns and not (self.from_model or self.width):
            return Columns.parse(self.columns)
        return None

    @property
    def wants_pairs(self) -> bool:
        names_sides = re.search(r"(?i)(^|,) *(source|target) *=", self.columns or "")
        return bool(self.units or self.format == "pairs" or names_sides)


class DataRequest(NamedTuple):
    """The value of `--data`, and the options that go with it."""

    source: str | None
    reading: Reading = Reading()
    train: str | None = None
    dev: str | None = None
    test: str | None = None
