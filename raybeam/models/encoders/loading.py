"""Building an encoder and its tokenizer with transformers, which is imported only here."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open

from raybeam.cache import cached
from raybeam.encoder_files import EncoderFiles
from raybeam.errors import InputError

MAX_LENGTH = 512
"""Longer windows are not used even where the encoder has them, as their cost grows faster."""

SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


class Shape(NamedTuple):
    width: int
    layers: int
    weights: int
    embeddings: int  # the weights in the table of pieces


def shape_of(files: EncoderFiles) -> Shape:
    """Check that the encoder can be built, and measure it without taking its memory.

    The answer is cached, so that a frozen run does not spend seconds on importing transformers.
    """

    def measure() -> Shape:
        with _transformers(files) as (library, folder):
            _tokenizer(library, folder)
            for file in folder.glob("*.safetensors"):
                safe_open(file, "pt")  # checks the header against the file's size
            with torch.device("meta"):
                model = _text_encoder(_untrained(library, folder))
            config, table = model.config.get_text_config(), model.get_input_embeddings().weight
            weights = sum(parameter.numel() for parameter in model.parameters())
            return Shape(config.hidden_size, config.num_hidden_layers, weights, table.numel())

    if not files.weights:
        return measure()
    entry = cached(f"encoders/{files.hash}/shape", lambda: json.dumps(measure()).encode())
    return Shape(*json.loads(bytes(entry)))


def load(files: EncoderFiles) -> tuple[Any, Any, int]:
    """Return the model in float32, its tokenizer, and the most pieces that it reads at once."""
    with _transformers(files) as (library, folder):
        tokenizer = _tokenizer(library, folder)
        if files.weights:
            model, report = library.AutoModel.from_pretrained(
                folder,
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
                **SAFELY,
            )
            if lacking := sorted(key for key in report["missing_keys"] if "pooler" not in key):
                raise ValueError(f"its weights lack {lacking[0]}")
        else:
            model = _untrained(library, folder)
        model = _text_encoder(model).eval()
        if len(tokenizer) > len(model.get_input_embeddings().weight):
            raise ValueError("its tokenizer has more pieces than its embeddings")
    positions = getattr(model.config, "max_position_embeddings", 0) - 2  # RoBERTa skips two
    limits = MAX_LENGTH, tokenizer.model_max_length, positions
    return model, tokenizer, min(limit for limit in limits if limit > 0)


def _untrained(library: Any, folder: Path) -> Any:
    config = library.AutoConfig.from_pretrained(folder, **SAFELY)
    return library.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)


def _tokenizer(library: Any, folder: Path) -> Any:
    tokenizer = library.AutoTokenizer.from_pretrained(folder, **SAFELY)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("its tokenizer gives no offsets")
    return tokenizer


def _text_encoder(model: Any) -> Any:
    """Drop what gives no piece a vector: a decoder such as T5's, and a pooler such as BERT's."""
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    model.config.use_cache = False
    if hasattr(model, "pooler"):
        model.pooler = None
    return model


@contextmanager
def _transformers(files: EncoderFiles) -> Iterator[tuple[Any, Path]]:
    """Yield the library, silenced, and the encoder's folder. Its errors become InputErrors."""
    import transformers
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    with files.folder() as folder:
        try:
            yield transformers, folder
        except MemoryError:
            raise
        except Exception as error:  # a damaged or foreign file raises errors of many kinds
            reason = str(error).strip().replace(str(folder), files.name).split("\n")[0]
            if "trust_remote_code" in str(error):
                reason = "it needs code of its own, which raybeam never runs"
            raise InputError(f"{files.name} cannot be an encoder: {reason.rstrip('.')}.") from None
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()
