"""A model as files: safetensors weights, with configuration and vocabularies as JSON."""

import hashlib
import json
from dataclasses import asdict

import safetensors.torch
from pydantic import BaseModel, TypeAdapter, ValidationError
from torch import Tensor

from raybeam.config import Config, Precision, Run
from raybeam.data.encoding import Dataset, Vocabulary
from raybeam.data.reading import Reading
from raybeam.errors import InputError
from raybeam.store.schema import FORMAT_VERSION
from raybeam.store.storage import Storage

WEIGHTS, CONFIG, VOCABULARY = "model.safetensors", "config.json", "vocabulary.json"


class Card(BaseModel):
    """What `config.json` holds."""

    format: int = FORMAT_VERSION
    run_id: str
    dataset: str
    data_fingerprint: str
    reading: Reading
    precision_used: Precision
    config: Config
    sha256: dict[str, str]  # of the weights and the vocabulary


def model_files(
    run: Run, dataset: Dataset, precision: Precision, weights: dict[str, Tensor]
) -> dict[str, bytes]:
    """Return the contents of a model's folder, by file name."""
    files = {
        WEIGHTS: safetensors.torch.save({name: w.contiguous() for name, w in weights.items()}),
        VOCABULARY: json.dumps(asdict(dataset.vocabulary), indent=0).encode(),
    }
    card = Card(
        run_id=run.id,
        dataset=run.dataset,
        data_fingerprint=run.data_fingerprint,
        reading=dataset.reading,
        precision_used=precision,
        config=run.config,
        sha256={name: _sha256(name, content) for name, content in files.items()},
    )
    files |= {f"code/{file.name}": file.text.encode() + b"\n" for file in run.plugin_files()}
    return files | {CONFIG: json.dumps(card.model_dump(), indent=2).encode()}


def read_model(storage: Storage) -> tuple[Card, Vocabulary, dict[str, Tensor]]:
    def read(name: str) -> bytes:
        if (content := storage.read(name)) is None:
            raise InputError(f"{storage.location(name)} is missing, so the model is not whole.")
        return content

    card = _card(read(CONFIG), storage.location(CONFIG))
    files = {name: read(name) for name in (WEIGHTS, VOCABULARY)}
    for name, content in files.items():
        if _sha256(name, content) != card.sha256.get(name):
            raise InputError(f"{storage.location(name)} is damaged, or is another model's.")
    vocabulary = TypeAdapter(Vocabulary).validate_python(json.loads(files[VOCABULARY]))
    return card, vocabulary, safetensors.torch.load(files[WEIGHTS])


def _card(content: bytes, location: str) -> Card:
    try:
        match fields := json.loads(content):
            case {"format": int(version)} if version > FORMAT_VERSION:
                raise InputError(f"{location} is in format {version}. Upgrade raybeam to load it.")
        return Card.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError(f"{location} is damaged, or needs a later raybeam ({problem}).") from None
    except ValueError as error:
        raise InputError(f"{location} is damaged: {error}") from None


def _sha256(name: str, content: bytes) -> str:
    """Ignore the line endings of text files, which Git may change."""
    return hashlib.sha256(content if name == WEIGHTS else content.replace(b"\r", b"")).hexdigest()
