"""Running raybeam as a user would, and comparing the folders that come of it."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pandas as pd
import psutil
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

from raybeam.cli import app
from raybeam.data.reading import DataRequest
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.syntax import load_space, parse_assignments
from raybeam.store.schema import TABLES
from raybeam.sweeps.plan import Plan
from raybeam.training.local import train_locally
from raybeam.training.progress import Progress

RAYBEAM = [sys.executable, "-m", "raybeam"]
TIMES_AND_HOSTS = ["seconds", "ended_at", "train_seconds", "tokens_per_second"]
TIMES_AND_HOSTS += ["host", "processor", "threads"]


def in_process(arguments, **options):
    """Run a command that starts no Ray."""
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False, **options)


@contextmanager
def launch(arguments, cwd, gpus=False):
    """Start a command in the background. Any of its processes left at the end are killed."""
    environment = os.environ | {"COLUMNS": "200"} | ({} if gpus else {"CUDA_VISIBLE_DEVICES": ""})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([*RAYBEAM, *arguments.split()], cwd=cwd, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill(family(process))


def finish(process, seconds=240):
    output = process.communicate(timeout=seconds)
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def raybeam(arguments, cwd, **options):
    with launch(arguments, cwd, **options) as process:
        return finish(process)


def family(process):
    return [process, *process.children(recursive=True)]


def named(prefix, processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(prefix):
                found.append(process)
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_alive(process)]


def wait_for(condition, seconds=120, every=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(every)
    return value


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def epochs_seen(folder):
    """Each stored epoch with its duration, which would differ if it were trained again."""
    if not (folder / "epochs/0-schema.parquet").exists():
        return set()
    epochs = pd.read_parquet(folder / "epochs")
    assert not epochs.duplicated(["run_id", "epoch"]).any()
    return set(zip(epochs.run_id, epochs.epoch, epochs.train_seconds, strict=True))


def plan_of(arguments, folder, *sources):
    """The plan of `raybeam sweep ARGUMENTS`."""
    space, *keys = arguments.split()
    space = load_space(space).override(parse_assignments(keys))
    requests = [DataRequest(source) for source in sources or ["toy"]]
    return Plan.of(space, requests, str(folder), f"raybeam sweep {arguments}")


def train_undisturbed(arguments, folder):
    """Train the runs of `raybeam sweep ARGUMENTS` one by one, without Ray."""
    results = train_locally(plan_of(arguments, folder), ComputeOptions(), Progress())
    assert {row["status"] for row in results} == {"finished"}
    return folder


def raiser(error):
    def raise_it(*_):
        raise error

    return raise_it


def assert_same_results(folder, undisturbed):
    for table in TABLES.keys() - {"sweeps"}:
        ours, theirs = (
            pd.read_parquet(f"{f}/{table}").sort_values("run_id", kind="stable", ignore_index=True)
            for f in (folder, undisturbed)
        )
        kept = ours.columns.difference(TIMES_AND_HOSTS)
        assert len(ours)
        assert_frame_equal(ours[kept], theirs[kept], check_exact=True)


def assert_tidy(folder):
    assert not [
        p for name in ("checkpoints", ".claims", ".staging") for p in folder.glob(f"{name}/*")
    ]
