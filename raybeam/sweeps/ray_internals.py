"""Everything that depends on Ray's private parts, for which Ray has no public equivalent.

Ray is pinned to one release. When it is upgraded, tests/sweeps/test_ray_internals.py says which
of these parts has moved. `patch.object` raises on a missing name, so none can fail silently.
"""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import yaml


def loopback_without_api_server() -> AbstractContextManager[Any]:
    """Make a Ray that is started in this context contact nothing outside the machine.

    Ray's API server asks the cloud metadata addresses which provider it is on, even with usage
    statistics and the dashboard turned off. Tune does not need the server, so we never start it.
    """
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:  # read from the environment when Ray is imported
        raise RuntimeError("Ray was imported too early to keep it on the loopback interface.")
    return patch.object(node.Node, "start_api_server")


def without_sigterm_handler() -> AbstractContextManager[Any]:
    """Keep `ray.init` from replacing our SIGTERM handler, which shuts down as Ctrl-C does."""
    from ray._private import utils

    return patch.object(utils, "set_sigterm_handler")


def autoscaling_config(gcs_address: str) -> dict[str, Any]:
    """Return the cluster file that the autoscaler follows, or {} if there is no autoscaler.

    The file is named on the command line of Ray's monitor process. That process is on the head,
    which is where `ray exec` and `ray job submit` run a command.
    """
    port = gcs_address.rpartition(":")[2]  # the host may be spelled in several ways
    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.partition("=")[::2] for word in process.info["cmdline"] or [])
        if "--autoscaling-config" in flags and flags.get("--gcs-address", "").endswith(f":{port}"):
            return yaml.safe_load(Path(flags["--autoscaling-config"]).expanduser().read_bytes())
    return {}
