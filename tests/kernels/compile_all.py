"""Compile the core with warnings as errors, for each instruction set that the compiler targets."""

import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from tempfile import NamedTemporaryFile

from raybeam.kernels.build import INSTRUCTION_SETS, command

WARNINGS = "-Wall", "-Wextra", "-Wshadow", "-Wpedantic", "-Werror"
ON_ARM = platform.machine() in ("aarch64", "arm64")


def compile_for(instructions):
    with NamedTemporaryFile(suffix=".so") as output:
        subprocess.run([*command(instructions), *WARNINGS, "-o", output.name], check=True)


if __name__ == "__main__":
    ours = [one for one in INSTRUCTION_SETS if not one.needs or ("neon" in one.needs) == ON_ARM]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_for, ours))
    print("No warnings for", ", ".join(one.name for one in ours))
