"""A search as a picture: a column for each step, and a box for each hypothesis."""

import re
import unicodedata
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from raybeam.inference.recording import BeamEntry, Snapshot

MARGIN, TOP, ROW, BOX, GAP = 16, 124, 46, 36, 30  # pixels
CHARACTER, PADDING, MIN_WIDTH = 7.3, 14, 820  # the last leaves room for the longest summary
NOT_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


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
    boxes, columns = [], []
    for step, chosen, (heading, gold) in zip(steps, output, headings, strict=True):
        placed = list(enumerate(step.beam))
        note = ""
        if step.dropped:
            placed.append((rows, step.dropped))
            note = f"{'gold' if step.dropped.cost == 0 else 'best'} out: rank {step.dropped_rank}"
        texts = [text for _, entry in placed for text in (moves[entry.move], _figures(entry))]
        width = PADDING + CHARACTER * max(map(_length, [heading, gold, note, *texts]))
        columns.append({"x": x, "width": width, "heading": heading, "gold": gold, "note": note})
        for row, entry in placed:
            kinds = {"gold": entry.cost == 0, "output": row == chosen, "dropped": row == rows}
            classes = " ".join(kind for kind in kinds if kinds[kind])
            parent = (x - GAP, _top(entry.parent, rows) + BOX / 2) if x > MARGIN else None
            place = {"x": x, "y": _top(row, rows), "width": width, "origin": parent}
            content = {"label": moves[entry.move], "figures": _figures(entry), "kinds": classes}
            boxes.append(place | content)
        x += width + GAP

    environment = Environment(
        loader=PackageLoader("raybeam.inference", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda v: NOT_XML.sub("\ufffd", v) if isinstance(v, str) else round(v, 1),
    )
    any_dropped = any(step.dropped for step in steps)
    bottom = BOX + (_top(rows, rows) + 16 if any_dropped else _top(rows - 1, rows))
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
    """Return a row's y. The entry that fell out stands a little apart, below the beam."""
    return TOP + row * ROW + (12 if row == rows else 0)


def _output_slots(steps: Sequence[Snapshot]) -> list[int]:
    slots = [0]
    for step in reversed(steps[1:]):
        slots.append(step.beam[slots[-1]].parent)
    return slots[::-1]


def _figures(entry: BeamEntry) -> str:
    return f"{entry.score:.1f} · cost {entry.cost:g}"


def _summary(steps: Sequence[Snapshot]) -> str:
    cost = f"The output costs {steps[-1].beam[0].cost:g}."
    for number, step in enumerate(steps, start=1):
        if all(entry.cost > 0 for entry in step.beam):
            fell_out = step.dropped and step.dropped.cost == 0
            why = "fell out of the beam" if fell_out else "is out of reach"
            return f"The gold path {why} at step {number}. {cost}"
    return f"The gold path stayed in the beam. {cost}"


def _length(text: str) -> int:
    """Return the text's width in the cells of a monospaced font."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
