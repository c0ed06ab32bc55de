"""No command lets a user's text act on a terminal, and data in a pipe stays exact."""

import io
import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from launches import in_process
from typer.main import get_command

from raybeam.cli import app

CODES = "\x1b[2J\x9b1m\x07"
SHOWN = r"\x1b[2J\x9b1m\x07"
CORPUS, OUT = f"corpus{CODES}", f"out{CODES}"
TRAIN = f"model=simplified hidden_dim=8 pos_dim=0 epochs=1 --data {CORPUS} --out {OUT}"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    (corpus := tmp_path_factory.mktemp("original") / CORPUS).mkdir()
    labels = [f"A{CODES}", f"B{CODES}"]
    rows = ({"words": [f"w{CODES}", "x"], "labels": labels[::step]} for step in (1, -1) * 3)
    text = "".join(f"{json.dumps(row)}\n" for row in rows)
    Path(corpus, "train.jsonl").write_text(text + '{"words": ["x"], "labels": ["C"]}\n')
    Path(corpus, "dev.jsonl").write_text(text)
    with chdir(corpus.parent):
        assert in_process(f"train {TRAIN}").exit_code == 0
    return corpus.parent


@pytest.fixture(autouse=True)
def beside_a_model_with_codes_everywhere(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))


def test_messages_and_tables_spell_out_control_codes():
    Path("mine.py").write_text(f"def f(n): raise ValueError({CODES!r})")
    Path("broken.py").write_text(f"raise ValueError({CODES!r})")
    Path(f"space{CODES}.yaml").write_text("seed: 0")
    for command in [
        f"data {CORPUS}",
        f"train {TRAIN} loss=mine.py:f",
        f"train {TRAIN} loss=broken.py:f",
        f"sweep space{CODES}.yaml {TRAIN}",
        f"status {OUT}",
        f"evaluate {OUT} {CORPUS}",
        f"explain {OUT} {CORPUS} --out {CODES}.svg",
        f"report {CODES}",
        f"predict {OUT} {CODES}",
    ]:
        output = in_process(command, color=True).output
        assert SHOWN in output, command
        assert not set("\x1b\x9b\x07") & set(output), command


@pytest.mark.parametrize("option", ["", "--stream", "--weights", "--n-best 2"])
@pytest.mark.parametrize("terminal", [False, True])
def test_predict_is_exact_in_a_pipe_and_safe_in_a_terminal(option, terminal, monkeypatch):
    class Output(io.BytesIO):
        def isatty(self):
            return terminal

    Path("words.txt").write_text(f"w{CODES}\n")
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(Output()))
    get_command(app)(["predict", OUT, "words.txt", *option.split()], standalone_mode=False)
    printed = stdout.buffer.getvalue().decode()
    if terminal:
        assert r"\x9b" in printed
        assert not set("\x1b\x9b\x07") & set(printed)
    elif "n-best" in option:
        assert json.loads(printed)["words"] == [f"w{CODES}"]
    else:
        assert printed.startswith(f"w{CODES}\t")
        assert printed.count(CODES) > 1
