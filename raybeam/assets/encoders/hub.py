"""An encoder on the Hugging Face hub. A file is absent only if the hub has said so."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from raybeam.assets.cache import recall, remember
from raybeam.assets.encoders.files import SETTINGS, SHARDS, WEIGHTS, Source, file_digest
from raybeam.errors import InputError

CONVERTER = "SFconvertbot"  # the hub's own account, which proposes safetensors for pickled weights
LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class _NoBar(tqdm):
    """`snapshot_download` would draw its bars on every run, even with nothing to download."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def snapshot(name: str, offline: bool) -> Source:
    """Download the small files of one commit. Its weights follow when they are looked up."""
    with _explained(name):
        try:
            found = hub.snapshot_download(
                name,
                allow_patterns=list(SETTINGS),
                ignore_patterns="*/*",
                local_files_only=offline,
                tqdm_class=_NoBar,
            )
        except errors.IncompleteSnapshotError as error:
            found = error.snapshot_path  # the files that it lacks may not be needed
    folder = Path(found)
    source = Source(name, folder, partial(_file, name, offline, folder.name))
    if source.lookup(WEIGHTS) or source.lookup(SHARDS):
        return source
    converted = _converted(name, offline, folder.name) or folder.name
    return source._replace(
        lookup=lambda file: _file(
            name, offline, converted if ".safetensors" in file else folder.name, file
        )
    )


def _file(name: str, offline: bool, commit: str, file: str) -> Path | None:
    if hub.try_to_load_from_cache(name, file, revision=commit) is hub._CACHED_NO_EXIST:
        return None
    with suppress(errors.CachedRepoTreeNotFoundError):
        if file not in {entry.path for entry in hub.get_cached_repo_tree(name, revision=commit)}:
            return None
    download = partial(hub.hf_hub_download, name, file, revision=commit, local_files_only=offline)
    with _explained(name), suppress(errors.RemoteEntryNotFoundError):
        path = Path(download())
        return Path(download(force_download=True)) if _is_damaged(path) else path
    return None


def _is_damaged(path: Path) -> bool:
    """The hub's cache links to a file that is named by its SHA-256, or if small by Git's hash."""
    name = path.readlink().name if path.is_symlink() else ""
    if re.fullmatch("[0-9a-f]{40}", name):
        content = path.read_bytes()
        return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() != name
    return bool(re.fullmatch("[0-9a-f]{64}", name)) and file_digest(path) != name


def _converted(name: str, offline: bool, commit: str) -> str | None:
    """Return the commit in which the hub has converted this one's weights, as for DeBERTa-v3.

    transformers takes the same one, but where there is none it has a pull request opened.
    """
    if known := recall(entry := f"encoders/converted/{commit}"):
        return bytes(known).decode()
    if offline:
        return None
    api = hub.HfApi()
    with _explained(name):
        for request in api.get_repo_discussions(name, author=CONVERTER, discussion_status="open"):
            if request.is_pull_request and request.author == CONVERTER:
                last, parent, *_ = api.list_repo_commits(name, revision=request.git_reference)
                if parent.commit_id == commit:
                    remember(entry, last.commit_id.encode())
                    return last.commit_id
    return None


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        page = f"{hub.constants.ENDPOINT}/{name}"
        raise InputError(f"{name} is gated. Accept its terms at {page}, and {LOG_IN}.") from None
    except errors.RepositoryNotFoundError:
        problem = f"{name} is neither a folder nor a public model on the hub."
        raise InputError(f"{problem} If it is private, {LOG_IN}.") from None
    except Exception as error:  # the hub's client lets through the errors of its HTTP library
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        reason = str(cause or error).strip().split("\n")[0].split(". ")[0].rstrip(".")
        raise InputError(f"{name} is not a folder, nor can the hub give it: {reason}.") from None
