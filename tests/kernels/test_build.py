"""Compiling the core, doing without it, and which path a run takes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
from corpora import write_toy
from launches import in_process

from raybeam.assets.cache import CHECKSUM_BYTES
from raybeam.config.keys import Config
from raybeam.errors import InputError
from raybeam.kernels import build, library
from raybeam.kernels.core import Core
from raybeam.runtime import backend

TRAIN = "train hidden_dim=4 epochs=1 recipe=paper --data corpus"
BEST = build.candidates()[0]
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "corpus", sentences=8)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """A machine with an empty cache, whose compiler is the shell script that is given."""
    monkeypatch.setenv("RAYBEAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", str(script := tmp_path / "c++"))
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    monkeypatch.setattr(backend, "_load_core", backend._load_core.__wrapped__)

    def install(text):
        script.write_text(f"#!/bin/sh\nfor output; do :; done\n{text}\n")
        script.chmod(0o755)

    return install


def compiled():
    return build.build(BEST).read_bytes()[:-CHECKSUM_BYTES]


def test_processes_that_start_together_compile_once(compiler, tmp_path):
    compiler(f'echo >> {tmp_path}/calls; printf a > "$output"; sleep 0.3; printf b >> "$output"')
    with ThreadPoolExecutor(6) as pool:
        seen = pool.map(lambda _: compiled(), range(6))
    assert list(seen) == [b"ab"] * 6
    assert (tmp_path / "calls").read_text() == "\n"


@pytest.mark.parametrize("damaged", ["", "who", "whale"])
def test_a_damaged_library_is_compiled_again(damaged, compiler):
    compiler('printf whole > "$output"')
    build.build(BEST).write_text(damaged)
    assert compiled() == b"whole"


def test_a_damaged_library_that_cannot_be_replaced_is_not_loaded(compiler):
    compiler('printf whole > "$output"')
    (path := build.build(BEST)).write_text("who")
    Path(f"{path}.unfinished").mkdir()
    with pytest.raises(build.BuildError, match="cannot be kept"):
        build.build(BEST)


def test_each_instruction_set_and_source_has_its_own_file(compiler, tmp_path, monkeypatch):
    compiler('touch "$output"')
    files = set(map(build.build, build.INSTRUCTION_SETS))
    monkeypatch.setattr(build, "SOURCES", tmp_path / "edited")
    build.SOURCES.mkdir()
    assert len(files | {build.build(BEST)}) == len(build.INSTRUCTION_SETS) + 1


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "no C++ compiler"),
        ('touch "$output"; echo "x.h:1: error: no such flag" >&2; exit 1', "error: no such flag"),
        ('echo junk > "$output"', "delete that file"),
    ],
)
def test_without_the_core_a_run_is_plain_and_says_so(script, reason, compiler, workplace):
    if script:
        compiler(script)
    result = in_process(TRAIN)
    (line,) = [line for line in result.stdout.splitlines() if "plain path" in line]
    assert (result.exit_code, reason in line) == (0, True)
    assert pd.read_parquet("results/runs").compute_path.tolist() == ["plain"]
    assert in_process("evaluate results toy").stderr.count(reason) == 1


def test_a_core_that_computes_wrongly_is_not_used(monkeypatch):
    assert backend._load_core.__wrapped__(build.candidates()) == (BEST, None)
    add_gradients = Core.add_gradients
    monkeypatch.setattr(Core, "add_gradients", lambda core, to: add_gradients(core, to, 0.999))
    core, notice = backend._load_core.__wrapped__((BEST,))
    assert (core, "gives wrong results" in notice) == (None, True)


def test_instructions_that_do_not_compile_give_way_to_the_next():
    too_new = BEST._replace(name="too_new", flags="-mno-such-instructions")
    assert backend._load_core((too_new, BEST)) == (BEST, None)


def test_a_cache_that_cannot_be_written_is_named(compiler, tmp_path):
    compiler('touch "$output"')
    (tmp_path / "cache").touch()
    with pytest.raises(build.BuildError, match="RAYBEAM_CACHE"):
        build.build(BEST)


@pytest.mark.parametrize(
    ("more", "path"),
    [
        ("", "core"),
        ("--plain", "plain"),
        ("strategy=mixed", "core_scorer"),
        (f"loss={EXAMPLES}/focal_loss.py:focal", "core_scorer"),
        ("model=transformer", "plain"),
    ],
)
def test_the_row_records_the_path(more, path, workplace):
    assert "plain path" not in in_process(f"{TRAIN} {more}").output
    (row,) = pd.read_parquet("results/runs").itertuples()
    assert row.compute_path == path
    assert row.processor == torch.cpu.get_capabilities()["cpu_name"]
    assert (row.instruction_set == BEST.name) == (path != "plain")


def test_the_path_is_no_part_of_the_run_id(workplace):
    in_process(f"{TRAIN} --plain")
    assert "already" in in_process(TRAIN).stdout


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ("sse2", "portable"),
        ("avx2 fma3", "avx2"),
        ("avx2 fma3 avx512_f", "avx2"),
        ("avx2 fma3 avx512_f avx512_dq avx512_bw avx512_vl", "avx512"),
        ("avx2 fma3 avx512_f avx512_dq avx512_bw avx512_vl avx512_bf16", "avx512_bf16"),
        ("neon", "neon"),
        ("neon bf16", "neon_bf16"),
    ],
)
def test_the_quickest_instruction_set_is_chosen(capabilities, expected, monkeypatch):
    found = dict.fromkeys(capabilities.split(), True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: found)
    monkeypatch.delenv("RAYBEAM_ISA", raising=False)
    assert build.candidates()[0].name == expected


def test_an_instruction_set_can_be_forced_if_it_runs_here(monkeypatch):
    monkeypatch.setenv("RAYBEAM_ISA", "portable")
    assert backend.Backend.choose(Config.resolve({}), torch.device("cpu")).core.name == "portable"
    monkeypatch.setenv("RAYBEAM_ISA", "mmx")
    with pytest.raises(InputError, match="RAYBEAM_ISA is 'mmx'"):
        build.candidates()


@pytest.mark.slow
def test_a_sweep_without_a_compiler_says_so_once(tmp_path):
    command = ["sweep", "quickstart", "epochs=1", "beam_size=1", "hidden_dim=4"]
    environment = os.environ | {"CXX": "no-compiler", "RAYBEAM_CACHE": str(tmp_path / "cache")}
    options = {"env": environment, "cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-m", "raybeam", *command], **options)
    assert (done.returncode, done.stdout.count("plain path")) == (0, 1)
