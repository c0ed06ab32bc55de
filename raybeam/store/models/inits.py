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
from raybeam.data.encoding import Dataset, Vocabulary
from raybeam.data.overlap import Seen
from raybeam.errors import InputError, printable
from raybeam.store.encoders import find_encoder, results_around
from raybeam.store.models.card import (
    CONFIG,
    VECTORS,
    WEIGHTS,
    Card,
    read_model_files,
    seen_in,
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
    card: Card
    seen: Seen | None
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
        init = cls(_hash(card), keys, folder, card, seen_in(files), vocabulary, given_as.location())
        registry.register(init)
        return init

    def seen_of(self, dataset: Dataset) -> Seen | None:
        """A model that does not record its sentences is still known to have had its own corpus."""
        is_own = dataset.fingerprint == self.card.data_fingerprint and not self.card.config.init
        return self.seen or (Seen.of(dataset) if is_own else None)

    def files(self) -> dict[str, bytes]:
        return _files(self.folder, self.hash)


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
    copy = _copy_in(results, registry.hash_of(stored))
    with suppress(InputError):
        if (init := Init.load(copy, copy)).hash == registry.hash_of(stored):
            return init
    where = copy.location()
    raise InputError(f"init={stored} has no whole copy in {where}. Give the model's folder.")


def keep_init(results: Storage, stored: str) -> None:
    """Copy a model into a results folder, unless a whole copy is there already."""
    init = find_init(results, stored)
    _keep(results, init.hash, init.folder)


def copy_inits(source: Storage, destination: Storage) -> None:
    """Copy each whole model of which the destination has no whole copy."""
    for digest in source.list(INITS):
        with suppress(InputError):
            _keep(destination, digest, _copy_in(source, digest))


def _keep(results: Storage, digest: str, model: Storage) -> None:
    try:
        _files(_copy_in(results, digest), digest)
    except InputError:
        for name, content in _files(model, digest).items():
            results.write(f"{INITS}/{digest}/{name}", content)


def _files(model: Storage, digest: str) -> dict[str, bytes]:
    card, files = read_model_files(model)
    if _hash(card) != digest:
        raise InputError(f"{model.location()} has changed since it was read.")
    return files | {CONFIG: card.model_dump_json(indent=2).encode()}


def _copy_in(results: Storage, digest: str) -> Storage:
    return replace(results, root=results.path(f"{INITS}/{digest}"), required_file=None)


def _hash(card: Card) -> str:
    """Cover all files but the card. The sizes are keys of the run."""
    return hashlib.sha256(json.dumps(card.sha256, sort_keys=True).encode()).hexdigest()[:16]
