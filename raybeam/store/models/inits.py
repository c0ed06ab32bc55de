"""The stored model that `init=MODEL` names, and a results folder's copy of it in `inits/HASH/`.

The copy is how the weights reach a cluster's workers.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import safetensors.numpy

from raybeam.assets import registry
from raybeam.assets.vectors import WordVectors
from raybeam.config.inherited import Ancestor
from raybeam.data.encoding import Vocabulary
from raybeam.data.reading import Reading
from raybeam.errors import InputError, printable
from raybeam.store.encoders import find_encoder, results_around
from raybeam.store.models.card import (
    CONFIG,
    VECTORS,
    WEIGHTS,
    Card,
    read_model_files,
    vocabulary_in,
)
from raybeam.store.models.choice import find_model, find_run
from raybeam.store.storage import Storage
from raybeam.text import user_path

INITS = "inits"


@dataclass(frozen=True)
class Init(Ancestor):
    """A model without its weights, which are read only when a run begins."""

    folder: Storage
    reading: Reading
    data_fingerprint: str
    vocabulary: Vocabulary
    given_as: str  # the model's folder, or the results folder of which it is the best run

    @classmethod
    def load(cls, folder: Storage, given_as: Storage) -> Self:
        """Read a model, and register it with its word vectors and its encoder."""
        card, files = read_model_files(folder)
        if card.config.vectors:
            arrays = safetensors.numpy.load(files[WEIGHTS])
            registry.register(WordVectors.of(*(arrays[name] for name in VECTORS)))
        if card.config.encoder:
            with suppress(InputError):  # the folder that the run goes to may have it
                find_encoder(results_around(folder), card.config.encoder)
        keys, vocabulary = card.config.model_dump(), vocabulary_in(files)
        data = card.reading, card.data_fingerprint
        init = cls(_hash(card), keys, folder, *data, vocabulary, given_as.location())
        registry.register(init)
        return init

    def files(self) -> dict[str, bytes]:
        card, files = read_model_files(self.folder)
        if _hash(card) != self.hash:
            raise InputError(f"{self.folder.location()} has changed since it was read.")
        return files | {CONFIG: card.model_dump_json(indent=2).encode()}


def stored_name(reference: str, relative_to: Path) -> str:
    """Register the model that a folder stands for. A name that is stored already stays as it is."""
    if "://" not in reference:
        path = relative_to / user_path(reference)
        if registry.STORED_NAME.match(reference) and not path.exists():
            return reference
        reference = str(path)
    init = Init.load(folder := find_model(reference, sweep=None), Storage.at(reference))
    parts = folder.root.split("/")
    in_results = not folder.on_s3 and find_run(folder.root, None)  # a bucket's name stays private
    return f"{printable('/'.join(parts[-3:] if in_results else parts[-1:]))}@{init.hash}"


def find_init(results: Storage, stored: str) -> Init:
    """Return the model that was given, or else a results folder's copy of it."""
    return registry.get(stored, Init) or load_copy(results, stored)


def load_copy(results: Storage, stored: str) -> Init:
    """From now on, this process reads the model from the results folder."""
    name = f"{INITS}/{registry.hash_of(stored)}"
    copy = replace(results, root=results.path(name), required_file=None)
    with suppress(InputError):
        if (init := Init.load(copy, copy)).hash == registry.hash_of(stored):
            return init
    where = results.location(name)
    raise InputError(f"init={stored} has no whole copy in {where}. Give the model's folder.")


def keep_init(results: Storage, stored: str) -> None:
    """Copy a model into a results folder, unless a whole copy is there already."""
    init = find_init(results, stored)
    try:
        load_copy(results, stored)
    except InputError:
        for name, content in init.files().items():
            results.write(f"{INITS}/{init.hash}/{name}", content)


def _hash(card: Card) -> str:
    """Cover the weights, the vocabulary and any tokenizer. The sizes are keys of the run."""
    return hashlib.sha256(json.dumps(card.sha256, sort_keys=True).encode()).hexdigest()[:16]
