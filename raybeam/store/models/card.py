"""A model's `config.json`, and the check that the model's files are whole. Needs no torch."""

import hashlib
import json
import re

from pydantic import BaseModel, ValidationError

from raybeam.config.keys import Config, Precision
from raybeam.data.encoding import Vocabulary
from raybeam.data.overlap import Seen
from raybeam.data.reading import Reading
from raybeam.errors import InputError
from raybeam.store.older import without_empty_limit
from raybeam.store.schema import MODEL_FORMAT
from raybeam.store.storage import Storage

WEIGHTS, CONFIG, VOCABULARY = "model.safetensors", "config.json", "vocabulary.json"
SEEN = "seen.safetensors"  # a model lacks it if what it was trained on is unknown
ENCODER = "encoder/"  # the folder of a fine-tuned encoder's configuration and tokenizer
VECTORS = "features.vectors.words", "features.vectors.table"  # those of `vectors=FILE`


class Card(BaseModel):
    """What `config.json` holds."""

    format: int = MODEL_FORMAT
    run_id: str
    dataset: str
    data_fingerprint: str
    reading: Reading
    precision_used: Precision
    config: Config
    sha256: dict[str, str]  # of each of the model's other files, except for its plug-ins


def read_model_files(storage: Storage) -> tuple[Card, dict[str, bytes]]:
    """Return a model's card, and by name the files that it has hashes of, or raise InputError."""

    def read(name: str) -> bytes:
        if (content := storage.read(name)) is None:
            raise InputError(f"{storage.location(name)} is missing, so the model is not whole.")
        return content

    card = _card(read(CONFIG), storage.location(CONFIG))
    others = [name for name in card.sha256 if re.fullmatch(rf"{SEEN}|{ENCODER}\w[\w.-]*", name)]
    files = {name: read(name) for name in (WEIGHTS, VOCABULARY, *others)}
    for name, content in files.items():
        if sha256(name, content) != card.sha256.get(name):
            raise InputError(f"{storage.location(name)} is damaged, or is another model's.")
    return card, files


def vocabulary_in(files: dict[str, bytes]) -> Vocabulary:
    return Vocabulary.from_stored(without_empty_limit(json.loads(files[VOCABULARY])))


def seen_in(files: dict[str, bytes]) -> Seen | None:
    return Seen.from_bytes(files[SEEN]) if SEEN in files else None


def sha256(name: str, content: bytes) -> str:
    """Ignore the line endings of text files, which Git may change."""
    is_text = name not in (WEIGHTS, SEEN)
    return hashlib.sha256(content.replace(b"\r", b"") if is_text else content).hexdigest()


def _card(content: bytes, location: str) -> Card:
    try:
        match fields := json.loads(content):
            case {"format": int(version)} if version > MODEL_FORMAT:
                raise InputError(f"{location} is in format {version}. Upgrade raybeam to load it.")
        return Card.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError(f"{location} is damaged, or needs a later raybeam ({problem}).") from None
    except ValueError as error:
        raise InputError(f"{location} is damaged: {error}") from None
