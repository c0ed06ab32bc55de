"""Several Ray nodes on the loopback interface, with GPUs that exist only in Ray's books."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

from raybeam.sweeps.ray.connection import PRIVATE_ENVIRONMENT
from raybeam.sweeps.ray.internals import loopback_without_api_server, with_current_token


class SimulatedCluster:
    """A head that runs no trials. GPUs are numbered through all nodes.

    Get one from `simulated_cluster`, which keeps it on the loopback interface.
    """

    def __init__(self) -> None:
        from ray.cluster_utils import Cluster

        self._cluster, self._gpu_ids = Cluster(), count(100)  # so that none is a real one
        quick_to_miss_a_node = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}
        self._cluster.add_node(
            num_cpus=0, num_gpus=0, include_dashboard=False, _system_config=quick_to_miss_a_node
        )
        self.address = self._cluster.address

    def add_node(self, cores: int, gpus: int) -> Any:
        ids = ",".join(str(next(self._gpu_ids)) for _ in range(gpus))
        with patch.dict(os.environ, CUDA_VISIBLE_DEVICES=ids):
            return self._cluster.add_node(num_cpus=cores, num_gpus=gpus)

    def kill(self, node: Any) -> None:
        self._cluster.remove_node(node, allow_graceful=False)

    def stop(self) -> None:
        self._cluster.shutdown()


@contextmanager
def simulated_cluster() -> Iterator[SimulatedCluster]:
    """Meanwhile this process, and the commands that it starts, have what they need to join it."""
    with (
        patch.dict(os.environ, PRIVATE_ENVIRONMENT),
        loopback_without_api_server(),
        with_current_token(),
    ):
        cluster = SimulatedCluster()
        try:
            yield cluster
        finally:
            cluster.stop()
