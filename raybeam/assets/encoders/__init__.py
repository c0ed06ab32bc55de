"""Finding a pretrained encoder's files, which users name by a folder or as on the Hugging Face hub.

A run stores the hub's name, or the folder's without its path, and a hash of the files.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from raybeam.assets import registry
from raybeam.assets.cache import recall, remember
from raybeam.assets.encoders.files import EncoderFiles, Source
from raybeam.assets.encoders.library import require_transformers
from raybeam.assets.encoders.tokenizer import with_tokenizers_needs
from raybeam.assets.registry import STORED_NAME, hash_of, short_name
from raybeam.errors import InputError, printable
from raybeam.text import user_path

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def stored_name(reference: str, relative_to: Path) -> str:
    """Register the encoder of a folder or a hub name, which is downloaded if need be."""
    folder = relative_to / user_path(reference)
    if STORED_NAME.match(reference) and not folder.is_dir():
        name, _, digest = reference.rpartition("@")
        if HUB_NAME.fullmatch(name) or "/" not in name:
            return reference
        remember(f"encoders/{digest}/folder", bytes((relative_to / user_path(name)).absolute()))
        return f"{printable(short_name(reference))}@{digest}"
    require_transformers()
    if reference and folder.is_dir():
        files = with_tokenizers_needs(Source.of(folder))
        remember(f"encoders/{files.hash}/folder", bytes(folder.resolve()))
    elif HUB_NAME.fullmatch(reference):
        files = with_tokenizers_needs(_on_hub(reference, offline=False))
    else:
        raise InputError(f"encoder={reference} is neither a folder nor a name on the hub.")
    registry.register(files)
    return f"{files.name}@{files.hash}"


def find(stored: str, copy: Callable[[], EncoderFiles | None] = lambda: None) -> EncoderFiles:
    """Return the files with the stored hash: from a results folder's copy, or else the original.

    The hub is asked last, and what it has today serves only if it is still the same.
    """
    require_transformers()
    name, _, wanted = stored.rpartition("@")
    with suppress(OSError):
        if (files := registry.get(stored, EncoderFiles)) and files.hash == wanted:
            return files

    def original(locate: Callable[[], Source]) -> EncoderFiles:
        """A model may have been trained without its tokenizer's notes, and must be read so."""
        files = EncoderFiles.collect(source := locate())
        return files if files.hash == wanted else with_tokenizers_needs(source)

    sources = [partial(Source.of, Path(folder)) for folder in (last_folder(stored), name) if folder]
    if HUB_NAME.fullmatch(name):
        sources += [partial(_on_hub, name, offline) for offline in (True, False)]
    for candidate in [copy] + [partial(original, source) for source in sources]:
        with suppress(InputError, OSError):
            if (files := candidate()) and files.hash == wanted:
                registry.register(files)
                return files
    raise InputError(
        f"The encoder {stored} is out of reach or has changed, "
        f"and no results folder at hand has a whole copy in encoders/{wanted}."
    )


def last_folder(stored: str) -> str:
    """Return the folder in which this machine was last given the encoder, or else nothing."""
    return os.fsdecode(bytes(recall(f"encoders/{hash_of(stored)}/folder") or b""))


def _on_hub(name: str, offline: bool) -> Source:
    from raybeam.assets.encoders.hub import snapshot  # huggingface_hub comes only with transformers

    return snapshot(name, offline)
