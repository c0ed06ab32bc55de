"""The commands of docs/clusters.md, with the real `ray up`: `make rehearsal [DATA=folder]`.

One sweep goes into a shared folder and loses a worker. The same sweep then goes into S3.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
import psutil
import yaml
from launches import assert_same_results, assert_tidy, epochs_seen, family, kill, wait_for
from seaweed import BUCKET, Seaweed

from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import read_leases
from rehearsal.hosts import ADDRESSES, CHECKOUT, Host, lay_network
from rehearsal.laptop import QUIET_RAY, enter_checkout, user

CLUSTER = "clusters/own-machines.yaml"
SPACE = {"model": "simplified", "strategy": ["continue", "reset"], "beam_size": [1, 4], "epochs": 6}
OWN = {"loss": "focal_loss.py:focal", "loss.gamma": 0.5}
RUNS = 8


def set_up_laptop(scratch, data, environment):
    """Make the edits that a user would make. Return the `--data`."""
    corpus = Path(data).resolve()
    config = enter_checkout(scratch, CLUSTER, environment)
    Path("inputs/mine.yaml").write_text(yaml.dump(SPACE | OWN | {"seed": [0, 1]}))
    shutil.copy(CHECKOUT / "examples/focal_loss.py", "inputs")
    if corpus.is_dir():
        data = shutil.copytree(corpus, f"inputs/{corpus.name}")

    config["provider"] |= {"head_ip": ADDRESSES["head"]}
    config["provider"] |= {"worker_ips": [ADDRESSES["one"], ADDRESSES["two"]]}
    config["head_start_ray_commands"][-1] += " --num-cpus=0"
    config["worker_start_ray_commands"][-1] += " --num-cpus=2 --num-gpus=1"
    Path(CLUSTER).write_text(yaml.dump(config))
    return data


def hosts_at_work(out):
    leases = read_leases(ResultsFolder.open(str(out)).storage)
    return {place.split()[0] for lease in leases for place in lease.activity.places.values()}


def await_the_table(out):
    storage = ResultsFolder.open(str(out)).storage
    wait_for(lambda: time.sleep(5) or not read_leases(storage), seconds=3600)
    runs = pd.read_parquet(f"{out}/runs")
    assert runs.status.tolist() == ["finished"] * RUNS
    print(runs.pivot_table("dev_accuracy", "strategy", "beam_size"), runs.host.value_counts())
    assert "Nothing is left" in user(f"ray exec {CLUSTER} 'raybeam status {out}'")


def sweep_and_lose_a_worker(sweep, out, worker):
    user(f"ray exec {CLUSTER} --tmux '{sweep} --out {out}'")
    wait_for(lambda: hosts_at_work(out) == {"one", "two"} and len(epochs_seen(out)) >= 4, 600)
    status = user(f"ray exec {CLUSTER} 'raybeam status {out}'")
    assert "on one GPU 0" in status
    assert "on two GPU 0" in status

    print(f"\nUnplugging {worker.name}.")
    worker.unplug()
    seen = epochs_seen(out)
    await_the_table(out)
    assert seen < epochs_seen(out)
    assert_tidy(out)
    assert f"was lost on {worker.name}" in user(f"ray exec {CLUSTER} 'tmux capture-pane -pJS -'")


def epochs_in_tensorboard(port):
    with suppress(OSError):
        tags = f"http://127.0.0.1:{port}/data/plugin/scalars/tags"
        return any("accuracy/dev" in run for run in json.load(urlopen(tags)).values())


def look_through_the_head(out):
    user(f"ray rsync-down {CLUSTER} {out}/ study/")
    assert_same_results("study", out)
    watch = f"ray exec {CLUSTER} --port-forward 6006 'tensorboard --logdir {out}/tensorboard'"
    tunnel = psutil.Popen(watch, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    wait_for(lambda: epochs_in_tensorboard(6006))
    kill(family(tunnel))


def sweep_into_s3(sweep, out):
    subprocess.Popen(
        ["tensorboard", f"--logdir={out}/tensorboard", "--host=127.0.0.1", "--port=6007"]
    )
    user(f"ray exec {CLUSTER} --tmux '{sweep} --out {out}'")
    wait_for(lambda: time.sleep(1) or hosts_at_work(out), seconds=600)
    wait_for(lambda: time.sleep(1) or len(pd.read_parquet(f"{out}/epochs")), seconds=600)
    stored = time.monotonic()
    wait_for(lambda: epochs_in_tensorboard(6007), seconds=60)
    print(f"\nThe first epoch showed in TensorBoard after {time.monotonic() - stored:.0f} s.")
    assert "Running:" in user(f"raybeam status {out}")
    await_the_table(out)
    assert f"{out}/report/index.html" in user(f"raybeam report {out}")


def rehearse(scratch, data):
    lay_network(scratch)
    (scratch / "s3").mkdir()
    s3 = Seaweed(scratch / "s3")
    environment = s3.environment | QUIET_RAY
    *survivors, doomed = (Host(name, scratch, environment) for name in ("head", "one", "two"))
    data = set_up_laptop(scratch, data, environment)

    user("ray get-auth-token --generate > /dev/null")
    user(f"ray up {CLUSTER} --yes")
    sweep = f"raybeam sweep inputs/mine.yaml --data {data} --address auto --gpus-per-trial 1"
    assert "all machines share" in user(f"ray exec {CLUSTER} '{sweep} --out /tmp/not-shared'")
    sweep_and_lose_a_worker(sweep, scratch / "shared", doomed)
    look_through_the_head(scratch / "shared")

    s3.start()
    for host in survivors:
        host.forward(s3.port)
    sweep_into_s3(sweep, f"s3://{BUCKET}/study")
    assert_same_results(f"s3://{BUCKET}/study", scratch / "shared")

    user(f"ray down {CLUSTER} --yes")
    processes = [process for host in survivors for process in family(host.process)]
    raylets = [process for process in processes if process.name() == "raylet"]
    wait_for(lambda: not any(raylet.is_running() for raylet in raylets), seconds=180)
    print("\nBoth sweeps gave the same tables, bit for bit, and Ray has stopped on every host.")


with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as temporary:
    rehearse(Path(temporary), sys.argv[1])
