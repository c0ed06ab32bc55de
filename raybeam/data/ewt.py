"""UD English EWT r2.16, the work of its annotators (CC BY-SA 4.0): downloaded once, and cached."""

import os
from pathlib import Path

from raybeam.assets.cache import cache_folder
from raybeam.errors import InputError, warn

URL = "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/r2.16"
SHA256 = {
    "train": "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b",
    "dev": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
    "test": "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
}
SMALL_STRIDES = {"train": 6, "dev": 2, "test": 2}


def ewt_files() -> dict[str, list[Path]]:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    url = os.environ.get("RAYBEAM_EWT_URL", URL).rstrip("/")
    cache = cache_folder() / "ud-ewt"
    paths = {split: cache / f"en_ewt-ud-{split}.conllu" for split in SHA256}
    for split, path in paths.items():
        if not path.exists():
            warn(f"Downloading {url}/{path.name}")
        elif pooch.file_hash(str(path)) != SHA256[split]:
            warn(f"{path} is not the file of release r2.16, so it is downloaded again.")
        try:
            pooch.retrieve(f"{url}/{path.name}", f"sha256:{SHA256[split]}", path.name, cache)
        except (OSError, ValueError) as error:
            wanted = "".join(f"\n  {URL}/{path.name}" for path in paths.values())
            problem = f"Cannot get {path.name}: {error}"
            cure = f"Put these files, unchanged, in {cache}:{wanted}"
            raise InputError(f"{problem}\n{cure}") from None
    return {split: [path] for split, path in paths.items()}
