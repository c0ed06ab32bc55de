"""From a table's rows to passages. A row holds a word, a whole sentence, or a pair."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from raybeam.data.formats.advice import suggest_columns
from raybeam.data.formats.cells import LIST, is_printed_list, items_of
from raybeam.data.formats.passages import LineError, NoLabels, Passage, sentence_of, unbroken
from raybeam.data.formats.records import as_json
from raybeam.data.formats.tables import InputFile, Row, Table, share
from raybeam.data.pairs import joined, pair_of
from raybeam.data.prose import SPACED
from raybeam.data.reading import RECORDS, Column, Columns, Units
from raybeam.data.spans import span_type

MAX_WORDS = 5000
VARIANT = re.compile(r"(?<=\S)\([0-9]{1,2}\)$")  # as in CMUdict's READ(2)
OPEN_QUOTE = "a quote is left open, so that this cell runs over several lines"


def word_rows(file: InputFile, table: Table, chosen: Columns) -> Iterator[Passage]:
    names = chosen.word, chosen.pos, chosen.label if file.labelled else None
    places = [table.places(name)[0] if name else None for name in names]
    width = table.width

    def fits(cells: Sequence[Any]) -> bool:
        """An entity's row may go on after its label, as MultiNERD's do."""
        goes_on = len(cells) > width and file.reading.columns and span_type(cells[width - 1])
        return len(cells) == width or bool(goes_on)

    def parse(group: list[Row]) -> Passage:
        rows = [row for row in group if row.kind == "data"]
        cells = [r.cells if fits(r.cells) else _cells(table, chosen, r) for r in rows]
        columns = [[] if place is None else [row[place] for row in cells] for place in places]
        for name, values in zip(names, columns, strict=True):
            if not all(values) or list in map(type, values):
                n = next(n for n, value in enumerate(values) if not value or type(value) is list)
                raise LineError(rows[n].line, f"column {name!r} is empty, or is no single word")
            if " " in values and name != chosen.word:
                raise LineError(rows[values.index(" ")].line, f"column {name!r} is empty")
            if "\n" in _checked(rows[0], "".join(values)):
                raise LineError(rows[["\n" in x for x in values].index(True)].line, OPEN_QUOTE)

        def rewrite(labels: Sequence[str]) -> str:
            rest = iter(labels)
            texts = [table.write(r, next(rest)) if r.kind == "data" else r.line.text for r in group]
            return "\n".join(texts)

        numbers = [row.line.number for row in rows]
        return Passage([row.line for row in group], sentence_of(*columns), rewrite, numbers)

    return grouped(table, chosen, parse)


def grouped(
    table: Table, chosen: Columns, parse: Callable[[list[Row]], Passage]
) -> Iterator[Passage]:
    """A new value in the sentence column starts a sentence. Without that column, a break does."""
    ids = table.places(chosen.sentence)[0] if chosen.sentence else None
    group: list[Row] = []
    current = None

    def sentence(rows: list[Row]) -> Passage:
        if all(row.kind != "data" for row in rows):
            raise LineError(rows[0].line, "the sentence has no words")
        return parse(rows)

    for row in table.rows:
        if row.kind == "data" and ids is None and len(group) < 2 * MAX_WORDS:  # the common case
            group.append(row)
            continue
        ends = row.kind == "break" and (ids is None or bool(row.line.text.strip(' \t,;"')))
        if ids is not None and row.kind == "data":
            previous, current = current, str(_cells(table, chosen, row)[ids]).strip() or current
            ends = current != previous
        if group and ends:
            yield sentence(group)
            group = []
        if not group and (row.kind == "break" or (row.kind == "aside" and row.line.text[0] == "#")):
            yield Passage.between(row.line)
        elif len(group) < 2 * MAX_WORDS:  # not every row is a word
            group.append(row)
        else:
            raise too_long(table, group[0].line.number)
    if group:
        yield sentence(group)


def too_long(table: Table, line: int) -> LineError:
    better = suggest_columns(table)
    advice = f" If so, {better.option()} is right." if better and better.sentence else ""
    problem = f"the sentence that starts here has over {MAX_WORDS:,} words"
    cause = "Most likely the breaks between sentences are missing"
    return LineError(line, f"{problem}. {cause}.{advice}")


def sentence_rows(file: InputFile, table: Table, chosen: Columns) -> Iterator[Passage]:
    """Predictions are written as the words are: as a list, a printed list, or text."""
    names = chosen.word, chosen.pos, chosen.label if file.labelled else None
    places = {name: table.places(name)[0] for name in names if name}
    printed = {c for c in places if share(map(is_printed_list, table.values(c))) >= 0.5}
    listed = {c for c in places if isinstance(table.values(c)[0], list)}

    def strings(row: Row, name: Column, cell: Any) -> list[str]:
        """A cell's items. Tags may be integers, which stand for any names that the file has."""
        if cell is None:
            raise LineError(row.line, f"no {name!r}, which the first sentence has")
        items = items_of(cell, name in printed)
        types, classes = set(map(type, items)), table.classes.get(name)
        if types == {int} and classes and not 0 <= min(items) <= max(items) < len(classes):
            number = min(items) if min(items) < 0 else max(items)
            kind = NoLabels if row.line.number == 1 else LineError
            raise kind(row.line, f"{name!r} holds {number}, which is none of its classes")
        if types == {int} and name != chosen.word:
            return [classes[number] if classes else str(number) for number in items]
        is_text = isinstance(cell, str) and not (name in printed and LIST.fullmatch(cell))
        if types - {str} or (is_text and name in printed | listed):
            problem = f"expected a list of strings or of integers in {name!r}"
            raise LineError(row.line, f"{problem}, not {str(cell)[:40]!r}. Offsets are not read.")
        _checked(row, "".join(items))
        return items

    def parse(row: Row) -> Passage:
        cells = _cells(table, chosen, row)
        lists = {name: strings(row, name, cells[place]) for name, place in places.items()}
        length, *other_lengths = set(map(len, lists.values()))
        if other_lengths or not length:
            found = ", ".join(f"{len(items)} in {name!r}" for name, items in lists.items())
            raise LineError(row.line, f"expected words, and a tag for each, but found {found}")

        def rewrite(labels: Sequence[str]) -> str:
            if chosen.word in listed:
                return table.write(row, labels)
            if chosen.word in printed:
                return table.write(row, as_json(labels))
            return table.write(row, " ".join(unbroken(label, " ") for label in labels))

        sentence = sentence_of(*(lists[name] if name else [] for name in names))
        return Passage([row.line], sentence, rewrite, [row.line.number] * length)

    return _each_row(table, parse)


