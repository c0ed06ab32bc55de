"""Choosing the columns of a file: by their usual names, or as `--columns` says."""

import re
from collections.abc import Sequence

from raybeam.data.formats.interface import InputFile
from raybeam.data.formats.passages import LineError
from raybeam.data.reading import Column, Columns
from raybeam.text import Line

# In order of preference, and without regard to letter case, spaces or punctuation.
USUAL_NAMES = {
    "word": "words tokens word token form text sentence",
    "pos": "postags postag pos",
    "label": "supertags supertag nertags nertag ner tags tag labels label",
    "sentence": "sentenceid sentid sentenceidx sentenceno sentencenumber sentence sent",
}


def usual_columns(columns: Sequence[Column], role: str) -> list[Column]:
    """The columns whose names are usual for a role, the most usual first."""
    plain = {column: _plain(column) for column in columns}
    return [c for name in USUAL_NAMES[role].split() for c in columns if plain[c] == name]


def given_by_name(file: InputFile, line: Line, columns: Sequence[Column]) -> Columns:
    """Look up `--columns` among a file's columns. Of a model's, those that are absent drop out."""
    if asked := file.reading.asked_columns:
        return Columns._make(column and _look_up(column, line, columns) for column in asked)
    stored = Columns.parse(file.reading.columns) if file.reading.columns else Columns()
    if not stored.has_names:
        return Columns()
    return Columns._make(column if column in columns else None for column in stored)


def choose_by_name(file: InputFile, line: Line, columns: Sequence[Column]) -> Columns:
    """Fill the roles that `--columns` leaves open by their usual names.

    If `--columns` is given without `pos`, no POS tags are read.
    """
    given = given_by_name(file, line, columns)
    free = [column for column in columns if column not in given]
    if not (word := given.word or _first(usual_columns(free, "word"))):
        raise _cannot_tell(line, "words", columns, Columns("NAME", label="NAME"))
    free = [column for column in free if column != word]

    labels = [given.label] if given.label else usual_columns(free, "label")
    postags = [] if file.reading.asked_columns else usual_columns(free, "pos")
    if labels[:1] == ["supertags"]:
        # Such files were always read like this. Taking other POS fields would change run ids.
        labels, postags = labels[:1], [column for column in postags if column == "postags"]
    if file.labelled and len(labels) != 1:
        example = Columns(word, label=_first(labels or free[-1:]) or "NAME")
        raise _cannot_tell(line, "labels", columns, example)
    sentence = given.sentence or _first(usual_columns(free, "sentence"))
    return Columns(word, given.pos or _first(postags), _first(labels), sentence)


def given_by_number(file: InputFile, line: Line, width: int) -> Columns | None:
    """Check `--columns` against rows without a header, and count its numbers from the left."""
    if (asked := file.reading.asked_columns) and asked.has_names:
        raise LineError(line, f"no header names the columns of {asked.option}; give their numbers")
    if not (given := file.reading.numbered_columns(width, file.labelled)):
        return None
    if not given.word or (file.labelled and not given.label):
        missing = "label" if given.word else "word"
        raise LineError(line, f"{missing}s are needed, so add {missing}=N to --columns")
    if not file.labelled and abs(int(given.label or 0)) > width:
        given = given._replace(label=None)
    if any(abs(int(number or 0)) > width for number in given):
        raise LineError(line, f"the rows have {width} columns, too few for {given}")
    return Columns._make(number and int(number) % (width + 1) for number in given)


def listed(columns: Sequence[Column]) -> str:
    return ", ".join(repr(column)[:40] for column in columns[:20])


def _first(columns: Sequence[Column]) -> Column | None:
    return columns[0] if columns else None


def _cannot_tell(line: Line, role: str, columns: Sequence[Column], example: Columns) -> LineError:
    problem = f"cannot tell which of {listed(columns)} holds the {role}"
    return LineError(line, f"{problem}. Say so, as in {example.option}.")


def _look_up(wanted: Column, line: Line, columns: Sequence[Column]) -> Column:
    if isinstance(wanted, int):
        if abs(wanted) <= len(columns):
            return columns[wanted - (wanted > 0)]
    elif wanted in columns:
        return wanted
    elif alike := [c for c in columns if str(c).casefold() == wanted.casefold()]:
        return alike[0]
    raise LineError(line, f"--columns asks for {wanted!r}, but there are only {listed(columns)}")


def _plain(column: Column) -> str:
    return re.sub(r"[\W_]", "", str(column).lower().replace("#", "no"))
