"""Connecting to Ray: either the user's cluster, or a private one on this machine."""

import logging
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil

from raybeam.errors import InputError
from raybeam.host import usable_cores
from raybeam.sweeps import ray_internals
from raybeam.sweeps.machine import visible_gpus
from raybeam.sweeps.options import Placement

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output has no silent setting
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the results folder holds the logs
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # otherwise Tune returns from an interrupt as if done
}
PRIVATE_ENVIRONMENT = ENVIRONMENT | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only; on any system, despite its name
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # otherwise Ray leaves a token in the home folder
    "RAY_worker_niceness": "0",  # otherwise trials stall next to any other busy program
}
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}


@contextmanager
def connect(placement: Placement) -> Iterator[None]:
    """Join the user's cluster, or start a private Ray that listens on loopback only.

    Ray reads some of its environment on import, so it must not have been imported before.
    """
    with patch.dict(os.environ, PRIVATE_ENVIRONMENT if placement.is_private else ENVIRONMENT):
        import ray

        earlier = _descendants()
        try:
            with ray_internals.without_sigterm_handler():
                if placement.is_private:
                    _start_private()
                else:
                    _join(placement.address)
            # Ray's native code also installs a handler, which prints a stack trace.
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            yield
        finally:
            started = _descendants() - earlier
            ray.shutdown()
            for process in started:  # a Ray that was still starting leaves its agents behind
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _start_private() -> None:
    import ray

    # Ray would count cores that the process may not use, and GPUs that torch is not built for.
    cores, gpus = usable_cores(), visible_gpus()
    with ray_internals.loopback_without_api_server():
        ray.init(address="local", num_cpus=cores, num_gpus=gpus, include_dashboard=False, **QUIET)


def _join(address: str | None) -> None:
    import ray

    try:
        ray.init(address=address, **QUIET)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address}: {error}") from None
