"""Everything that depends on Ray's private parts, for which Ray has no public equivalent.

Ray is pinned to one release. When it is upgraded, tests/sweeps/test_ray_internals.py says which
of these parts has moved. `patch.object` raises on a missing name, so none can fail silently.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import psutil
import yaml

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on any system, despite its name


@contextmanager
def loopback_without_api_server() -> Iterator[None]:
    """Make a Ray that is started in this context contact nothing outside the machine.

    Ray's API server asks the cloud metadata addresses which provider it is on, even with usage
    statistics and the dashboard turned off. Tune does not need the server, so we never start it.
    """
    from ray._private import node, ray_constants

    with (
        patch.dict(os.environ, LOOPBACK),  # for Ray's processes; this one read it on import
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def with_current_token() -> Iterator[None]:
    """Ray keeps the first token that it reads, which may be that of another Ray."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined,unused-ignore]

    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def without_sigterm_handlers() -> Iterator[None]:
    """Keep `ray.init` from replacing our SIGTERM handler, which shuts down as Ctrl-C does.

    Its native handler would print a stack trace, and abort the process three seconds later.
    """
    from ray._private import ray_constants, utils

    with (
        patch.object(utils, "set_sigterm_handler"),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


AUTOSCALER_FAILURE = re.compile(
    r"(?:Failed to launch \d+ \S+ of type \S+[:.]|Ray installation failed on instance) .+"
)
"""How the autoscaler logs a machine that it could not get or set up. Other lines lack the cause."""


class Autoscaler(NamedTuple):
    config: dict[str, Any]  # the cluster file that it follows
    log: Path

    @classmethod
    def find(cls, gcs_address: str) -> Self | None:
        """Both files are named on the command line of Ray's monitor process.

        That process is on the head, which is where `ray exec` and `ray job submit` run a command.
        """
        port = gcs_address.rpartition(":")[2]  # the host may be spelled in several ways
        for process in psutil.process_iter(["cmdline"]):
            flags = dict(word.partition("=")[::2] for word in process.info["cmdline"] or [])
            is_ours = flags.get("--gcs-address", "").endswith(f":{port}")
            if is_ours and (file := flags.get("--autoscaling-config")):
                config = yaml.safe_load(Path(file).expanduser().read_bytes())
                return cls(config, Path(flags["--logs-dir"], "monitor.log"))
        return None

    def log_size(self) -> int:
        return self.log.stat().st_size if self.log.exists() else 0

    def last_failure(self, start: int) -> str | None:
        """Return the last failure that was logged from this byte on.

        Only the log has the cause, such as a quota. The newer autoscaler's status leaves it out.
        """
        if self.log_size() <= start:
            return None
        with self.log.open("rb") as log:
            log.seek(start)
            text = log.read().decode(errors="replace")
        failures = AUTOSCALER_FAILURE.findall(text)
        return failures[-1] if failures else None
