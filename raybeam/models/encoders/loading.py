"""Building an encoder and its tokenizer with transformers."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor, nn

from raybeam.assets.cache import cached
from raybeam.assets.encoders.files import EncoderFiles
from raybeam.assets.encoders.library import SAFELY, transformers_on
from raybeam.models.encoders.pieces import Splitter

MAX_LENGTH = 512
"""Longer windows are not used even where the encoder has them, as their cost grows faster."""


class Shape(NamedTuple):
    width: int
    layers: int
    weights: int
    embeddings: int  # the weights in the table of pieces


class NoPooler(nn.Module):
    """Takes a pooler's place, since SqueezeBERT calls its pooler even if that is None."""

    def forward(self, states: Tensor, *_: Any, **__: Any) -> Tensor:
        return states


def shape_of(files: EncoderFiles) -> Shape:
    """Check that the encoder can be built, and measure it without taking its memory.

    The answer is cached, so that a frozen run does not spend seconds on importing transformers.
    """

    def measure() -> Shape:
        with transformers_on(files) as (library, folder):
            for file in folder.glob("*.safetensors"):
                safe_open(file, "pt")  # checks the header against the file's size
            with torch.device("meta"):
                model = _text_encoder(library, folder, trained=False)
            config, table = model.config.get_text_config(), model.get_input_embeddings().weight
            weights = sum(parameter.numel() for parameter in model.parameters())
            return Shape(config.hidden_size, config.num_hidden_layers, weights, table.numel())

    if not files.weights:
        return measure()
    entry = cached(f"encoders/{files.hash}/shape", lambda: json.dumps(measure()).encode())
    return Shape(*json.loads(bytes(entry)))


def load(files: EncoderFiles) -> tuple[Any, Splitter, int]:
    """Return the model in float32, its splitter, and the most pieces that it reads at once."""
    with transformers_on(files) as (library, folder):
        tokenizer = library.AutoTokenizer.from_pretrained(folder, **SAFELY)
        model = _text_encoder(library, folder, trained=bool(files.weights)).eval()
        embedded = len(model.get_input_embeddings().weight)
        splitter = Splitter(tokenizer, embedded, files.notes.leading_piece)
    positions = getattr(model.config, "max_position_embeddings", 0) - 2  # RoBERTa skips two
    limits = MAX_LENGTH, tokenizer.model_max_length, positions
    return model, splitter, min(limit for limit in limits if limit > 0)


def _text_encoder(library: Any, folder: Path, trained: bool) -> Any:
    """Drop what gives no piece a vector: a decoder such as T5's, and a pooler such as BERT's."""
    config = library.AutoConfig.from_pretrained(folder, **SAFELY)
    saved_as = (config.architectures or [""])[0]
    # AutoModel would add a decoder to an encoder that was saved alone, such as T5EncoderModel.
    alone = getattr(library, saved_as, None) if saved_as.endswith("EncoderModel") else None
    if trained:
        model, report = (alone or library.AutoModel).from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,  # or a GPU would run code from the hub, if `kernels` is installed
            output_loading_info=True,
            **SAFELY,
        )
        if lacking := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise ValueError(f"its weights lack {lacking[0]}")
    elif alone:
        model = alone(config).float()
    else:
        model = library.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    model = model.get_encoder() if alone or model.config.is_encoder_decoder else model
    model.config.use_cache = False
    if getattr(model, "pooler", None) is not None:
        model.pooler = NoPooler()
    return model
