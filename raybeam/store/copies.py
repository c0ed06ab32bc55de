"""Telling a whole copy of an encoder or a checkpoint from a damaged one, for merging."""

import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from raybeam.encoder_files import EncoderFiles
from raybeam.errors import InputError
from raybeam.store.encoders import ENCODERS
from raybeam.store.folder import ResultsFolder
from raybeam.store.storage import Storage


def resumable_epoch(folder: ResultsFolder, run_id: str) -> int:
    """Return the epoch of a run's latest whole checkpoint, or 0. Checkpoints are zip files."""
    for name in folder.checkpoints(run_id):
        content = BytesIO(folder.storage.read(name) or b"")
        with suppress(Exception):  # damage takes many forms
            if zipfile.ZipFile(content).testzip() is None:
                return int(Path(name).stem.removeprefix("epoch-"))
    return 0


def copy_encoders(sources: Sequence[Storage], destination: Storage) -> None:
    """Give the destination each encoder, from the first folder that has it whole."""
    holders = defaultdict(list)
    for storage in destination, *sources:
        for digest in {name.split("/")[1] for name in storage.walk(ENCODERS)}:
            holders[digest].append(storage)
    for digest, storages in holders.items():
        whole = (one for one in storages if len(storages) == 1 or _is_whole(one, digest))
        if (source := next(whole, storages[0])) is not destination:
            for name in source.walk(f"{ENCODERS}/{digest}"):
                destination.write(name, source.read(name) or b"")


def _is_whole(storage: Storage, digest: str) -> bool:
    directory = f"{ENCODERS}/{digest}"
    with TemporaryDirectory(prefix="raybeam-") as scratch, suppress(InputError):
        for name in storage.walk(directory) if storage.on_s3 else ():
            Path(scratch, Path(name).name).write_bytes(storage.read(name) or b"")
        folder = scratch if storage.on_s3 else storage.path(directory)
        return EncoderFiles.in_folder(Path(folder)).hash == digest
    return False
