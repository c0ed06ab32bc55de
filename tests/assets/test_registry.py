"""A stored name finds what was registered under its hash, or what is used in its place."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from raybeam.assets import registry
from raybeam.assets.vectors import WordVectors
from raybeam.errors import InputError


class Thing(NamedTuple):
    hash: str
    content: str


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    registry.register(Thing("12", "original"))


def content():
    return registry.find("any name@12", Thing).content


def test_a_stand_in_serves_only_its_block_and_its_thread():
    with registry.using([Thing("12", "stand-in")]), ThreadPoolExecutor(1) as other:
        assert (content(), other.submit(content).result()) == ("stand-in", "original")
    assert content() == "original"


@pytest.mark.parametrize(("name", "kind"), [("a@34", Thing), ("a@12", WordVectors)])
def test_another_hash_or_kind_is_refused(name, kind):
    with pytest.raises(InputError, match=f"{name} is only a name"):
        registry.find(name, kind)
