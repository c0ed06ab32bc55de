"""How a stored model reads files. That is no part of a run's id, so it follows the last command."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

from pydantic import TypeAdapter

from raybeam.data.reading import Reading
from raybeam.errors import InputError
from raybeam.store.folder import ResultsFolder
from raybeam.store.models.card import CONFIG

THREADS = 16  # S3 answers each request slowly


def adopt_reading(
    folder: ResultsFolder, run_ids: Collection[str], corpus: str, reading: Reading, of_files: bool
) -> None:
    """Make the models of reused runs read files as the command that reuses them has read its own.

    Sentences in memory say nothing about files, and only CoNLL-U says anything about `label`.
    """

    def adopt(run_id: str) -> None:
        name = f"models/{run_id}/{CONFIG}"
        try:
            card = json.loads(folder.storage.read(name) or b"")
            stored = TypeAdapter(Reading).validate_python(card["reading"])
        except (ValueError, LookupError, TypeError, InputError):  # the model is missing or damaged
            return
        if of_files:
            new = replace(reading, label=reading.label or stored.label)
        else:
            new = replace(stored, units=reading.units)
        if new != stored:
            card |= {"reading": asdict(new), "dataset": corpus if of_files else card["dataset"]}
            folder.storage.create()
            folder.storage.write(name, json.dumps(card, indent=2).encode())

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(adopt, run_ids))
