"""What the cache gives is always what would be computed."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from raybeam.assets.cache import cached

CONTENT = bytes(range(100))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYBEAM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:10],
        lambda whole: whole[:-1],
        lambda whole: bytes(len(whole)),
        lambda whole: whole[:50] + b"!" + whole[51:],
    ],
    ids=["empty", "start", "cut", "zeros", "one byte"],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    cached("a/b", lambda: CONTENT)
    (folder / "a/b").write_bytes(damage((folder / "a/b").read_bytes()))
    assert cached("a/b", lambda: CONTENT) == CONTENT
    assert cached("a/b", lambda: b"made a third time") == CONTENT


def test_an_entry_serves_only_its_own_name_and_stamp(folder):
    cached("a", lambda: b"old", "1")
    assert cached("a", lambda: b"new", "2") == b"new"
    (folder / "a").rename(folder / "b")
    assert cached("b", lambda: b"other", "2") == b"other"


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.write_text("not a folder")
    assert cached("a/b", lambda: CONTENT) == CONTENT


def test_runs_that_ask_at_once_make_an_entry_once():
    made = []

    def make():
        made.append(time.sleep(0.1))
        return CONTENT

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda _: cached("a/b", make), range(3))) == [CONTENT] * 3
    assert len(made) == 1
