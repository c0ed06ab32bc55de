"""Hosts on one bridge, with no route out. Each has its own processes, home and /tmp."""

import re
import subprocess
import sys
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[2]
ADDRESSES = {"laptop": "10.77.0.1", "head": "10.77.0.2", "one": "10.77.0.3", "two": "10.77.0.4"}


def sh(command, **options):
    return subprocess.run(command, shell=True, check=True, text=True, **options).stdout


def lay_network(scratch):
    """This process is the laptop."""
    assert psutil.pids() == [1], "Run this through `make rehearsal`, which isolates it."
    assert not sh("ip route", capture_output=True)
    sh("ip link set lo up && ip link add name lan up type bridge")
    sh(f"ip address add {ADDRESSES['laptop']}/24 dev lan")
    names = [f"{address} {name}" for name, address in ADDRESSES.items()]
    (scratch / "hosts").write_text("\n".join(["127.0.0.1 localhost", *names, ""]))
    sh("ssh-keygen -q -t ed25519 -N '' -f key", cwd=scratch)


class Host:
    """No package can be fetched here, so it starts out with our virtual environment."""

    def __init__(self, name, scratch, environment):
        self.name, self.address, self.scratch = name, ADDRESSES[name], scratch
        own, home = scratch / name, scratch / name / "home"
        (own / "tmp").mkdir(parents=True)
        (home / "raybeam").mkdir(parents=True)
        (home / "raybeam/.venv").symlink_to(sys.prefix)
        (home / ".bashrc").write_text("".join(f"export {k}={v}\n" for k, v in environment.items()))
        users = Path("/etc/passwd").read_text()
        (own / "passwd").write_text(re.sub("(?m)^root:.*", f"root:x:0:0::{home}:/bin/bash", users))

        namespaces = ["--net", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
        command = [
            "unshare",
            *namespaces,
            Path(__file__).with_name("host.sh"),
            name,
            scratch,
            CHECKOUT,
        ]
        self.process = psutil.Popen(command, stdout=subprocess.PIPE)
        assert self.process.stdout.readline() == b"ready\n"
        inside = f"nsenter --target {self.process.pid} --net ip"
        sh(f"ip link add {name} up master lan type veth peer name eth0 netns {self.process.pid}")
        sh(f"{inside} address add {self.address}/24 dev eth0")
        sh(f"{inside} link set eth0 up && {inside} link set lo up")

    def forward(self, port):
        """Have a port of the laptop's loopback interface appear on this host's."""
        options = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"
        forwarding = f"-f -N -R {port}:127.0.0.1:{port}"
        sh(f"ssh -i key {options} {forwarding} root@{self.address}", cwd=self.scratch)

    def unplug(self):
        sh(f"ip link delete {self.name}")
        self.process.kill()
