"""The program's entry point. It imports nothing slow before it can answer an interrupt."""

import os
import signal


def main() -> None:
    for interrupt in signal.SIGINT, signal.SIGTERM:
        signal.signal(interrupt, _exit_at_once)
    from raybeam import cli

    cli.main()


def _exit_at_once(*_: object) -> None:
    """Nothing has begun, and an exception raised in the middle of an import may get lost."""
    os.write(2, b"Interrupted.\n")
    os._exit(130)


if __name__ == "__main__":
    main()
