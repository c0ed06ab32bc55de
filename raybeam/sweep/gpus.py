"""What share of a GPU each trial gets."""

from collections.abc import Sequence

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raybeam.data.encoding import Dataset
from raybeam.errors import InputError
from raybeam.training.memory import default_gpu_share, gpu_bytes
from raybeam.training.run import Run

SMALLEST_SHARE = 1e-4  # Ray counts resources in these steps


def gpu_share(asked: float | None, runs: Sequence[Run], dataset: Dataset) -> float:
    """The share asked for, if it can be had; by default, one with room for the largest run."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    if asked and not nodes:  # Tune would wait for one forever
        raise InputError(f"--gpus-per-trial is {asked:g}, but no usable GPU was found.")
    if asked is not None or not nodes:
        return max(asked, SMALLEST_SHARE) if asked else 0.0
    return default_gpu_share(
        need=max(gpu_bytes(run.config, dataset) for run in runs),
        memory=min(ray.get([_probe_on(node["NodeID"]) for node in nodes])),
        cores_per_gpu=min(n["Resources"].get("CPU", 0) / n["Resources"]["GPU"] for n in nodes),
    )


def _probe_on(node_id: str) -> "ray.ObjectRef[int]":
    probe = ray.remote(num_cpus=0, num_gpus=SMALLEST_SHARE)(_gpu_memory)
    return probe.options(
        scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
    ).remote()


def _gpu_memory() -> int:
    """Free bytes."""
    return torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else 0
