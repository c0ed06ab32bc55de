"""cluster.yaml with the real `ray up` and autoscaler, on a cloud that has one worker to give.

tests/sweeps/test_machines.py runs this in namespaces of its own.
"""

import tempfile
from pathlib import Path

import pandas as pd
import yaml
from launches import family, wait_for
from ray.autoscaler._private.util import fillout_defaults

from rehearsal.cloud import NO_QUOTA, Cloud
from rehearsal.hosts import CHECKOUT, Host, lay_network
from rehearsal.laptop import QUIET_RAY, enter_checkout, user

ENVIRONMENT = QUIET_RAY | {
    "PYTHONPATH": f"~/raybeam:{CHECKOUT}/tests",  # the copied code, and the cloud
    "LD_LIBRARY_PATH": "/usr/local/cuda/lib",  # as on the AWS image
    "COLUMNS": "500",
}
SPACE = "quickstart strategy=continue beam_size=1 hidden_dim=8 seed=0 epochs=1,10000"


def running(host, word):
    return [process for process in family(host.process) if word in " ".join(process.cmdline())]


def edit_cluster_file(scratch):
    """Only the provider, the worker's size and the installation differ from what users run."""
    config = fillout_defaults(enter_checkout(scratch, "cluster.yaml", QUIET_RAY))  # those for AWS
    state = str(scratch / "cloud.json")
    config["provider"] = {"type": "external", "module": "rehearsal.cloud.Cloud", "state": state}
    config["available_node_types"]["gpu"]["resources"]["CPU"] = 2
    config["setup_commands"] = [line for line in config["setup_commands"] if "install" not in line]
    Path("cluster.yaml").write_text(yaml.dump(config))
    return Cloud(config["provider"], config["cluster_name"])


def start_the_head(cloud, head):
    cloud.offer(head.name)
    user("ray get-auth-token --generate > /dev/null")
    Path("inputs/examples").symlink_to("../clusters")  # which is not copied
    assert "not on the cluster" in (refusal := user("ray up cluster.yaml --yes"))
    assert "inputs/examples" in refusal
    assert not running(head, "raylet")

    Path("inputs/examples").unlink()
    user("ray up cluster.yaml --yes")
    assert running(head, "autoscaler/v2/monitor.py")
    assert cloud.non_terminated_nodes({}) == [head.name]


def rehearse(scratch):
    lay_network(scratch)
    head, worker = (Host(name, scratch, ENVIRONMENT) for name in ("head", "one"))
    cloud = edit_cluster_file(scratch)
    start_the_head(cloud, head)

    out, log = scratch / "shared", scratch / "sweep.log"
    log.touch()

    def wait_until(condition):
        wait_for(lambda: condition() or "exit status" in log.read_text(), seconds=600, every=1)
        assert condition(), log.read_text()

    sweep = f"raybeam sweep {SPACE} --address auto --plain --gpus-per-trial 0.5 --max-wait 2"
    user(f"ray exec cluster.yaml --tmux '({sweep} --out {out}; echo exit status $?) &> {log}'")
    wait_until(lambda: NO_QUOTA in log.read_text())
    cloud.offer(worker.name)
    wait_until(lambda: "[1/2 done" in log.read_text())
    runs = pd.read_parquet(out / "runs")
    assert (runs.status.tolist(), runs.host.tolist()) == (["finished"], [worker.name])
    assert "LD_LIBRARY_PATH" not in running(worker, "raylet/raylet")[0].environ()

    worker.unplug()
    cloud.terminate_node(worker.name)
    wait_until(lambda: "exit status 1" in log.read_text())
    print(log.read_text())
    assert NO_QUOTA in log.read_text().split("No machine joined in 2 min")[1]
    assert "No machine joined in 2 min" in user(f"raybeam status {out}")

    user("ray down cluster.yaml --yes")
    assert not cloud.non_terminated_nodes({})


with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as temporary:
    rehearse(Path(temporary))
