"""The plug-ins, encoders and word vectors that this process has loaded, by their hashes.

A run stores each of them as `NAME@HASH`, so that its id follows the content. Such a name alone
never reads a file or runs any code.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Protocol, TypeVar

from raybeam.errors import InputError

STORED_NAME = re.compile(r".+@([0-9a-f]{12}|[0-9a-f]{16})\Z", re.DOTALL)


class Asset(Protocol):
    @property
    def hash(self) -> str: ...


Kind = TypeVar("Kind", bound=Asset)

_registered: dict[str, Asset] = {}
_in_use: ContextVar[Mapping[str, Asset]] = ContextVar("in_use", default=MappingProxyType({}))


def hash_of(stored: str) -> str:
    return stored.rpartition("@")[2]


def short_name(stored: str) -> str:
    """Return `roberta-base` for `FacebookAI/roberta-base@HASH`."""
    return Path(stored.rpartition("@")[0]).name


def register(*assets: Asset) -> None:
    _registered.update({asset.hash: asset for asset in assets})


@contextmanager
def using(assets: Iterable[Asset]) -> Iterator[None]:
    """Inside the block, and for this thread alone, these take the place of what is registered."""
    token = _in_use.set({**_in_use.get(), **{asset.hash: asset for asset in assets}})
    try:
        yield
    finally:
        _in_use.reset(token)


def loaded(kind: type[Kind]) -> list[Kind]:
    return [
        one for one in [*_registered.values(), *_in_use.get().values()] if isinstance(one, kind)
    ]


def get(stored: str, kind: type[Kind]) -> Kind | None:
    asset = _in_use.get().get(hash_of(stored)) or _registered.get(hash_of(stored))
    return asset if isinstance(asset, kind) else None


def find(stored: str, kind: type[Kind]) -> Kind:
    if not (asset := get(stored, kind)):
        raise InputError(
            f"{stored} is only a name. Give the file or the object that it stands for."
        )
    return asset
