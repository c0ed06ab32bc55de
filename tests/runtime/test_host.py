"""The limits that SLURM, Docker and systemd set, in both versions of control groups."""

import os
from types import SimpleNamespace

import psutil
import pytest

from raybeam.runtime import host

GB = 10**9
V1 = "5:memory:/slurm/job_7/step_0\n4:cpu,cpuacct:/docker/a:b\n3:cpuset:/\n0::/\n"
V2 = "0::/slurm/job_7/step_0\n"


@pytest.mark.parametrize(
    ("cgroups", "files", "cores", "gigabytes"),
    [
        (None, {}, 4, 512),  # not Linux
        (V2, {"memory.max": "max", "cpu.max": "max 100000"}, 4, 512),
        (V2, {"slurm/job_7/memory.max": 8 * GB, "slurm/job_7/step_0/memory.max": "max"}, 4, 8),
        (V2, {"slurm/memory.max": 6 * GB, "slurm/job_7/memory.max": 8 * GB}, 4, 6),
        (V2, {"slurm/job_8/memory.max": GB, "slurm/job_7/cpu.max": "250000 100000"}, 2, 512),
        ("0::/\n", {"memory.max": 2 * GB, "cpu.max": "50000 100000"}, 1, 2),
        (V1, {"memory/slurm/job_7/memory.limit_in_bytes": 8 * GB}, 4, 8),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096}, 4, 512),
        (V1, {"memory/memory.limit_in_bytes": GB, "memory.max": 2 * GB}, 4, 1),  # in a container
        (V1, {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, 3, 512),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 4, 512),
    ],
)
def test_a_job_with_4_of_128_cores(cgroups, files, cores, gigabytes, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {8, 9, 72, 73}, raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GB))
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "CGROUP_ROOT", tmp_path)
    for name, content in (files | ({"own": cgroups.strip()} if cgroups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (host.usable_cores(), host.usable_memory()) == (cores, gigabytes * GB)
