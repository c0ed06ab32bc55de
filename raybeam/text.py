"""A user's paths and text files."""

import os.path
from pathlib import Path

from raybeam.errors import InputError


def user_path(text: str) -> Path:
    """With `~` expanded, which a shell does not do in `--out=~/x`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises on an unknown user)


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, less any byte-order mark, with every line ending as "\\n"."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8; save the file in that encoding") from None
