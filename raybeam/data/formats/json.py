"""One JSON array with an object for each sentence. Predictions are written as an array too."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

from raybeam.data.formats.interface import Format, InputFile
from raybeam.data.formats.jsonl import json_errors
from raybeam.data.formats.passages import LineError, Passage
from raybeam.data.formats.records import SHAPE, as_json, read_records
from raybeam.text import Line

PUNCTUATION = re.compile(r"[ \t\n]*[\[,]?[ \t\n]*")  # what comes before an element


def read(file: InputFile) -> Iterator[Passage]:
    text = "\n".join(line.text for line in file.lines())
    passages = map(Passage.without_document_start, read_records(file, _elements(text)))
    yield Passage.between(Line(1, "["))
    for passage, following in pairwise(chain(passages, [None])):
        assert passage
        yield passage._replace(rewrite=partial(_with_comma, passage)) if following else passage
    yield Passage.between(Line(text.count("\n") + 1, "]"))


def recognise(file: InputFile) -> bool:
    """An indented object is taken too, and a stray first line, so that the error can name them."""
    start = "\n".join(line[:100] for line in file.sample[:10])
    if file.suffix in FORMAT.suffixes:
        return bool(re.match(r"\s*(\{ *\n|(//.*\n|```.*\n)?\s*\[\s*[\[\]{])", start))
    return bool(re.match(r'\s*\[\s*\{\s*"[^"\t]*"\s*:', start))


def _elements(text: str) -> Iterator[tuple[Line, Any]]:
    """Each element of the array, with the line on which it starts."""
    with json_errors(first_line=1):
        array = json.loads(text)
    if not isinstance(array, list):
        raise LineError(1, f"expected an array with an object for each sentence, {SHAPE}")
    decoder, number, counted, end = json.JSONDecoder(), 1, 0, 0
    for element in array:
        start = match.end() if (match := PUNCTUATION.match(text, end)) else end
        number, counted = number + text.count("\n", counted, start), start
        end = decoder.raw_decode(text, start)[1]
        yield Line(number, as_json(element)), element


def _with_comma(passage: Passage, labels: Sequence[str]) -> str:
    return passage.rewrite(labels) + ","


FORMAT = Format(read, recognise, suffixes=(".json", ".jsonl"), has_columns=True)
