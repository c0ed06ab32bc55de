"""Where this machine keeps what it downloads or compiles."""

import os
from pathlib import Path

from platformdirs import user_cache_dir

from raybeam.text import user_path


def cache_folder() -> Path:
    return user_path(os.environ.get("RAYBEAM_CACHE") or user_cache_dir("raybeam"))
