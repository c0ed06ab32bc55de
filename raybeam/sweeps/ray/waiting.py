"""Waiting for machines, before and during a sweep: for a limited time, and with a reason."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from raybeam.errors import InputError, MachineError
from raybeam.sweeps.ray.internals import Autoscaler

POLL_SECONDS = 2


class WorkerWatch:
    """Stops a sweep when no machine that can take a trial has been running for too long.

    Machines that are busy with another job count as running, so a sweep may queue behind one.
    """

    def __init__(
        self,
        has_worker: Callable[[], bool],
        autoscaler: Autoscaler | None,
        max_minutes: float,
        notify: Callable[[str], None],
    ) -> None:
        self._has_worker, self._autoscaler = has_worker, autoscaler
        self._max_minutes, self._notify = max_minutes, notify
        self._polled_at = -math.inf
        self._waiting_since: float | None = None
        self._log_start = 0  # what the autoscaler logged before this wait does not explain it
        self._failure: str | None = None

    def poll(self) -> None:
        """Raise once the wait has been too long. This may be called as often as is convenient."""
        if (now := monotonic()) - self._polled_at >= POLL_SECONDS:
            self._polled_at = now
            if self._has_worker():
                self._waiting_since = self._failure = None
            else:
                self._wait(now)

    def _wait(self, now: float) -> None:
        autoscaler, limit = self._autoscaler, f"{self._max_minutes:g} min"
        if self._waiting_since is None:
            self._waiting_since = now
            if autoscaler:
                check_mounts(autoscaler)
                self._log_start = autoscaler.log_size()
            self._notify(f"No machine can take a trial. Waiting up to {limit} for one to join.")
        if autoscaler and (failure := autoscaler.last_failure(self._log_start)) != self._failure:
            self._failure = failure
            self._notify(self._reason())
        if now - self._waiting_since >= 60 * self._max_minutes:
            raise MachineError(f"No machine joined in {limit} (--max-wait). {self._reason()}")

    def _reason(self) -> str:
        if not self._autoscaler:
            return "No autoscaler runs on this machine, so workers must be started in another way."
        found = f'reports "{self._failure}"' if self._failure else "gives no reason"
        return f"The autoscaler {found}. Its logs are {self._autoscaler.log.with_suffix('.*')}."


def check_mounts(autoscaler: Autoscaler) -> None:
    """Refuse a dangling link among the files that the autoscaler copies to new workers.

    It reads them all while it sets up a worker. It would fail, end the worker, and launch another.
    """
    for mount in autoscaler.config.get("file_mounts", {}).values():
        for folder, _, names in os.walk(Path(mount).expanduser()):
            for link in (Path(folder, name) for name in names):
                if link.is_symlink() and not link.exists():
                    raise InputError(
                        f"No worker can start, because {link} is a link to {link.readlink()}, "
                        "which is not on the cluster. Delete the link, both here and in your "
                        "checkout, or replace it with a copy (cp -RL) and run `ray rsync-up`."
                    )
