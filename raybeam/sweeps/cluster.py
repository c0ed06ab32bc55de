"""Getting a Ray to run on: the user's cluster, or a private one on this machine."""

import logging
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest.mock import patch

import psutil

from raybeam.errors import InputError

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output has no silent setting
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the results folder holds the logs
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Tune would return from an interrupt as if done
}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only; on any system, despite its name
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would leave one in the home folder
    "RAY_worker_niceness": "0",  # or trials would stall beside any other busy program
}


def is_private(address: str | None) -> bool:
    return address in (None, "", "local")


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Join the cluster at `address`. With none, start a Ray that listens on loopback only.

    Ray reads some of its environment on import, so it must not have been imported before.
    """
    private = is_private(address)
    with patch.dict(os.environ, ENVIRONMENT | (PRIVATE if private else {})):
        import ray
        from ray._private import utils

        earlier = _descendants()
        try:
            with patch.object(utils, "set_sigterm_handler"):  # Ray's would take the place of ours
                if private:
                    _start_private()
                else:
                    _join(str(address))
            # Ray's native code has added another, which prints a stack trace.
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
    from ray._private import node, ray_constants

    from raybeam.sweeps.machines import usable_gpus

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported too early to keep it on the loopback interface.")
    # Ray's API server asks the cloud metadata addresses which provider it is on, even with usage
    # statistics and the dashboard off. Tune does not need it, so it is never started. If a later
    # Ray renames the method, this fails before anything is contacted.
    with patch.object(node.Node, "start_api_server"):
        ray.init(
            address="local",
            num_gpus=usable_gpus(),  # Ray would also count those that torch cannot use
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.CRITICAL)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address}: {error}") from None
