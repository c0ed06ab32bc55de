"""The benchmarks that no other test uses still run. Their figures are not judged."""

import subprocess
import sys
from pathlib import Path

import pytest

import raybeam

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def printed(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_reading():
    assert "jsonl: " in printed("reading", "--data", "tests/fixtures/format1/corpus")


def test_scale():
    assert "160 runs: " in printed("scale", "--only", "overhead", "--seeds", "1")


def test_seq2seq(tmp_path):
    (pairs := tmp_path / "pairs").mkdir()
    (pairs / "train.tsv").write_text("".join(f"w{n}\t{n % 7} x\n" for n in range(30)))
    run = raybeam.train(data=pairs, format="pairs", out=tmp_path / "out", hidden_dim=8, epochs=1)
    assert "k=4 over k=1" in printed("seq2seq", run, pairs, "--batches", "2")
