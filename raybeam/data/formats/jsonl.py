"""JSON Lines as the paper's authors store them: one sentence a line."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from raybeam.data.formats.passages import LineError, Passage, Source, sentence_of


def read(source: Source) -> Iterator[Passage]:
    """`postags` may be left out, but then in every line. Other keys are passed through."""
    fields: list[str] = []
    for line in source.lines:
        if line.is_blank:
            continue
        try:
            row = _parse(line.text)
            if not fields:
                wanted = {"words": True, "postags": "postags" in row, "supertags": source.labelled}
                fields = [field for field in wanted if wanted[field]]
            _check(row, fields)
        except ValueError as error:
            raise LineError(line, str(error)) from None
        labels = row["supertags"] if source.labelled else None
        sentence = sentence_of(row["words"], row.get("postags"), labels)
        yield Passage([line], sentence, partial(_rewrite, row))


def _parse(text: str) -> dict[str, Any]:
    try:
        row = json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON at column {error.colno}: {error.msg}"
        raise ValueError(f"{problem}. Each line must hold one whole sentence.") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply to be a sentence") from None
    if not isinstance(row, dict):
        raise ValueError("expected one JSON object a line, with the lists words and supertags")
    return row


def _check(row: dict[str, Any], fields: list[str]) -> None:
    if "postags" in row and "postags" not in fields:
        raise ValueError('this sentence has "postags", but the first has none')
    for field in fields:
        if field not in row:
            raise ValueError(f'no "{field}"; a sentence needs the lists {", ".join(fields)}')
        if not isinstance(row[field], list) or not all(isinstance(x, str) for x in row[field]):
            raise ValueError(f'"{field}" must be a list of strings')
        "".join(row[field]).encode()  # JSON can spell half a character
    if len({len(row[field]) for field in fields}) > 1:
        lengths = ", ".join(f"{len(row[field])} {field}" for field in fields)
        raise ValueError(f"the lists differ in length: {lengths}")
    if not row["words"]:
        raise ValueError("the sentence has no words")


def _rewrite(row: dict[str, Any], labels: Sequence[str]) -> str:
    return json.dumps(row | {"predicted": labels}, ensure_ascii=False)
