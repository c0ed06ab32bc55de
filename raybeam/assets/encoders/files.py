"""The files that make up an encoder, and their hash."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from pydantic import BaseModel

from raybeam.errors import InputError, printable

CONFIG, TOKENIZER_CONFIG, TOKENIZER = "config.json", "tokenizer_config.json", "tokenizer.json"
WEIGHTS, SHARDS = "model.safetensors", "model.safetensors.index.json"
ADDED_TOKENS = "added_tokens.json", "special_tokens_map.json"
OLDER_TOKENIZER = (
    *("vocab.txt", "vocab.json", "merges.txt", *ADDED_TOKENS),
    *("spiece.model", "spm.model", "sentencepiece.bpe.model", "tokenizer.model"),
)
"""The files that are taken where there is no `tokenizer.json`. Hashes depend on this list."""

SETTINGS = "*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.tokenizer"
"""The kinds of file among which transformers may look for a configuration and a tokenizer."""

NOTES = "raybeam_notes.json"


class Notes(BaseModel):
    """What a tokenizer needs beyond the usual files. If it needs anything, this is a file too."""

    files: list[str] = []
    leading_piece: int | None = None  # goes before each row, since the tokenizer puts none there


class Source(NamedTuple):
    """A model as its makers saved it, in a user's folder or in the hub's cache."""

    name: str
    folder: Path
    lookup: Callable[[str], Path | None]  # returns None only if the model has no such file

    @classmethod
    def of(cls, folder: Path) -> Self:
        folder = folder.resolve()
        name = printable(folder.name) or "encoder"
        return cls(name, folder, lambda file: folder / file if (folder / file).is_file() else None)

    def present(self, *files: str) -> dict[str, Path]:
        return {file: path for file in files if (path := self.lookup(file))}

    def read(self, *files: str) -> dict[str, bytes]:
        return {file: path.read_bytes() for file, path in self.present(*files).items()}

    def setting_names(self) -> list[str]:
        return sorted(path.name for kind in SETTINGS for path in self.folder.glob(kind))


@dataclass(frozen=True, eq=False)
class EncoderFiles:
    """All that is ever read of an encoder. None of it is code or a pickle."""

    name: str
    settings: dict[str, bytes]  # the configuration and the tokenizer, by file name
    weights: dict[str, Path]  # empty for a fine-tuned model, which has its own
    tuned_from: str = ""  # for such a model, the hash of the encoder that these files stand for

    @classmethod
    def collect(cls, source: Source) -> Self:
        """Take the usual files, which for most encoders are all."""
        if not (settings := source.read(CONFIG)):
            raise InputError(f"{source.name} has no {CONFIG}, so it is not a transformers model.")
        settings |= source.read(TOKENIZER) or source.read(*OLDER_TOKENIZER)
        settings |= source.read(TOKENIZER_CONFIG)
        if not (weights := source.present(WEIGHTS) or source.present(SHARDS)):
            raise InputError(
                f"{source.name} has no {WEIGHTS}, and pickled weights are never loaded. To convert "
                "them, load the model and tokenizer with transformers, and call save_pretrained."
            )
        if SHARDS in weights:
            weights |= source.present(*_shards(source.name, weights[SHARDS]))
        return cls(source.name, settings, weights)

    @classmethod
    def copied_to(cls, folder: Path, digest: str) -> Self | None:
        """Return the files that were copied to a folder, if they are whole and have this hash."""
        with suppress(InputError, OSError, ValueError):
            files = cls.collect(source := Source.of(folder))
            if notes := source.read(NOTES):
                more = source.read(*Notes.model_validate_json(notes[NOTES]).files)
                files = files.adding(notes | more)
            if files.hash == digest:
                return files
        return None

    def adding(self, settings: dict[str, bytes]) -> Self:
        return replace(self, settings=self.settings | settings)

    @property
    def notes(self) -> Notes:
        return Notes.model_validate_json(self.settings.get(NOTES, b"{}"))

    @property
    def hash(self) -> str:
        """Follows the weights on the disk, which are read again only when they have changed."""
        if self.tuned_from:
            return self.tuned_from
        digests = {file: _text_digest(content) for file, content in self.settings.items()}
        digests |= {file: file_digest(path) for file, path in self.weights.items()}
        return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:16]

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield a folder of these files alone, so that transformers can read no others."""
        with TemporaryDirectory(prefix="raybeam-") as folder:
            for file, content in self.settings.items():
                Path(folder, file).write_bytes(content)
            for file, path in self.weights.items():
                Path(folder, file).symlink_to(path)
            yield Path(folder)


def file_digest(path: Path) -> str:
    status = path.stat()
    return _file_digest(path, status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _text_digest(content: bytes) -> str:
    """Ignore line endings, which Git may change."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _shards(name: str, index: Path) -> list[str]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if all(re.fullmatch(r"[\w.-]+\.safetensors", shard) for shard in shards):
            return shards
    raise InputError(f"{name}/{SHARDS} is not a list of safetensors files.")
