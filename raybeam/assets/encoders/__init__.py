"""Finding a pretrained encoder's files, which users name by a folder or as on the Hugging Face hub.

A run stores the encoder as `NAME@HASH`. The hash is of the configuration, the tokenizer and the
weights, and alone decides the run's id. The name is the hub's, or a folder's without its path.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from raybeam.assets.cache import recall, remember
from raybeam.assets.encoders.files import EncoderFiles as EncoderFiles
from raybeam.assets.encoders.files import Source
from raybeam.assets.encoders.tokenizer import with_tokenizers_needs
from raybeam.errors import InputError, printable
from raybeam.text import user_path

STORED_NAME = re.compile(r"(.+)@([0-9a-f]{16})", re.DOTALL)
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")

_registered: dict[str, EncoderFiles] = {}  # by hash
_folders: dict[str, Path] = {}  # by hash; those that this process was given
_stand_in: ContextVar[EncoderFiles | None] = ContextVar("stand_in", default=None)


def stored_name(reference: str, relative_to: Path) -> str:
    """Return `NAME@HASH` for a folder or a hub name, which is downloaded if need be."""
    folder = relative_to / user_path(reference)
    if (stored := STORED_NAME.fullmatch(reference)) and not folder.is_dir():
        name, digest = stored.groups()
        if HUB_NAME.fullmatch(name) or "/" not in name:
            return reference
        _folders.setdefault(digest, relative_to / user_path(name))
        return f"{printable(short_name(reference))}@{digest}"
    require_transformers()
    if reference and folder.is_dir():
        files = with_tokenizers_needs(source := Source.of(folder))
        _folders[files.hash] = source.folder
        remember(f"encoders/{files.hash}/folder", bytes(source.folder))
    elif HUB_NAME.fullmatch(reference):
        files = with_tokenizers_needs(_on_hub(reference, offline=False))
    else:
        raise InputError(f"encoder={reference} is neither a folder nor a name on the hub.")
    _registered[files.hash] = files
    return f"{files.name}@{files.hash}"


def hash_of(stored: str) -> str:
    return stored.rpartition("@")[2]


def short_name(stored: str) -> str:
    """Return `roberta-base` for `FacebookAI/roberta-base@HASH`."""
    return Path(stored.rpartition("@")[0]).name


def with_path(stored: str) -> str:
    """Return `/PATH/NAME@HASH` for a folder, which is how raybeam 0.3 stored it."""
    folder = _folders.get(digest := hash_of(stored))
    return f"{folder}@{digest}" if folder else stored


def find(stored: str, copy: Callable[[], EncoderFiles | None] = lambda: None) -> EncoderFiles:
    """Return the files with the stored hash: from a results folder's copy, or else the original.

    The hub is asked last, and what it has today serves only if it is still the same.
    """
    require_transformers()
    if stand_in := _stand_in.get():
        return stand_in
    name, _, wanted = stored.rpartition("@")

    def original(locate: Callable[[], Source]) -> EncoderFiles:
        """A model may have been trained without its tokenizer's notes, and must be read so."""
        files = EncoderFiles.collect(source := locate())
        return files if files.hash == wanted else with_tokenizers_needs(source)

    def candidates() -> Iterator[Callable[[], EncoderFiles | None]]:
        yield partial(_registered.get, wanted)
        yield copy
        last_seen = os.fsdecode(bytes(recall(f"encoders/{wanted}/folder") or b""))
        for folder in filter(None, [_folders.get(wanted), last_seen, name]):
            yield partial(original, partial(Source.of, Path(folder)))
        for offline in (True, False) if HUB_NAME.fullmatch(name) else ():
            yield partial(original, partial(_on_hub, name, offline))

    for candidate in candidates():
        with suppress(InputError, OSError):
            if (files := candidate()) and files.hash == wanted:
                _registered[wanted] = files
                return files
    raise InputError(
        f"The encoder {stored} is out of reach or has changed, "
        f"and no results folder at hand has a whole copy in encoders/{wanted}."
    )


@contextmanager
def standing_in(files: EncoderFiles | None) -> Iterator[None]:
    """Inside the block, `find` gives these files. A fine-tuned model is rebuilt from its own."""
    token = _stand_in.set(files)
    try:
        yield
    finally:
        _stand_in.reset(token)


def require_transformers() -> None:
    if not find_spec("transformers"):
        raise InputError("An encoder needs transformers: pip install transformers sentencepiece")


def _on_hub(name: str, offline: bool) -> Source:
    from raybeam.assets.encoders.hub import snapshot  # huggingface_hub comes only with transformers

    return snapshot(name, offline)
