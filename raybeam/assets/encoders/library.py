"""Letting transformers read an encoder's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from raybeam.assets.encoders.files import TOKENIZER, EncoderFiles
from raybeam.errors import InputError

SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


def require_transformers() -> None:
    if not find_spec("transformers"):
        raise InputError("An encoder needs transformers: pip install transformers sentencepiece")


@contextmanager
def transformers_on(files: EncoderFiles) -> Iterator[tuple[Any, Path]]:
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
            elif _lacks_sentencepiece(files):
                reason = "its tokenizer needs another package. Run pip install sentencepiece"
            raise InputError(f"{files.name} cannot be an encoder: {reason.rstrip('.')}.") from None
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()


def _lacks_sentencepiece(files: EncoderFiles) -> bool:
    """Without it, transformers tries the file as another format, and reports that failure."""
    has_model = any(file.endswith((".model", ".spm")) for file in files.settings)
    return has_model and TOKENIZER not in files.settings and not find_spec("sentencepiece")
