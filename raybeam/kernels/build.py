"""Compiling the core for the processor that runs it, once for each machine."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock

from raybeam.assets.cache import cache_folder
from raybeam.errors import InputError, suggest, warn

SOURCES = Path(__file__).with_name("cpp")

FLAGS = (
    "-std=c++17 -O3 -shared -fPIC -fvisibility=hidden -DNDEBUG "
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
    """Return the shared library from the cache, after compiling it if it is not there.

    Its name starts with a hash of the sources, command and system, so machines may share a cache.
    It ends with a hash of its content, because loading a truncated library kills the process. Of
    processes that start together, one compiles while the others wait.
    """
    compiler, *flags, source = command(instructions)
    digest = hashlib.sha256(
        repr((compiler, flags, platform.machine(), platform.libc_ver())).encode()
    )
    for file in sorted(SOURCES.iterdir()):
        digest.update(file.read_bytes())
    stem = cache_folder() / "core" / f"{instructions.name}-{digest.hexdigest()[:16]}"
    if library := _whole_library(stem):
        return library
    if not shutil.which(compiler):
        raise BuildError(f"it has no C++ compiler named {compiler}; install g++ or clang")

    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(stem.with_suffix(".lock")):
            if not (library := _whole_library(stem)):
                warn("Compiling the core for this machine, which is done only once.")
                for damaged in _libraries(stem):
                    damaged.unlink()
                # A compiler may outlive a killed parent, so each attempt has its own file.
                partial = stem.with_suffix(f".{platform.node()}-{os.getpid()}")
                _compile([compiler, *flags, source, "-o", str(partial)])
                library = partial.replace(_named_by_content(stem, partial))
    except OSError as error:
        advice = "set RAYBEAM_CACHE to a folder that can be written"
        raise BuildError(f"{error.filename}: {error.strerror}; {advice}") from None
    return library


def _libraries(stem: Path) -> list[Path]:
    return list(stem.parent.glob(f"{stem.name}-*.so"))


def _named_by_content(stem: Path, file: Path) -> Path:
    return Path(f"{stem}-{hashlib.sha256(file.read_bytes()).hexdigest()[:16]}.so")


def _whole_library(stem: Path) -> Path | None:
    with suppress(OSError):
        return next((f for f in _libraries(stem) if f == _named_by_content(stem, f)), None)
    return None


def _compile(call: list[str]) -> None:
    done = subprocess.run(call, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.splitlines()
        first = next((line for line in lines if "error" in line), f"status {done.returncode}")
        raise BuildError(f"{call[0]} failed with {first.strip()}")
