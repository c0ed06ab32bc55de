"""JSON Lines as the paper's authors store them: one sentence a line."""

import json
import sys
from pathlib import Path

from raybeam.data.corpus import Sentence
from raybeam.errors import InputError
from raybeam.text import read_text

FIELDS = ("words", "postags", "supertags")


def read_jsonl(path: Path) -> list[Sentence]:
    """Read every sentence of a file. Blank lines and other keys are ignored."""
    sentences = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                sentences.append(_parse(line))
            except ValueError as error:
                raise InputError(f"{path}:{number}: {error}") from None
    return sentences


def _parse(line: str) -> Sentence:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON at column {error.colno}: {error.msg}"
        raise ValueError(f"{problem}. Each line must hold one whole sentence.") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply to be a sentence") from None
    if not isinstance(row, dict):
        raise ValueError(f"expected one JSON object a line, with the lists {', '.join(FIELDS)}")
    for field in FIELDS:
        if field not in row:
            raise ValueError(f'no "{field}"; a sentence needs the lists {", ".join(FIELDS)}')
        if not isinstance(row[field], list) or not all(isinstance(x, str) for x in row[field]):
            raise ValueError(f'"{field}" must be a list of strings')
    if len({len(row[field]) for field in FIELDS}) > 1:
        lengths = ", ".join(f"{len(row[field])} {field}" for field in FIELDS)
        raise ValueError(f"the lists differ in length: {lengths}")
    if not row["words"]:
        raise ValueError("the sentence has no words")
    return Sentence(*(tuple(map(sys.intern, row[field])) for field in FIELDS))
