"""Calling a function in a throw-away process, so that its crash or hang harms nothing else."""

import json
import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import cloudpickle

ANSWER = "The answer: "  # begins the last line that the process prints


def call_apart(function: Callable[[], float | str], seconds: float) -> float | str:
    """Return what the function does, or else a sentence on how its process ended.

    `multiprocessing` would not do: a fork cannot use CUDA, and a spawn runs the user's script anew.
    """
    call = cloudpickle.dumps(function)
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(math.ceil(2 * seconds))],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        output, _ = process.communicate(call, seconds)
    except subprocess.TimeoutExpired:
        return f"It did not answer in {seconds:g} s."
    finally:
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # one that hangs in a driver may never end
            process.communicate(timeout=1)
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
    if process.returncode < 0:
        return f"It crashed: {signal.strsignal(-process.returncode)}."
    if process.returncode or not last_line.startswith(ANSWER):
        return f"It exited with status {process.returncode}. {last_line}".strip()
    return json.loads(last_line.removeprefix(ANSWER))


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]))  # ends this process even if its parent has been killed
    answer = pickle.load(sys.stdin.buffer)()
    print(f"\n{ANSWER}{json.dumps(answer)}", flush=True)
    os._exit(0)  # a library may also hang while it shuts down
