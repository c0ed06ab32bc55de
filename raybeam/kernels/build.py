"""Compiling the core for the processor that runs it, once for each machine."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from raybeam.assets.cache import cache_folder, cached, recall
from raybeam.errors import InputError, suggest, warn

SOURCES = Path(str(resources.files("raybeam.kernels") / "cpp"))

FLAGS = (
    "-std=c++17 -O3 -shared -fPIC -pthread -fvisibility=hidden -DNDEBUG "
    # Not -ffast-math: NaN and infinity must keep their meaning, and sums their order.
    "-ffp-contract=fast -fno-math-errno -fno-trapping-math"
    + (" -undefined dynamic_lookup" if sys.platform == "darwin" else "")
)


class InstructionSet(NamedTuple):
    name: str
    needs: tuple[str, ...]  # as `torch.cpu.get_capabilities` names them
    lanes: int  # floats in a vector
    registers: int
    flags: str = ""

    @property
    def has_bfloat16(self) -> bool:
        return self.name.endswith("bf16")


_AVX2, _AVX512 = "-mavx2 -mfma", "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma"
_HAS_AVX512 = "avx512_f", "avx512_dq", "avx512_bw", "avx512_vl"

INSTRUCTION_SETS = [  # the quickest first
    InstructionSet("avx512_bf16", (*_HAS_AVX512, "avx512_bf16"), 16, 32, f"{_AVX512} -mavx512bf16"),
    InstructionSet("avx512", _HAS_AVX512, 16, 32, _AVX512),
    InstructionSet("avx2", ("avx2", "fma3"), 8, 16, _AVX2),
    InstructionSet("neon_bf16", ("neon", "bf16"), 4, 32, "-march=armv8.2-a+bf16"),
    InstructionSet("neon", ("neon",), 4, 32),
    InstructionSet("portable", (), 4, 16),
]


class BuildError(Exception):
    """The core cannot be had on this machine. The message says why, in one line."""


def runnable() -> list[InstructionSet]:
    """The instruction sets that this processor has, the quickest first."""
    capabilities = torch.cpu.get_capabilities()
    return [one for one in INSTRUCTION_SETS if all(map(capabilities.get, one.needs))]


def candidates() -> tuple[InstructionSet, ...]:
    """Those to try in turn: all that can run, or the one that RAYBEAM_ISA names."""
    options = {one.name: one for one in runnable()}
    if (name := os.environ.get("RAYBEAM_ISA")) and name not in options:
        hint = suggest(name, options)
        raise InputError(f"RAYBEAM_ISA is {name!r}, which cannot run here. {hint}")
    return (options[name],) if name else tuple(options.values())


def command(instructions: InstructionSet) -> list[str]:
    """The compiler's call, without its output file."""
    shape = f"-DLANES={instructions.lanes} -DREGISTERS={instructions.registers}"
    compiler, more = os.environ.get("CXX") or "c++", os.environ.get("RAYBEAM_CXXFLAGS", "")
    words = shlex.split(f"{compiler} {FLAGS} {instructions.flags} {shape} {more}")
    return [*words, str(SOURCES / "core.cpp")]


def build(instructions: InstructionSet) -> Path:
    """Return the shared library's file in the cache. A loader ignores the checksum at its end.

    It is named by a hash of the sources, command and system, so machines may share a cache.
    """
    call = command(instructions)
    digest = hashlib.sha256(repr((call[:-1], platform.machine(), platform.libc_ver())).encode())
    for file in sorted([*SOURCES.glob("*.cpp"), *SOURCES.rglob("*.h")]):
        digest.update(file.read_bytes())
    name = f"core/{instructions.name}-{digest.hexdigest()[:16]}.so"
    advice = "set RAYBEAM_CACHE to a folder that can be written"
    try:
        cached(name, lambda: _compile(call))
    except OSError as error:
        raise BuildError(f"{error.filename}: {error.strerror}; {advice}") from None
    if recall(name) is None:  # loading a truncated library would kill the process
        raise BuildError(f"it cannot be kept in {cache_folder()}; {advice}")
    return cache_folder() / name


def _compile(call: list[str]) -> bytes:
    if not shutil.which(call[0]):
        raise BuildError(f"it has no C++ compiler named {call[0]}; install g++ or clang")
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_folder()) as folder:
        warn("Compiling the core for this machine, which is done only once.")
        output = Path(folder, "core.so")
        done = subprocess.run([*call, "-o", output], capture_output=True, errors="replace")
        if done.returncode:
            errors = (line.strip() for line in done.stderr.splitlines() if "error" in line)
            raise BuildError(f"{call[0]} failed with {next(errors, f'status {done.returncode}')}")
        return output.read_bytes()