def text_rows(file: InputFile, table: Table, chosen: Columns) -> Iterator[Passage]:
    """Where running text is split, each predicted label is written with its word."""
    assert chosen.word
    place, sample = table.places(chosen.word)[0], filter(None, table.values(chosen.word))
    splitter = file.splitter_for(sample, "give them as lists")

    def parse(row: Row) -> Passage:
        if not isinstance(text := _cells(table, chosen, row)[place] or "", str):
            raise LineError(row.line, f"expected text in {chosen.word!r}, as in the other rows")
        words = (splitter.split if splitter else SPACED.findall)(_checked(row, text))

        def rewrite(labels: Sequence[str]) -> str:
            if not splitter:
                return table.write(row, " ".join(unbroken(label, " ") for label in labels))
            pairs = list(zip(words, labels, strict=True))
            return table.write(row, pairs if table.format in RECORDS else as_json(pairs))

        numbers = [row.line.number] * len(words)
        return Passage([row.line], sentence_of(words, None, None), rewrite, numbers, text)

    return _each_row(table, parse)


def pair_rows(file: InputFile, table: Table, chosen: Columns) -> Iterator[Passage]:
    """In a file to be predicted, only the source is read. Tabs join the parts of a source."""
    assert chosen.word
    units, places = Units.parse(file.reading.units or "auto"), table.places(chosen.word)
    places += table.places(chosen.label) if chosen.label and file.labelled else []
    seen: set[str] = set()

    def parse(row: Row) -> Passage:
        cells = _cells(table, chosen, row) if file.labelled else [*row.cells, *[""] * table.width]
        texts = [_text(row, cells[n if n >= 0 else n + len(row.cells)]) for n in places]
        target = texts.pop() if file.labelled else ""
        if not texts[0]:
            raise LineError(row.line, f"the source is empty in {row.line.text[:40]!r}")
        if table.format == "csv" and "\n" in "".join([*texts, target]):
            raise LineError(row.line, OPEN_QUOTE)
        if (bare := VARIANT.sub("", texts[0])) in seen or table.format == "lexicon":
            texts[0] = bare
        seen.add(texts[0] if file.labelled else "")
        pair = pair_of("\t".join(texts), target, units)
        return Passage([row.line], pair, lambda x: table.write(row, joined(x, units.target)))

    return _each_row(table, parse)


def _each_row(table: Table, parse: Callable[[Row], Passage]) -> Iterator[Passage]:
    """A text may start like a comment, but then its row is full."""
    for row in table.rows:
        is_data = row.kind == "data" or (len(row.cells) == table.width and all(row.cells))
        yield parse(row) if is_data else Passage.between(row.line)


def _cells(table: Table, chosen: Columns, row: Row) -> Sequence[Any]:
    """Rows may differ in their number of cells only if `--columns` counts from the end."""
    cells, width = row.cells, table.width
    if len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
        return cells[:width]
    numbers = [column for column in chosen if isinstance(column, int)]
    if min(numbers, default=0) < 0 and len(cells) >= max(0, *numbers) - min(numbers):
        return cells
    problem = f"expected {width} columns{table.between}, as in the file's other rows"
    problem += f", but found {len(cells)} in {row.line.text[:40]!r}."
    if table.is_ragged and chosen.word == 1 and chosen.label == width > 2 and len(cells) > 1:
        problem += f" If rows may differ, give {chosen._replace(pos=None, label=-1).option()}."
    raise LineError(row.line, problem)


def _text(row: Row, cell: Any) -> str:
    """One side of a pair, which a record may give as a list of tokens."""
    if isinstance(cell, list) and all(isinstance(x, str) and x and " " not in x for x in cell):
        cell = " ".join(cell)
    if not isinstance(cell, str):
        problem = "a pair is two strings, or lists of tokens without spaces"
        raise LineError(row.line, f"{problem}; not {str(cell)[:40]}")
    if len(cell) > MAX_WORDS:
        raise LineError(row.line, f"a source or target may have at most {MAX_WORDS:,} characters")
    return _checked(row, cell).strip(" ")


def _checked(row: Row, text: str) -> str:
    """An escape in JSON can spell half a character."""
    try:
        text.encode()
    except UnicodeError as error:
        raise LineError(row.line, str(error)) from None
    return text
