"""CoNLL-U, the format of Universal Dependencies, and CoNLL-U Plus, which names its columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, count, zip_longest

from raybeam.data.formats.columns import Layout
from raybeam.data.formats.passages import LineError, Passage, sentence_of, trimmed, unbroken
from raybeam.data.formats.shapes import grouped
from raybeam.data.formats.tables import InputFile, Row, Table
from raybeam.data.reading import Column, Columns
from raybeam.data.supertags import dependency_supertags
from raybeam.data.trees import word_off_the_tree
from raybeam.text import Line

STANDARD = "ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"
LABEL_COLUMNS = {"upos": "UPOS", "xpos": "XPOS", "relation": "DEPREL"}
DECLARATION = re.compile(r"# *global\.columns *=(.*)")
NO_WORD = re.compile(r"#|\d+[-.]\d+\t")  # a comment, a range or an empty node
ROW = re.compile(r"[\d.-]+(\t[^\t]*){7}\t(?!\d+\t.*\t)[^\t]*\t")  # CoNLL-2009 has its heads ninth
UNSET = "_"

Cells = Mapping[Column, Sequence[str]]  # a sentence's values in each column


def read(file: InputFile) -> Table:
    """Columns beyond the named ones go by their numbers."""
    names = _declared_names(file) or STANDARD
    width = max((text.rstrip(" \t").count("\t") + 1 for text in file.sample), default=0)

    def row_of(line: Line) -> Row:
        if not (text := line.text.rstrip(" \t")) or NO_WORD.match(text):
            return Row(line, (), "aside" if text else "break")
        cells = text.split("\t")
        return Row(line, list(map(trimmed, cells)) if " " in text else cells)

    names = [*names, *range(len(names) + 1, width + 1)]
    return Table("conllu", names, map(row_of, file.lines()))


def passages(file: InputFile, table: Table, chosen: Columns) -> Iterator[Passage]:
    """The labels are those that `--columns` names, or else of the kind that `--label` does."""
    names = table.names
    required = 1 + max(n for n, name in enumerate(names) if name in STANDARD)
    if (kind := file.reading.label or "supertag") == "tree" and chosen.label:
        raise LineError(1, "trees have their own labels, so leave the label out of --columns")

    def parse(group: list[Row]) -> Passage:
        rows = [row for row in group if row.kind == "data"]
        lines = [row.line for row in rows]
        for number, row in enumerate(rows, start=1):
            _check_row(row, number, required)
        cells: dict[Column, Sequence[str]] = defaultdict(lambda: [UNSET] * len(rows))
        columns = zip_longest(*(row.cells for row in rows), fillvalue=UNSET)
        cells.update(zip(names, columns, strict=False))
        usual = None if chosen.label else _postags(cells, kind)
        postags = cells[chosen.pos] if chosen.pos else usual
        labels = None
        if file.labelled:
            labels = cells[chosen.label] if chosen.label else _labels(lines, cells, kind)
            if "" in labels:
                raise LineError(lines[labels.index("")], f"column {chosen.label!r} is empty")
        sentence = sentence_of(cells[chosen.word or "FORM"], postags, labels)
        if file.labelled and kind == "tree":
            sentence = sentence._replace(heads=_tree(lines, cells["HEAD"]))
        whole, column = [row.line for row in group], chosen.label or LABEL_COLUMNS.get(kind)
        rewrite = partial(_rewrite, whole, names, kind, column)
        return Passage(whole, sentence, rewrite, [line.number for line in lines])

    return grouped(table, Columns(), parse)


def recognise(file: InputFile) -> bool:
    """CoNLL-X looks the same, but is read as `columns` if its columns were given by number."""
    asked, layout = file.reading.asked_columns, Layout.of(file.sample)
    if (asked and not asked.has_names) or (layout.tabs and layout.width == file.reading.width):
        return False
    is_declared = any(map(DECLARATION.match, file.sample))
    return is_declared or file.most_lines(ROW.match)


def as_conllu(passage: Passage) -> Passage:
    """Make another format's sentence write itself as CoNLL-U, which a parser's output needs."""
    assert passage.sentence
    rows = [
        Line(0, f"{number}\t{unbroken(word)}\t_\t_\t{unbroken(pos or UNSET)}\t_\t_\t_\t_\t_")
        for number, (word, pos) in enumerate(zip(*passage.sentence[:2], strict=True), start=1)
    ]
    rewrite = partial(_rewrite, rows, STANDARD, "tree", None)
    return passage._replace(rewrite=lambda arcs: rewrite(arcs) + "\n")


def _declared_names(file: InputFile) -> Sequence[Column]:
    for number, text in enumerate(file.sample, start=1):
        if declaration := DECLARATION.match(text):
            names = declaration[1].split()
            if names[:1] != ["ID"] or "FORM" not in names:
                raise LineError(number, "global.columns must start with ID, and include FORM")
            return names
    return ()


def _check_row(row: Row, number: int, required: int) -> None:
    line, cells, _ = row
    if len(cells) < required:
        raise LineError(line, f"expected {required} columns between tabs, but found {len(cells)}")
    if "" in cells[:required] or " " in cells[2:required]:  # the word, in column 2, may be a space
        place = cells.index("") if "" in cells[:required] else cells.index(" ", 2)
        raise LineError(line, f"column {place + 1} is empty")
    if cells[0] != str(number):
        hint = " Is the blank line before it missing?" if cells[0] == "1" else ""
        raise LineError(line, f"expected word number {number}, but found {cells[0]!r}.{hint}")


def _postags(cells: Cells, kind: str) -> Sequence[str] | None:
    """XPOS, or else UPOS. If the label is either of them, they would give it away."""
    for name in ("XPOS", "UPOS") if kind not in ("upos", "xpos") else ():
        if any(tag != UNSET for tag in cells[name]):
            return cells[name]
    return None


def _labels(lines: list[Line], cells: Cells, kind: str) -> Sequence[str]:
    labels, heads = cells[LABEL_COLUMNS.get(kind, "DEPREL")], cells["HEAD"]
    for number, (line, label, head) in enumerate(zip(lines, labels, heads, strict=True), start=1):
        if head != UNSET or kind in ("supertag", "tree"):
            _check_head(line, head, number, len(lines))
        if kind != "xpos" and label == UNSET:
            raise LineError(line, f"the word has no {'UPOS' if kind == 'upos' else 'relation'}")
    if kind == "supertag":
        return dependency_supertags(list(map(int, heads)), labels)
    if kind == "tree":  # LAS ignores subtypes
        return [label.partition(":")[0] for label in labels]
    return labels


def _tree(lines: list[Line], column: Sequence[str]) -> tuple[int, ...]:
    heads = tuple(map(int, column))
    if stray := word_off_the_tree(heads):
        problem = "a second root" if heads[stray - 1] == 0 else "on or below a circle of heads"
        raise LineError(lines[stray - 1], f"the sentence is no tree: this word is {problem}")
    return heads


def _check_head(line: Line, head: str, number: int, length: int) -> None:
    if not (head.isascii() and head.isdigit() and len(head) < 10):
        hint = "; without trees, give --label upos or xpos" if head == UNSET else ""
        raise LineError(line, f"the head must be a word's number or 0, not {head!r}{hint}")
    if int(head) > length:
        raise LineError(line, f"head {head} is outside the sentence, which has {length} words")
    if int(head) == number:
        raise LineError(line, "the word is its own head")


def _rewrite(
    lines: list[Line],
    names: Sequence[Column],
    kind: str,
    column: Column | None,
    labels: Sequence[str],
) -> str:
    """Write each label into its column. A supertag has none, so it goes into MISC.

    A tree's label is a head, a tab and a relation. A column that the file lacks is appended.
    """
    remaining = iter(labels)

    def with_next_label(text: str) -> str:
        cells = text.rstrip(" \t").split("\t")
        row = dict(zip(chain(names, count(len(names) + 1)), cells, strict=False))
        if column:
            row[column] = next(remaining)
        elif kind == "tree":
            row["HEAD"], row["DEPREL"] = next(remaining).split("\t", 1)
        else:
            notes = row.get("MISC", UNSET).split("|")
            kept = [note for note in notes if note != UNSET and not note.startswith("Supertag=")]
            row["MISC"] = "|".join([*kept, f"Supertag={next(remaining)}"])
        return "\t".join(map(unbroken, row.values()))

    return "\n".join(text if NO_WORD.match(text) else with_next_label(text) for _, text in lines)
