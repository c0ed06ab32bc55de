"""A model as files: safetensors weights, with configuration and vocabularies as JSON."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from raybeam.data.encoding import Vocabulary
from raybeam.models.layers import initialize
from raybeam.models.taggers import MODELS, Sizes, Tagger
from raybeam.results.schema import FORMAT_VERSION
from raybeam.training.config import Config
from raybeam.training.run import Run

WEIGHTS, CONFIG, VOCABULARY = "model.safetensors", "config.json", "vocabulary.json"


def build_model(config: Config, vocabulary: Vocabulary) -> Tagger:
    """A new model on the CPU, whose weights follow from the seed alone."""
    sizes = Sizes(
        words=len(vocabulary.words) + 1,
        postags=len(vocabulary.postags) + 1,
        labels=len(vocabulary.labels),
        word_dim=config.word_dim,
        pos_dim=config.pos_dim,
        label_dim=config.label_dim,
        hidden_dim=config.hidden_dim,
    )
    model = MODELS[config.model](sizes)
    initialize(model, torch.Generator().manual_seed(config.seed))
    return model


def model_files(run: Run, vocabulary: Vocabulary, weights: dict[str, Tensor]) -> dict[str, bytes]:
    """The contents of a model folder, by file name."""
    about = {
        "format": FORMAT_VERSION,
        "run_id": run.id,
        "dataset": run.dataset,
        "data_fingerprint": run.data_fingerprint,
        "config": run.config.model_dump(),
    }
    return {
        WEIGHTS: safetensors.torch.save(weights),
        CONFIG: json.dumps(about, indent=2).encode(),
        VOCABULARY: json.dumps(asdict(vocabulary), indent=0).encode(),
    }


def load_model(folder: Path) -> tuple[Tagger, Config, Vocabulary]:
    config = Config(**json.loads((folder / CONFIG).read_bytes())["config"])
    vocabulary = Vocabulary(**json.loads((folder / VOCABULARY).read_bytes()))
    model = build_model(config, vocabulary)
    model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return model, config, vocabulary
