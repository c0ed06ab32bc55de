"""Writing a table as Markdown, LaTeX or CSV. Users' names are escaped in each format."""

import re
from collections.abc import Iterable

from raybeam.config.keys import spell
from raybeam.errors import printable
from raybeam.report.tables import Entry, Table

LATEX = {
    **{symbol: rf"\{symbol}" for symbol in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "[": "{[}",  # otherwise a preceding line break would read it as an optional argument
    "*": "{*}",
}


def to_markdown(table: Table) -> str:
    def entry(e: Entry) -> str:
        deviation = e.deviation and f"<sub>{e.deviation}</sub>"
        text = f"**{_markdown(e.text)}**" if e.is_best and e.text else _markdown(e.text)
        return f"{text}{deviation}{e.note and f' ({_markdown(e.note)})'}".strip()

    def line(entries: Iterable[str]) -> str:
        return f"| {' | '.join(entries)} |"

    rule = ["---" if i < table.labels else "---:" for i in range(len(table.header))]
    lines = [line(map(_markdown, table.header)), line(rule)]
    lines += [line(map(entry, row)) for row in table.rows]
    return "\n".join([_markdown(table.caption), "", *lines, ""])


def _markdown(text: str) -> str:
    """Escape markup, including a leading list marker. An underscore within a word is safe."""
    text = re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))
    return re.sub(r"^(\d*)([-+#.)])(?=[ #])", r"\1\\\2", text)


def to_latex(table: Table) -> str:
    """Return a whole document. Its `table` environment needs no package and can be copied out."""

    def entry(e: Entry) -> str:
        deviation = e.deviation and f"$_{{{e.deviation}}}$"
        note = e.note and rf" {{\scriptsize({_latex(e.note)})}}"
        return (rf"\textbf{{{_latex(e.text)}}}" if e.is_best else _latex(e.text)) + deviation + note

    def line(entries: Iterable[str]) -> str:
        return " & ".join(entries) + r" \\"

    body = [
        r"\begin{table}[ht]",
        r"\centering\small",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
        r"\hline",
        line(map(_latex, table.header)),
    ]
    for group in table.row_groups:
        body += [r"\hline", *(line(map(entry, row)) for row in group)]
    body += [r"\hline", r"\end{tabular}", rf"\caption{{{_latex(table.caption)}}}", r"\end{table}"]
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,landscape,margin=15mm]{geometry}",
        r"\pagestyle{empty}",
        *map(_declare, sorted({symbol for symbol in "".join(body) if not symbol.isascii()})),
    ]
    return "\n".join([*preamble, r"\begin{document}", *body, r"\end{document}", ""])


def _latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(LATEX)).replace("--", "-{}-")


def _declare(symbol: str) -> str:
    """Make pdfLaTeX print the code point of a character that it has no glyph for, and not stop."""
    code = f"{ord(symbol):04X}"
    return (
        rf"\ifdefined\pdftexversion\ifcsname u8:\detokenize{{{symbol}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{code}}}{{[U+{code}]}}\fi\fi"
    )


def to_csv(table: Table) -> str:
    """Return the unrounded cells. Text that looks like a formula is prefixed with an apostrophe."""

    def field(value: object) -> object:
        if isinstance(value, str):
            return re.sub(r"^(?=[-=+@])", "'", printable(value))
        return spell(value) if isinstance(value, bool) else value

    return table.data.map(field).rename(columns=field).to_csv(index=False, lineterminator="\n")


def _one_line(text: str) -> str:
    return "".join(symbol if symbol.isprintable() else " " for symbol in text)
