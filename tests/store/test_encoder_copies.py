"""A results folder's copy of an encoder, and a machine's download of it, are mended if damaged."""

from pathlib import Path

import encoders
import pytest

from raybeam.assets import registry
from raybeam.assets.encoders import stored_name
from raybeam.store.encoders import copy_encoders, find_encoder, keep_encoder
from raybeam.store.storage import Storage


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYBEAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(registry, "_registered", {})
    encoders.phobert(tmp_path / "original")
    return stored_name("original", Path())


def holding(stored, location):
    (storage := Storage.at(location)).create()
    keep_encoder(storage, stored)
    return storage


def damage(folder):
    """Return the weights' file, which is now zeros, and what it held."""
    (path,) = Path(folder).rglob("model.safetensors")
    path.write_bytes(bytes(len(whole := path.read_bytes())))
    return path, whole


def test_the_next_launch_mends_the_copy(stored):
    storage = holding(stored, "results")
    path, whole = damage("results")
    keep_encoder(storage, stored)
    assert path.read_bytes() == whole


def test_merging_prefers_a_whole_copy(stored):
    bad, good, merged = holding(stored, "bad"), holding(stored, "good"), holding(stored, "merged")
    damage("bad")
    path, whole = damage("merged")
    for source in bad, good, bad:
        copy_encoders(source, merged)
    assert path.read_bytes() == whole


def test_a_damaged_download_from_s3_is_made_again(stored, monkeypatch):
    storage = holding(stored, "results")
    monkeypatch.setattr(Storage, "on_s3", True)
    registry._registered.clear()
    find_encoder(storage, stored)
    path, whole = damage("cache")
    assert find_encoder(storage, stored).weights["model.safetensors"] == path.resolve()
    assert path.read_bytes() == whole
