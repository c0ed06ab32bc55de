"""Machines that are late, lost or broken, and a cluster that starts with no workers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from raybeam.errors import InputError, MachineError
from raybeam.runtime import self_check
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray import cluster, waiting
from raybeam.sweeps.ray.internals import Autoscaler
from raybeam.sweeps.ray.machine import Machine

CHECKOUT = Path(__file__).parents[2]
QUOTA = "Failed to launch 1 nodes of type gpu: Max spot instance count exceeded"


class Scene:
    """A watch with a limit of 30 minutes, on a cluster whose workers and clock we control."""

    def __init__(self, autoscaler, monkeypatch):
        self.now, self.has_worker, self.notices = 0, False, []
        self.watch = waiting.WorkerWatch(
            lambda: self.has_worker, autoscaler, 30, self.notices.append
        )
        monkeypatch.setattr(waiting, "monotonic", lambda: self.now)

    def at(self, minutes, has_worker=False):
        self.now, self.has_worker = 60 * minutes, has_worker
        self.watch.poll()


def test_a_wait_ends_with_the_autoscalers_reason(tmp_path, monkeypatch):
    log = tmp_path / "monitor.log"
    log.write_text("Ray installation failed on instance i-0: long ago\n")
    scene = Scene(Autoscaler({}, log), monkeypatch)
    scene.at(0)
    scene.at(1)
    assert scene.notices == ["No machine can take a trial. Waiting up to 30 min for one to join."]

    with log.open("a") as file:
        file.write(f"INFO node_provider.py:486 -- {QUOTA}\n")
        file.write("INFO -- Failed to launch 1 nodes of type gpu with request id e2ab: \n")
    scene.at(2)
    scene.at(29)
    reason = f'The autoscaler reports "{QUOTA}". Its logs are {tmp_path}/monitor.*.'
    assert scene.notices[1:] == [reason]
    with pytest.raises(MachineError) as error:
        scene.at(30)
    assert str(error.value) == f"No machine joined in 30 min (--max-wait). {reason}"


@pytest.mark.parametrize(
    ("autoscaler", "reason"),
    [(None, "No autoscaler runs"), (Autoscaler({}, Path("absent.log")), "gives no reason")],
)
def test_the_limit_starts_anew_when_the_last_worker_is_lost(autoscaler, reason, monkeypatch):
    scene = Scene(autoscaler, monkeypatch)
    for minutes, has_worker in (0, False), (20, True), (600, True), (601, False), (630, False):
        scene.at(minutes, has_worker)
    assert len(scene.notices) == 2
    with pytest.raises(MachineError, match=reason):
        scene.at(631)


def test_listed_machines_that_never_join_are_reported(monkeypatch):
    listed = {"max_workers": 2, "min_workers": 2}
    config = {"max_workers": 2, "available_node_types": {"own": listed}}
    only_head = cluster.Cluster.of([Machine(0, 0)], Autoscaler(config, Path("logs/monitor.log")))
    monkeypatch.setattr(cluster.Cluster, "from_ray", lambda: only_head)
    monkeypatch.setattr(cluster, "JOIN_SECONDS", 0)
    found = cluster.Cluster.wait_for_machines((notices := []).append)
    assert notices[-1] == "2 of the workers did not join. The reason is in logs/monitor.*."
    with pytest.raises(InputError, match="its workers have not joined"):
        found.min_gpu_share(None)


@pytest.mark.parametrize("minutes", [-1, float("nan")])
def test_a_limit_that_is_no_time_is_refused(minutes):
    with pytest.raises(InputError, match="--max-wait must be"):
        Placement(max_wait=minutes)


@pytest.mark.parametrize("crashes", [False, True])
def test_a_bad_gpu_stops_a_sweep_with_one_message(crashes, ray, results_folder, monkeypatch):
    """Each call runs in this process, and fails as it would through Ray."""
    from raybeam.sweeps.ray.preflight import check_machines

    def get(function):
        try:
            return function()
        except InputError as error:
            wrapped = ray.exceptions.RayTaskError("task", "Traceback", error).as_instanceof_cause()
            raise ray.exceptions.WorkerCrashedError() if crashes else wrapped from None

    def check_gpus(count):
        raise InputError(f"One of {count} GPUs is too old.")

    monkeypatch.setattr(ray, "get", get)
    monkeypatch.setattr(Machine, "submit", lambda self, function, share: function)
    monkeypatch.setattr(self_check, "check_gpus", check_gpus)
    machines = [Machine(8, 2, host, host) for host in ("one", "two")]
    check_machines(machines, results_folder.storage, False, print)
    expected = "crashed on one.*LD_LIBRARY_PATH" if crashes else r"^One of 2 GPUs is too old\.$"
    with pytest.raises(InputError, match=expected):
        check_machines(machines, results_folder.storage, True, print)


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """The head's copy of `inputs/`, with links that arrived whole."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in "inputs/corpus", "raybeam/raybeam", "raybeam/searchspaces":
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(CHECKOUT / "Makefile", tmp_path / "raybeam")
    (tmp_path / "inputs/corpus/train.txt").touch()
    (tmp_path / "inputs/corpus/dev.txt").symlink_to("train.txt")
    (tmp_path / "inputs/latest").symlink_to("corpus")
    return tmp_path / "inputs"


def test_a_dangling_link_stops_the_wait_at_once(inputs, monkeypatch):
    autoscaler = Autoscaler({"file_mounts": {"~/inputs": "~/inputs"}}, inputs / "absent.log")
    Scene(autoscaler, monkeypatch).at(0)
    (inputs / "corpus/test.txt").symlink_to("/laptop/test.txt")
    with pytest.raises(InputError, match=r"corpus/test\.txt is a link to /laptop/test\.txt"):
        Scene(autoscaler, monkeypatch).at(0)


@pytest.mark.skipif(sys.platform != "linux", reason="runs on the head, with GNU find")
@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/own-machines.yaml"])
def test_ray_up_names_a_dangling_link_and_removes_only_that(name, inputs):
    (command,) = yaml.safe_load((CHECKOUT / name).read_bytes())["head_setup_commands"]
    before = set(inputs.rglob("*"))
    (inputs / "my corpus").symlink_to("/laptop/corpus")
    first, second = (subprocess.run(command, shell=True, capture_output=True) for _ in range(2))
    assert (first.returncode, second.returncode) == (2, 0)
    assert f"\n{inputs}/my corpus\n" in first.stdout.decode()
    assert set(inputs.rglob("*")) == before


@pytest.mark.slow
@pytest.mark.skipif(
    os.geteuid() or not all(map(shutil.which, ["unshare", "ip", "sshd", "rsync", "tmux"])),
    reason="needs root, and the programs that `make rehearsal` installs",
)
def test_the_aws_file_scales_up_from_no_workers_and_gives_up_without_quota():
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    environment = os.environ | {"PYTHONPATH": f"{CHECKOUT}:{CHECKOUT}/tests"}
    command = [*isolated, sys.executable, "-u", "-m", "rehearsal.from_zero"]
    assert subprocess.run(command, env=environment, timeout=1200).returncode == 0
