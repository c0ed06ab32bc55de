"""`raybeam merge`"""

from collections.abc import Sequence

from raybeam.console.terminal import count, say
from raybeam.errors import warn
from raybeam.store.merge import merge as merge_folders


def merge(sources: Sequence[str], out: str, *, models: bool) -> None:
    added, settled = merge_folders(sources, out, warn, models=models)
    holds = f"{count(settled, 'finished or diverged run')}{'' if models else ', packed'}"
    say(f"Added {count(added, 'run')}. {out} now holds {holds}.")
