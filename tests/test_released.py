"""What was released stays: the public surface, and whatever users have stored."""

import importlib
import inspect
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from launches import in_process, stamps
from studies import report
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.main import get_command

import raybeam
from raybeam.cli import app
from raybeam.config.keys import Config, choices
from raybeam.store.schema import TABLES

ROOT, FIXTURES = Path(__file__).parents[1], Path(__file__).parent / "fixtures"
MANUAL = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.S))
SHOWN = {*re.findall(r"\w+", CODE), *re.findall(r"(?<![\w-])--?[\w-]+|\w+\.\w+", CODE)}
"""The whole words, flags and options in the manual's code."""

NOT_BUILT_BY_USERS = {"Chart", "Model", "Stream", "Scorer", "Task", "Corpus", "TrainedRun"}
NOT_BUILT_BY_USERS |= {"InputError", "RunError", "StorageError"}


def signature(function):
    """Names, kinds and defaults, of the parameters that the manual shows."""
    full = inspect.signature(function)
    shown = [p for p in full.parameters.values() if p.name in SHOWN or p.default is p.empty]
    bare = [p.replace(annotation=p.empty) for p in shown if p.name != "self"]
    return str(full.replace(parameters=bare, return_annotation=full.empty))


def python_names():
    """What the modules offer, with the members that the manual shows."""
    for module in map(
        importlib.import_module, ["raybeam", "raybeam.report", "raybeam.report.figures"]
    ):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            is_called = inspect.isfunction(thing) or inspect.isclass(thing)
            yield path + (signature(thing) if is_called and name not in NOT_BUILT_BY_USERS else "")
            for member in vars(thing) if inspect.isclass(thing) else ():
                if (
                    member in SHOWN
                    and member[0] != "_"
                    and member not in inspect.get_annotations(thing)
                ):
                    value = getattr(thing, member)
                    yield f"{path}.{member}{signature(value) if callable(value) else ''}"


def commands():
    for name, command in get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        words = [p.metavar if p.required else f"[{p.metavar}]" for p in arguments]
        yield " ".join(["raybeam", name, *words])
        for option in command.params:
            for flag in option.opts if option not in arguments else ():
                default = f" = {option.default}" if option.default else ""
                yield f"raybeam {name} {flag}{'' if option.is_flag else ' VALUE'}{default}"


def keys_spaces_and_columns():
    """A key's value is the one under `recipe=fast`, since `auto` may improve."""
    for key, default in Config.resolve({"recipe": "fast"}).model_dump(exclude={"own_keys"}).items():
        yield f"key {key} = {default}"
        yield from (f"key {key} takes {value}" for value in choices(key))
    for key, default in Config.resolve(
        {"model": "transformer", "strategy": "mixed"}
    ).options.items():
        yield f"key {key} = {default}"
    yield from (f"space {path.stem}" for path in (ROOT / "searchspaces").glob("*.yaml"))
    for table, schema in TABLES.items():
        yield from (f"column {table}.{field.name}: {field.type}" for field in schema)


def test_the_public_surface():
    listed = set((FIXTURES / "public.txt").read_text().splitlines())
    found = {*python_names(), *commands(), *keys_spaces_and_columns()}
    assert not listed - found, "this would break users' programs"
    assert not found - listed, "add these to public.txt, if they are meant to stay for good"


def test_the_manual_has_every_public_name_flag_key_and_column():
    line = (
        r"^(?:raybeam(?:\.report|\.figures)*\.(\w+)|raybeam \w+ (-\S+)|key (\S+)|column \w+\.(\w+))"
    )
    names = {"".join(m) for m in re.findall(line, (FIXTURES / "public.txt").read_text(), re.M)}
    assert len(names) > 100
    assert not names - SHOWN


@pytest.fixture
def format1(tmp_path, monkeypatch):
    """A copy of it, as the working folder."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format1", tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_results_in_format_1_open_whole(format1):
    before = stamps(Path("results"))
    swept = in_process("sweep space.yaml --data corpus")
    assert (swept.exit_code, "3 runs, 3 already done" in swept.stdout) == (0, True)
    assert in_process("status results").exit_code == 0
    assert report("results", images=False).exit_code == 0

    for table, rows in format1["rows"].items():
        assert len(pd.read_parquet(f"results/{table}")) == rows
    accuracies = pd.read_parquet("results/runs").set_index("run_id").dev_accuracy
    assert accuracies.to_dict() == format1["dev_accuracy"]
    cells = pd.read_csv(next(Path("results/report").glob("grid-*.csv")))
    assert sorted(cells["mean"]) == pytest.approx(sorted(100 * accuracies))
    curves = [EventAccumulator(str(run)).Reload() for run in Path("results/tensorboard").iterdir()]
    assert [len(run.Scalars("accuracy/dev")) for run in curves] == [2, 2, 2]
    assert before.items() <= stamps(Path("results")).items()


def test_results_in_format_1_take_more_runs(format1):
    assert in_process("train hidden_dim=4 epochs=1 --data corpus").exit_code == 0
    runs = pd.read_parquet("results/runs").set_index("run_id")
    assert len(runs) == 4
    assert runs.dev_accuracy.to_dict().items() > format1["dev_accuracy"].items()


def test_results_in_format_2_open_whole_and_take_more_runs(format1):
    packed = shutil.copytree(FIXTURES / "format2", Path("packed"))
    before = stamps(packed)
    swept = in_process("sweep space.yaml --data corpus --out packed")
    assert (swept.exit_code, "3 runs, 3 already done" in swept.stdout) == (0, True)
    assert in_process("status packed").stdout.endswith("Nothing is left to train.\n")
    assert report("packed", charts=False).exit_code == 0
    cells = pd.read_csv(next(packed.glob("report/grid-*.csv")))
    assert sorted(cells["mean"] / 100) == pytest.approx(sorted(format1["dev_accuracy"].values()))
    for table in TABLES:
        ours, original = (pd.read_parquet(f"{folder}/{table}") for folder in (packed, "results"))
        pd.testing.assert_frame_equal(ours[original.columns], original, check_exact=True)

    assert in_process("train hidden_dim=4 epochs=1 --data corpus --out packed").exit_code == 0
    assert len(pd.read_parquet("packed/runs")) == 4
    assert before.items() <= stamps(packed).items()


def test_models_in_format_1_give_what_they_gave(format1):
    assert len(format1["best"]) == 4
    for folder, expected in format1["best"].items():
        best = raybeam.load_model(folder).beams([["d", "a", "n", "v"]], [["D", "A", "N", "V"]])[0][
            0
        ]
        assert (best.labels, best.heads) == (expected["labels"], expected["heads"])
        assert best.score == pytest.approx(expected["score"], abs=1e-4)
