"""Connecting to Ray: the user's cluster, the Ray that their program runs, or a private one."""

import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil

from raybeam.errors import InputError
from raybeam.runtime.host import usable_cores
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray import internals as ray_internals
from raybeam.sweeps.ray.machine import visible_gpus

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output has no silent setting
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the results folder holds the logs
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # otherwise Tune returns from an interrupt as if done
}
PRIVATE_ENVIRONMENT = ENVIRONMENT | {
    **ray_internals.LOOPBACK,
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # otherwise Ray leaves a token in the home folder
    "RAY_worker_niceness": "0",  # otherwise trials stall next to any other busy program
}
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}


def running_address() -> str | None:
    """Return the address of the Ray that this process is connected to, if there is one."""
    ray = sys.modules.get("ray")
    return ray.get_runtime_context().gcs_address if ray and ray.is_initialized() else None


@contextmanager
def connect(placement: Placement) -> Iterator[None]:
    """Join the user's cluster, or start a private Ray that listens on loopback only.

    A connection that this process has already is used, and left open. The environment and the
    signal handlers are put back afterwards.
    """
    with patch.dict(os.environ), _keeping_signal_handlers():
        import ray  # first, as it would keep to our variables for as long as the process lives

        os.environ.update(PRIVATE_ENVIRONMENT if placement.is_private else ENVIRONMENT)
        if ray.is_initialized():
            yield
        else:
            with ray_internals.with_current_token(), _session(placement):
                yield


@contextmanager
def _session(placement: Placement) -> Iterator[None]:
    import ray

    earlier, started = _descendants(), None
    try:
        with ray_internals.without_sigterm_handlers():
            if placement.is_private:
                _start_private()
            else:
                _join(placement.address)
        started = _descendants() - earlier  # later ones may be the user's, from another thread
        yield
    finally:
        ours = _descendants() - earlier if started is None else started
        for process in ours.copy():
            with suppress(psutil.NoSuchProcess):
                ours.update(process.children(recursive=True))
        ray.shutdown()
        for process in ours:  # a Ray that was still starting leaves its agents behind
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def _keeping_signal_handlers() -> Iterator[None]:
    """Tune takes SIGUSR1, and leaves its handler behind."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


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
