"""The user's side of a rehearsal."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from rehearsal.hosts import CHECKOUT

QUIET_RAY = {"RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9", "RAY_USAGE_STATS_ENABLED": "0"}


def user(command):
    """Type a command on the laptop. Return what it printed."""
    print(f"\n$ {command}")
    both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    output = subprocess.run(command, shell=True, text=True, **both).stdout
    print("\n".join(output.splitlines()[-20:]))
    return output


def enter_checkout(scratch, cluster_file, environment):
    """Go into a copy of the checkout. Return the cluster file, with the edits for our hosts."""
    config = yaml.safe_load((CHECKOUT / cluster_file).read_bytes())
    laptop = scratch / "laptop"
    (laptop / "inputs").mkdir(parents=True)
    copied = [source for source in config["file_mounts"].values() if source != "inputs"]
    subprocess.run(["cp", "-a", *copied, "clusters", laptop], cwd=CHECKOUT, check=True)
    os.chdir(laptop)
    os.environ.update(environment, HOME=str(laptop), TMPDIR=str(scratch), COLUMNS="500")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(scratch / "key")}
    for commands in config["head_start_ray_commands"], config["worker_start_ray_commands"]:
        commands[-1] += " --node-ip-address=$(hostname -i) --object-store-memory=200000000"
    return config
