"""From errors to messages and exit statuses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from raybeam.errors import InputError, StorageError, warn

GO_ON = " Run the same command again to go on from the last finished epochs."


@contextmanager
def exit_statuses(trains: bool = False) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        warn(str(error))
        raise typer.Exit(2) from None
    except BrokenPipeError:  # as under `| head`, which typer knows how to end quietly
        raise
    except (StorageError, OSError) as error:  # the second: Ray's own files, on a full disk
        advice = f"\nWhat is stored is whole.{GO_ON}" if trains else ""
        warn(f"{error}{advice}")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print(f"Interrupted.{GO_ON if trains else ''}", file=sys.stderr)
        raise typer.Exit(130) from None
