"""Rows as they may be published or reported: they name no machine and no directory."""

import hashlib
import json
import platform
import re
import shlex
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from raybeam.errors import printable, printable_lines

PRIVATE_OPTIONS = "--address", "--out"
NOT_PATHS = "--columns", "columns"  # a column's name may hold a slash
ARGUMENT = re.compile(r"""(\w+=)?(['"])((?:\\.|(?!\2)[^\\])*)\2(, )?""")  # a string in a call
ROOTED = r"(?:\w+://|~\w*/|\.{1,2}/|/(?=[^\s/]+/)|[A-Za-z]:\\)"  # a slash alone may be a label's
PATH_IN_TEXT = re.compile(
    rf"""(?<=['"]){ROOTED}[^'"\n]*(?=['"])|(?<![\w/)\]]){ROOTED}[^\s'",;()]*"""
)
ADDRESS = re.compile(r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?(?!\.?\d)")
COLOUR = re.compile(r"\x1b\[[\d;]*m")  # as in Ray's errors
HASH = re.compile(r"@[0-9a-f]{12,}\Z")
ON_THE_HUB = re.compile(r"(\w[\w.-]*/[^/]+)@[0-9a-f]{16}")  # a folder was stored by its whole path


def shareable(rows: pa.Table) -> pa.Table:
    """Return a table's rows without what only their owner should see, or else `rows` itself."""

    def values_of(column: str) -> set[str]:
        return set(filter(None, rows[column].to_pylist() if column in rows.column_names else ()))

    hosts = {*values_of("host"), platform.node()} - {""}
    hub_names = {match[1] for match in map(ON_THE_HUB.fullmatch, values_of("encoder")) if match}

    def short(name: str) -> str:
        return name if HASH.sub("", name) in hub_names else _last_name(name)

    cleaners: dict[str, Callable[[str], str | None]] = {
        **dict.fromkeys(["host", "traceback"], lambda _: None),
        **dict.fromkeys(["dataset", "sweep", "accuracy_name"], printable),
        **dict.fromkeys(["own_keys", "search", "sample"], _json),
        "encoder": short,
        "command": lambda text: (_call if text.startswith("raybeam.") else _command)(text, short),
        "error": lambda text: _message(text, hosts),
    }
    for column in cleaners.keys() & set(rows.column_names):
        values = rows[column].to_pylist()
        cleaned = {text: text and cleaners[column](text) for text in set(values)}
        if any(before != after for before, after in cleaned.items()):
            changed = pa.array([cleaned[text] for text in values], pa.string())
            rows = rows.set_column(rows.column_names.index(column), column, changed)
    return rows


def _last_name(path: str) -> str:
    if "://" in path:
        path = re.sub(r"\w+://[^/?]*([^?]*).*", r"HOST\1", path, flags=re.DOTALL)
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _json(text: str) -> str:
    """Shorten the paths among the values. Each gains a hash, so that different ones stay apart."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(one) for key, one in value.items()}
        if isinstance(value, list):
            return [*map(cleaned, value)]
        if not (isinstance(value, str) and re.match(ROOTED, value)):
            return value
        digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
        return _last_name(value) + ("" if HASH.search(value) else f"@{digest}")

    shared = cleaned(content := json.loads(text))
    return text if shared == content else json.dumps(shared)


def _command(command: str, short: Callable[[str], str]) -> str:
    """Keep what was asked for, with each file by its last name, and drop where it ran."""
    try:
        words = iter(shlex.split(command))
    except ValueError:
        return ""
    kept: list[str] = []
    for word in words:
        name, equals, value = word.partition("=")
        if name in PRIVATE_OPTIONS:
            if not equals:
                next(words, None)
        elif name in NOT_PATHS or (kept and kept[-1] in NOT_PATHS):
            kept.append(word)
        elif equals and re.fullmatch(r"[\w.-]+", name):
            kept.append(f"{name}={','.join(map(short, value.split(',')))}")
        else:
            kept.append(short(word))
    return shlex.join(map(printable, kept))


def _call(call: str, short: Callable[[str], str]) -> str:
    """The same for a call from Python. Its `out` becomes `results`."""

    def cleaned(argument: re.Match[str]) -> str:
        name, quote, text, comma = argument.groups("")
        if name == "address=":
            return ""
        text = "results" if name == "out=" else text if name[:-1] in NOT_PATHS else short(text)
        return name + quote + text + quote + comma

    return printable(ARGUMENT.sub(cleaned, call))


def _message(text: str, hosts: set[str]) -> str:
    text = ADDRESS.sub("HOST", COLOUR.sub("", text))
    text = PATH_IN_TEXT.sub(lambda path: _last_name(path[0]), text)
    for host in sorted(hosts, key=len, reverse=True):
        text = re.sub(rf"(?<![\w-]){re.escape(host)}(?![\w-])", "HOST", text)
    return printable_lines(text)
