"""Asking transformers what an encoder's tokenizer needs beyond the usual files."""

import json
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from raybeam.assets.cache import cached
from raybeam.assets.encoders.files import (
    ADDED_TOKENS,
    NOTES,
    TOKENIZER,
    TOKENIZER_CONFIG,
    EncoderFiles,
    Notes,
    Source,
)
from raybeam.assets.encoders.library import SAFELY, transformers_on
from raybeam.errors import InputError

SAMPLE = "Ada Lovelace's 2 naïve notes, in 東京."


def with_tokenizers_needs(source: Source) -> EncoderFiles:
    """Return all of an encoder's files. Its notes are among them, and so part of its hash.

    They are cached, so that a frozen run does not spend seconds on importing transformers.
    """
    files = EncoderFiles.collect(source)
    notes = cached(
        f"encoders/{files.hash}/notes",
        lambda: json.dumps(_notes(source, files).model_dump(exclude_defaults=True)).encode(),
        stamp=str([version("transformers"), source.setting_names()]),
    )
    if bytes(notes) == b"{}":
        return files
    files = files.adding({NOTES: bytes(notes)})
    return files.adding(source.read(*files.notes.files))


def _notes(source: Source, files: EncoderFiles) -> Notes:
    usual = replace(files, weights={})
    with transformers_on(usual.adding(source.read(*source.setting_names()))) as (library, folder):
        config = library.AutoConfig.from_pretrained(folder, **SAFELY)
        tokenizer = library.AutoTokenizer.from_pretrained(folder, **SAFELY)
        leading_piece = _leading_piece(config, tokenizer)
    vocabulary = set(tokenizer.vocab_files_names.values()) - {TOKENIZER_CONFIG}
    if vocabulary and not any(map(source.lookup, [TOKENIZER, *sorted(vocabulary)])):
        raise InputError(f"{source.name} has no tokenizer. Save the model's tokenizer beside it.")
    with suppress(InputError), transformers_on(usual) as (library, folder):
        other = library.AutoTokenizer.from_pretrained(folder, **SAFELY)
        if hasattr(other, "backend_tokenizer") and other.encode(SAMPLE) == tokenizer.encode(SAMPLE):
            return Notes(leading_piece=leading_piece)
    more = source.present(*sorted({*vocabulary, *ADDED_TOKENS} - usual.settings.keys()))
    return Notes(files=list(more), leading_piece=leading_piece)


def _leading_piece(config: Any, tokenizer: Any) -> int | None:
    """A causal model needs a piece before the first word, and Qwen's tokenizer names none.

    Where its configuration names none either, a text follows the end of another, as in pretraining.
    """
    from transformers.models.auto import modeling_auto as kinds

    if (
        config.is_encoder_decoder
        or config.model_type in kinds.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        or config.model_type in kinds.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
        or tokenizer.bos_token_id is not None
        or tokenizer.encode("a")[:1] != tokenizer.encode("a", add_special_tokens=False)[:1]
    ):
        return None
    named = getattr(config.get_text_config(), "bos_token_id", None)
    return named if named is not None else tokenizer.eos_token_id
