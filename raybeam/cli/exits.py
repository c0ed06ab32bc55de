"""Turning exceptions into short messages and exit statuses."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from raybeam.assets.plugins.files import describe, place_of
from raybeam.errors import InputError, RunError, StorageError, warn

HOW_TO_RESUME = " Run the same command again to resume from the last finished epochs."

_interrupts: list[int] = []


def catch_interrupts() -> None:
    """Make SIGTERM act like Ctrl-C, and undo a shell's `&`, which leaves SIGINT ignored."""

    def interrupt(number: int, _: object) -> None:
        _interrupts.append(number)
        raise KeyboardInterrupt

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, interrupt)


@contextmanager
def _unmasking_interrupts() -> Iterator[None]:
    """A library that is interrupted while it is imported may raise another error instead."""
    try:
        yield
    except Exception:
        if _interrupts:
            raise KeyboardInterrupt from None
        raise


@contextmanager
def exit_statuses(trains: bool = False) -> Iterator[None]:
    try:
        with _unmasking_interrupts():
            yield
    except InputError as error:
        warn(str(error))
        raise typer.Exit(2) from None
    except RunError as error:
        warn(str(error))
        raise typer.Exit(1) from None
    except BrokenPipeError:  # as with `| head`; typer exits quietly
        raise
    except (StorageError, OSError) as error:  # Ray raises OSError on a full disk
        advice = f"\nThe stored results are intact.{HOW_TO_RESUME}" if trains else ""
        warn(f"{error}{advice}")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print(f"Interrupted.{HOW_TO_RESUME if trains else ''}", file=sys.stderr)
        raise typer.Exit(130) from None
    except (Exception, SystemExit) as error:
        if not place_of(error):
            raise
        warn(describe(error))
        raise typer.Exit(1) from None
