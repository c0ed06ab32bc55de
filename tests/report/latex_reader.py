"""A strict reader of the report's LaTeX. It needs no TeX, and refuses what it does not know."""

import re

DOCUMENT = re.compile(
    r"""\\documentclass\{article\}
\\usepackage\[[\w=,]+\]\{geometry\}
\\pagestyle\{empty\}
(?P<declarations>(?:\\ifdefined.*\n)*)\\begin\{document\}
\\begin\{table\}\[ht\]
\\centering\\small
\\begin\{tabular\}\{(?P<columns>l*r*)\}
(?P<rows>(?:\\hline\n|.* \\\\\n)+)\\end\{tabular\}
\\caption\{(?P<caption>.*)\}
\\end\{table\}
\\end\{document\}
"""
)
DECLARATION = re.compile(
    r"\\ifdefined\\pdftexversion\\ifcsname u8:\\detokenize\{(.)\}\\endcsname\\else"
    r"\\DeclareUnicodeCharacter\{([0-9A-F]{4,})\}\{\[U\+\2\]\}\\fi\\fi"
)
PRINTS = {
    **{f"\\{symbol}": symbol for symbol in "#$%&_{}"},
    r"\textbackslash{}": "\\",
    r"\textasciitilde{}": "~",
    r"\textasciicircum{}": "^",
    r"\textless{}": "<",
    r"\textgreater{}": ">",
    r"\textbar{}": "|",
    r"\texttt{\char34}": '"',
    r"\texttt{\char18}": "`",
}
GROUPS = r"\textbf{", r"{\scriptsize", "{"
SUBSCRIPT = r"\$_\{([\d.]+)\}\$"
TOKEN = re.compile("|".join([*map(re.escape, [*PRINTS, *GROUPS, "--"]), SUBSCRIPT, "."]))
NOT_ITSELF = {*'#$%&_\\~^<>|"`', "--"}  # an error, or another glyph in the default font


def read_latex(document):
    """Return the caption and the rows as they would be printed, with ± before a subscript."""
    parts = DOCUMENT.fullmatch(document)
    assert parts
    declared = [DECLARATION.fullmatch(line) for line in parts["declarations"].splitlines()]
    assert all(one and ord(one[1]) == int(one[2], 16) for one in declared)
    assert {one[1] for one in declared} == {symbol for symbol in document if not symbol.isascii()}
    lines = [line[:-3] for line in parts["rows"].splitlines() if line != r"\hline"]
    assert not any(line.startswith(("[", "*")) for line in lines), "the line break would take it"
    rows = [[*map(_printed, re.split(r"(?<!\\)&", line))] for line in lines]
    assert {len(row) for row in rows} == {len(parts["columns"])}
    return _printed(parts["caption"]), rows


def _printed(source):
    text, depth = "", 0
    for match in TOKEN.finditer(source):
        token = match[0]
        assert token not in NOT_ITSELF
        depth += (token in GROUPS) - (token == "}")
        assert depth >= 0
        if token not in (*GROUPS, "}"):
            text += f" ± {match[1]}" if match[1] else PRINTS.get(token, token)
    assert depth == 0
    return text.strip()
