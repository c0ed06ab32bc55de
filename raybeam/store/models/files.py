"""A model as files: weights, vocabulary and card, with any tuned encoder and plug-in code."""

import json

import safetensors.torch
import torch
from torch import Tensor

from raybeam.assets import encoders, registry
from raybeam.assets.encoders.files import EncoderFiles
from raybeam.assets.vectors import WordVectors
from raybeam.config.keys import Precision
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset, Vocabulary
from raybeam.data.overlap import Seen
from raybeam.store.encoders import encoder_of_model
from raybeam.store.models.card import (
    CONFIG,
    ENCODER,
    SEEN,
    VECTORS,
    VOCABULARY,
    WEIGHTS,
    Card,
    read_model_files,
    seen_in,
    sha256,
    vocabulary_in,
)
from raybeam.store.models.inits import Init
from raybeam.store.storage import Storage


def model_files(
    run: Run,
    dataset: Dataset,
    vocabulary: Vocabulary,
    precision: Precision,
    weights: dict[str, Tensor],
) -> dict[str, bytes]:
    """Return the contents of a model's folder, by file name."""
    if run.config.vectors:
        vectors = registry.find(run.config.vectors, WordVectors)
        arrays = map(torch.tensor, (vectors.words, vectors.table))
        weights = weights | dict(zip(VECTORS, arrays, strict=True))
    files = {
        WEIGHTS: safetensors.torch.save({name: w.contiguous() for name, w in weights.items()}),
        VOCABULARY: vocabulary.to_json(),
    }
    earlier = registry.find(run.config.init, Init).seen_of(dataset) if run.config.init else Seen()
    if earlier is not None:
        files[SEEN] = Seen.union([earlier, Seen.of(dataset)]).to_bytes()
    if run.config.tunes_encoder:
        settings = encoders.find(str(run.config.encoder)).settings
        files |= {ENCODER + name: content for name, content in settings.items()}
    card = Card(
        run_id=run.id,
        dataset=run.dataset,
        data_fingerprint=run.data_fingerprint,
        reading=dataset.reading,
        precision_used=precision,
        config=run.config,
        sha256={name: sha256(name, content) for name, content in files.items()},
    )
    for plugin in run.plugin_files():
        files |= {f"code/{name}": f"{text}\n".encode() for name, text in plugin.records().items()}
    return files | {CONFIG: json.dumps(card.model_dump(), indent=2).encode()}


def read_model(
    storage: Storage,
) -> tuple[Card, Vocabulary, Seen | None, dict[str, Tensor], EncoderFiles | None]:
    """Read a model, and register its word vectors if it has any."""
    card, files = read_model_files(storage)
    encoder = encoder_of_model(storage, card.config, files)
    weights = safetensors.torch.load(files[WEIGHTS])
    if card.config.vectors and weights.keys() >= set(VECTORS):
        registry.register(WordVectors.of(*(weights.pop(name).numpy() for name in VECTORS)))
    return card, vocabulary_in(files), seen_in(files), weights, encoder
