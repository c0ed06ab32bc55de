"""A results folder's one copy of each encoder, in `encoders/HASH/`.

Frozen models share it, and it is how an encoder reaches a cluster's workers.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from raybeam.assets import encoders
from raybeam.assets.cache import cached_folder
from raybeam.assets.encoders.files import EncoderFiles
from raybeam.assets.encoders.library import require_transformers
from raybeam.assets.registry import hash_of
from raybeam.config.keys import Config
from raybeam.store.models.card import ENCODER
from raybeam.store.storage import Storage

ENCODERS = "encoders"


def keep_encoder(storage: Storage, stored: str) -> None:
    """Copy an encoder into a results folder, unless a whole copy is there already."""
    _keep(storage, find_encoder(storage, stored))


def find_encoder(storage: Storage, stored: str) -> EncoderFiles:
    """Look in a results folder, and then by the encoder's name."""
    return encoders.find(stored, partial(_whole_copy, storage, hash_of(stored)))


def encoder_of_model(
    model: Storage, config: Config, files: dict[str, bytes]
) -> EncoderFiles | None:
    """A fine-tuned model has its encoder among its `files`, and a frozen one two folders up."""
    if not config.encoder:
        return None
    if config.freeze_encoder:
        return find_encoder(results_around(model), config.encoder)
    require_transformers()
    own = {name.removeprefix(ENCODER): files[name] for name in files if name.startswith(ENCODER)}
    return EncoderFiles(model.location(ENCODER), own, {}, tuned_from=hash_of(config.encoder))


def results_around(model: Storage) -> Storage:
    return replace(model, root=model.root.rsplit("/", 2)[0])


def copy_encoders(source: Storage, destination: Storage) -> None:
    """Copy each whole encoder of which the destination has no whole copy."""
    for digest, entry in source.list(ENCODERS).items():
        if not entry.is_file and (files := _whole_copy(source, digest)):
            _keep(destination, files)


def _keep(storage: Storage, files: EncoderFiles) -> None:
    """On S3 only sizes are compared, which spares each launch a download of the weights."""
    directory = f"{ENCODERS}/{files.hash}"
    if not storage.on_s3 and _whole_copy(storage, files.hash):
        return
    entries = storage.list(directory) if storage.on_s3 else {}
    sizes = {name: entry.size for name, entry in entries.items()}
    for name, path in files.weights.items():
        if sizes.get(name) != path.stat().st_size:
            storage.write(f"{directory}/{name}", path.read_bytes())
    for name, content in files.settings.items():
        if sizes.get(name) != len(content):
            storage.write(f"{directory}/{name}", content)


def _whole_copy(storage: Storage, digest: str) -> EncoderFiles | None:
    """From S3, a machine downloads the copy once, and again if its download gets damaged."""
    directory = f"{ENCODERS}/{digest}"
    if not storage.on_s3:
        return EncoderFiles.copied_to(Path(storage.path(directory)), digest)

    def download() -> Iterator[tuple[str, bytes]]:
        for name, entry in storage.list(directory).items():
            if entry.is_file:
                yield name, storage.read(f"{directory}/{name}") or b""

    open_if_whole = partial(EncoderFiles.copied_to, digest=digest)
    return cached_folder(f"{directory}/files", open_if_whole, download())
