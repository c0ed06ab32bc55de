"""A search as a picture: a column for each step, and a box for each hypothesis."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from raybeam.inference.recording import BeamEntry, Snapshot

MARGIN, TOP, ROW, BOX, GAP = 16, 124, 46, 36, 30  # pixels
CHARACTER, PADDING, MIN_WIDTH = 7.3, 14, 820  # the last leaves room for the longest summary
NOT_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


class Box(NamedTuple):
    x: float
    y: float
    width: float
    label: str
    figures: str
    kinds: str  # its CSS classes
    origin: tuple[float, float] | None  # where the line from its parent starts


class Column(NamedTuple):
    x: float
    width: float
    heading: str
    gold: str
    note: str


def draw(
    steps: Sequence[Snapshot],
    moves: Sequence[str],
    headings: Sequence[tuple[str, str]],
    title: str,
    as_page: bool,
) -> str:
    """Return an SVG picture, or an HTML page. `headings` has each step's word and gold label."""
    rows = max(len(step.beam) for step in steps)
    output, x = _output_slots(steps), float(MARGIN)
    boxes: list[Box] = []
    columns: list[Column] = []
    for step, chosen, (heading, gold) in zip(steps, output, headings, strict=True):
        placed = list(enumerate(step.beam))
        note = ""
        if step.dropped:
            placed.append((rows, step.dropped))
            note = f"{'gold' if step.dropped.cost == 0 else 'best'} out: rank {step.dropped_rank}"
        texts = [moves[node.move] for _, node in placed] + [_figures(node) for _, node in placed]
        width = PADDING + CHARACTER * max(map(_length, [heading, gold, note, *texts]))
        for row, node in placed:
            kinds = {"gold": node.cost == 0, "output": row == chosen, "dropped": row == rows}
            origin = (x - GAP, _top(node.parent, rows) + BOX / 2) if columns else None
            classes = " ".join(kind for kind in kinds if kinds[kind])
            boxes.append(
                Box(x, _top(row, rows), width, moves[node.move], _figures(node), classes, origin)
            )
        columns.append(Column(x, width, heading, gold, note))
        x += width + GAP

    environment = Environment(
        loader=PackageLoader("raybeam.inference", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda v: NOT_XML.sub("\ufffd", v) if isinstance(v, str) else round(v, 1),
    )
    bottom = (
        _top(rows, rows) + BOX + 16
        if any(step.dropped for step in steps)
        else _top(rows - 1, rows) + BOX
    )
    return environment.get_template("picture.svg").render(
        width=max(x - GAP + MARGIN, MIN_WIDTH, 2 * MARGIN + 8 * _length(title)),
        height=bottom + MARGIN,
        bottom=bottom,
        margin=MARGIN,
        box_height=BOX,
        title=title,
        summary=_summary(steps),
        columns=columns,
        boxes=boxes,
        as_page=as_page,
    )


def _top(row: int, rows: int) -> float:
    """What fell out stands a little apart, below the beam."""
    return TOP + row * ROW + (12 if row == rows else 0)


def _output_slots(steps: Sequence[Snapshot]) -> list[int]:
    slots = [0]
    for step in reversed(steps[1:]):
        slots.append(step.beam[slots[-1]].parent)
    return slots[::-1]


def _figures(node: BeamEntry) -> str:
    return f"{node.score:.1f} · cost {node.cost:g}"


def _summary(steps: Sequence[Snapshot]) -> str:
    cost = f"The output costs {steps[-1].beam[0].cost:g}."
    for number, step in enumerate(steps, start=1):
        if all(node.cost > 0 for node in step.beam):
            why = (
                "fell out of the beam"
                if step.dropped and not step.dropped.cost
                else "is out of reach"
            )
            return f"The gold path {why} at step {number}. {cost}"
    return f"The gold path stayed in the beam. {cost}"


def _length(text: str) -> int:
    """Return the text's width in the cells of a monospaced font."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
