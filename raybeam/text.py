"""Reading a user's text file."""

from pathlib import Path

from raybeam.errors import InputError


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, less any byte-order mark, with every line ending as "\\n"."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8; save the file in that encoding") from None
