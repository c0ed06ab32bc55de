"""The nodes that Ray's autoscaler may add.

Ray has no API for this, so the configuration is read from where its monitor process reads it.
That works on the head node, which is where `ray exec` and `ray job submit` run a command.
"""

from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml


class NodeType(NamedTuple):
    resources: dict[str, float]  # empty for one's own machines, which declare nothing
    min_workers: int
    max_workers: int


def worker_types(gcs_address: str) -> list[NodeType]:
    config = _autoscaling_config(gcs_address)
    limit = config.get("max_workers", 0)
    types = [
        NodeType(kind.get("resources", {}), kind.get("min_workers", 0), kind.get("max_workers", 0))
        for kind in config.get("available_node_types", {}).values()
    ]
    return [t._replace(max_workers=min(t.max_workers, limit)) for t in types if t.max_workers]


def _autoscaling_config(gcs_address: str) -> dict[str, Any]:
    port = gcs_address.rpartition(":")[2]  # the host may be spelt in several ways
    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.partition("=")[::2] for word in process.info["cmdline"] or [])
        if "--autoscaling-config" in flags and flags.get("--gcs-address", "").endswith(f":{port}"):
            return yaml.safe_load(Path(flags["--autoscaling-config"]).expanduser().read_bytes())
    return {}
