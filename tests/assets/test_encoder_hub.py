"""Encoders by their names, from a hub on this machine that fails as the real one may."""

import hashlib
import json
import shutil
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import encoders
import pytest

from raybeam.assets import registry
from raybeam.assets.encoders import find, stored_name
from raybeam.errors import InputError

NAME, MAIN, CONVERTED, DATE = "org/model", "a" * 40, "b" * 40, "2024-01-01T00:00:00.000Z"


class Hub(BaseHTTPRequestHandler):
    """Serves `server.commits`, except at the paths that end as a key of `server.faults` does."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        status, headers, body = self.answer(path)
        for ending, (fault, code) in self.server.faults.items():
            if path.endswith(ending):
                status, headers, body = fault, {"X-Error-Code": code}, b""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def answer(self, path):
        commits = self.server.commits
        match path.replace(NAME, "").replace("main", MAIN).strip("/").split("/"):
            case ["api", "models", "", "tree", commit]:
                entry = {"type": "file", "oid": "0", "size": 1}
                return 200, {}, [entry | {"path": name} for name in commits[commit]]
            case ["api", "models", "", "discussions"]:
                request = {"title": "", "num": 1, "createdAt": DATE, "status": "open"}
                request |= {"author": {"name": self.server.author}, "isPullRequest": True}
                request |= {"repo": {"name": NAME, "type": "model"}}
                return 200, {}, {"count": 1, "start": 0, "discussions": [request]}
            case ["api", "models", "", "commits", *_]:
                commit = {"authors": [], "date": DATE, "title": "", "message": ""}
                return 200, {}, [commit | {"id": sha} for sha in (CONVERTED, self.server.parent)]
            case ["api", "models", *_]:
                return 200, {}, {"id": NAME, "sha": MAIN}
            case ["resolve", commit, name] if (content := commits[commit].get(name)) is not None:
                tag = hashlib.sha1(b"blob %d\0%b" % (len(content), content))
                tag = hashlib.sha256(content) if name.endswith(".safetensors") else tag
                return 200, {"X-Repo-Commit": commit, "ETag": tag.hexdigest()}, content
        return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": MAIN}, b""

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Has the encoder of the folder `original`."""
    from huggingface_hub import constants

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYBEAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    encoders.phobert(folder := tmp_path / "original")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits = {MAIN: {path.name: path.read_bytes() for path in folder.iterdir()}}
        server.faults, server.author, server.parent = {}, "SFconvertbot", MAIN
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def hash_of(reference):
    return registry.hash_of(stored_name(reference, Path()))


def pickled_only(hub):
    hub.commits[CONVERTED] = dict(main := hub.commits[MAIN])
    main["pytorch_model.bin"] = main.pop("model.safetensors")


def test_the_hub_gives_what_the_folder_has_and_then_is_not_needed(hub, capsys):
    hub.commits[MAIN] |= {"pytorch_model.bin": b"pickle", "model.py": b"", "onnx/config.json": b""}
    assert hash_of(NAME) == hash_of("original")
    fetched = {path.name for path in Path("hub").glob("*/snapshots/*/*")}
    assert fetched == {path.name for path in Path("original").iterdir()}
    hub.faults[""] = 503, ""
    capsys.readouterr()
    assert hash_of(NAME) == hash_of("original")
    assert "Fetching" not in capsys.readouterr().err


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("file", ["tokenizer_config.json", "bpe.codes", "model.safetensors"])
def test_a_file_that_cannot_be_fetched_is_not_taken_for_absent(hub, file, status):
    hub.faults[file] = status, ""
    with pytest.raises(InputError, match=f"nor can the hub give it: .*{status}"):
        hash_of(NAME)
    hub.faults = {"": (status, "")}
    with pytest.raises(InputError, match="nor can the hub give it"):
        hash_of(NAME)
    hub.faults = {}
    assert hash_of(NAME) == hash_of("original")


def test_a_cache_without_a_list_of_files_serves_only_if_it_knows_of_each(hub):
    """This is what transformers leaves, which fetches files one by one."""
    from huggingface_hub import hf_hub_download

    encoders.save_encoder(folder := Path("bert"))
    hub.commits[MAIN] = {path.name: path.read_bytes() for path in folder.iterdir()}
    for file in "config.json", "tokenizer.json", "model.safetensors":
        hf_hub_download(NAME, file)
    hub.faults[""] = 503, ""
    with pytest.raises(InputError, match="nor can the hub give it"):
        hash_of(NAME)
    hub.faults = {}
    hf_hub_download(NAME, "tokenizer_config.json")
    hub.faults[""] = 503, ""
    assert hash_of(NAME) == hash_of("bert")


@pytest.mark.parametrize("file", ["vocab.txt", "model.safetensors"])
def test_a_damaged_download_is_fetched_again(hub, file):
    expected = hash_of(NAME)
    (path,) = Path("hub").glob(f"*/snapshots/*/{file}")
    path.write_bytes(bytes(path.stat().st_size))
    assert hash_of(NAME) == expected


def test_pickled_weights_are_taken_from_the_hubs_own_conversion(hub):
    pickled_only(hub)
    assert hash_of(NAME) == hash_of("original")
    hub.faults[""] = 503, ""
    assert hash_of(NAME) == hash_of("original")


@pytest.mark.parametrize("other", [{"author": "stranger"}, {"parent": "c" * 40}])
def test_a_conversion_by_someone_else_or_of_other_weights_is_not_taken(hub, other):
    pickled_only(hub)
    vars(hub).update(other)
    with pytest.raises(InputError, match="pickled weights are never loaded"):
        hash_of(NAME)


def test_a_stored_name_is_found_on_the_hub(hub):
    stored = stored_name(NAME, Path())
    for folder in "hub", "cache":
        shutil.rmtree(folder)
    registry._registered.clear()
    assert f"{NAME}@{find(stored).hash}" == stored


@pytest.mark.parametrize(
    ("ending", "code", "message"),
    [(".json", "GatedRepo", f"Accept its terms at .*/{NAME}"), ("", "RepoNotFound", "private")],
)
def test_a_model_that_needs_an_account_says_how_to_log_in(hub, ending, code, message):
    hub.faults[ending] = 401, code
    with pytest.raises(InputError, match=f"{message}.*hf auth login"):
        hash_of(NAME)
