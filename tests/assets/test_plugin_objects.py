"""Objects as plug-ins: the object runs, its name follows it, and a worker's copy does the same."""

import hashlib
import importlib
import linecache
import os
import pickle
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import ModuleType

import pytest
import torch
from taggers import config_of

from raybeam.assets import registry
from raybeam.assets.plugins.files import PluginFile, load_plugin, place_of, using_plugins
from raybeam.assets.plugins.objects import PluginObject
from raybeam.assets.plugins.parcels import Parcel
from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.models.taggers import Simplified
from raybeam.search.losses import log_beam

CELL_NUMBERS = count()


@pytest.fixture
def notebook(monkeypatch):
    """Run cells as a freshly started IPython does, and return what they call `it`."""

    def run(*cells):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        for cell in cells:
            name = f"<cell {next(CELL_NUMBERS)}>"
            linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
            exec(compile(cell, name, "exec"), vars(main))
        return main.it

    return run


IMPORTS = """
import collections, functools, math, os, random, re, threading
import scipy.special, torch, torch.nn.functional as F, numpy as np
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple
from torch import Tensor, nn
"""
# In each, the result depends on the number 3.
CELLS = {
    "a constant": "K = 3\ndef it(x: Tensor) -> Tensor: return F.relu(x) * K",
    "a helper": "def helper(x): return x * 3\ndef it(x): return helper(x) + math.pi",
    "a submodule": "def it(x): return x * scipy.special.expit(3)",
    "a closure": "def make(k): return lambda x: x * k\nit = make(3)",
    "closures of one maker": (
        "def make(k, then=abs):\n def f(x): return then(x * k)\n return f\n"
        "it = make(2, make(5, make(3)))"
    ),
    "one of a line's lambdas": "_, it, _ = lambda x: x, lambda x: x * 3, lambda x: -x",
    "a lambda in a lambda": "it = (lambda k: lambda x: x * k)(3)",
    "a default from a loop": "it = [lambda x, k=k: x * k for k in (3, 4)][0]",
    "a default that has moved on": "K = 3\ndef it(x, *, k: float = K): return x * k\nK = 5",
    "a partial": "def f(k, x, w): return x * k * w\nit = functools.partial(f, 3, w=torch.ones(2))",
    "recursion": (
        "def it(x, n=3): return other(x, n) if n else x\ndef other(x, n): return 2 * it(x, n - 1)"
    ),
    "a counter": "def make(n):\n def f(x):\n  nonlocal n\n  n += 0\n  return x * n\n return f\n"
    "it = make(3)",
    "decorators": (
        "def scaled(f):\n @functools.wraps(f)\n def g(x): return 3 * f(x)\n return g\n"
        "@functools.cache\ndef one(): return 1\n@torch.no_grad()\ndef same(x): return x\n"
        "@scaled\ndef it(x): return same(x) * one()"
    ),
    "arrays": (
        "W, A, S = torch.tensor([1.0, 3]), np.ones(2, np.float32), np.float64(2)\n"
        "T = torch.float64\ndef it(x): return (x * W * torch.tensor(A) * S).to(T)"
    ),
    "containers": (
        "C = {'k': [(3,), {'b', 'a'}, -math.inf, re.compile('a'), range(2)]}\n"
        "def it(x): return x * C['k'][0][0] * len(C['k'][1])"
    ),
    "a module with weights": (
        "class Scale(nn.Module):\n def __init__(self, k):\n  super(Scale, self).__init__()\n"
        "  self.k, self.act = nn.Parameter(torch.tensor(k * 1.0)), nn.ReLU()\n"
        " def forward(self, x): return self.act(x) * self.k\nit = Scale(3)"
    ),
    "records": (
        "class Pair(NamedTuple):\n a: Tensor\n b: int = 1\nclass Mode(Enum):\n A = 1\n"
        "@dataclass(frozen=True)\nclass Settings:\n k: int\n mode: Mode\nS = Settings(3, Mode.A)\n"
        "def it(x): return Pair(x).a * S.k * (S.mode is Mode.A)"
    ),
    "classes as they are now": (
        "class Base:\n k = 1\n def f(self, x): return x * self.k\nclass Sub(Base): pass\n"
        "Base.k = 3\nclass Base: k = 7\nit = Sub().f"
    ),
    "a value set on a dataclass": (
        "@dataclass\nclass S:\n k: int = 1\n def f(self, x): return x * S.k\nS.k = 3\nit = S().f"
    ),
    "getattr": "class S: _k = 1\nS._k = 3\ndef it(x): return x * getattr(S, '_' + 'k')",
    "globals": "K = 3\ndef it(x): return x * globals()['K']",
    "an attribute of the function": "def it(x): return x * it.k\nit.k = 3",
    "replaced code": "def it(x): return x\nit.__code__ = (lambda x: x * 3).__code__",
    "code without source": "exec('def it(x): return x * 3')",
    "a cached property": (
        "class S:\n @functools.cached_property\n def k(self): return 3\ndef it(x): return x * S().k"
    ),
    "a cached function": "@functools.cache\ndef k(): return 3\ndef it(x): return x * k()",
    "a lock, a cycle and a large tensor": (
        "L, C, W = threading.Lock(), [], torch.ones(10**6)\nC.append(C)\nW[-1] = 3\n"
        "def it(x):\n with L: return x * len(C) * W[-1]"
    ),
    "a long chain": (
        "C = collections.deque([3])\nfor _ in range(100): C = [C]\n"
        "def it(x):\n c = C\n while type(c) is list: c = c[0]\n return x * c[0]"
    ),
}
X = torch.tensor([1.0, 2.0])


def name_of(thing):
    return config_of({"loss": thing}).loss


def registered(name):
    return registry.find(name, PluginFile)


def on_a_worker(name, *arguments):
    parcel = pickle.loads(pickle.dumps(Parcel.of([registered(name)])))
    with using_plugins(parcel.open()):
        return load_plugin(name)(*arguments)


@pytest.mark.parametrize("case", CELLS)
def test_the_object_runs_and_its_name_follows_what_it_uses(case, notebook):
    name = name_of(original := notebook(IMPORTS, CELLS[case]))
    assert load_plugin(name) is original
    copied = on_a_worker(name, X)
    assert torch.equal(copied, original(X))
    assert name_of(original) == name
    assert name_of(notebook("unused = 1", IMPORTS, f"# Again.\n\n{CELLS[case]}")) == name
    edited = CELLS[case].replace(" 3", " 4").replace("(3", "(4").replace("[3", "[4")
    assert name_of(notebook(IMPORTS, edited.replace("=3", "=4"))) != name


SCRIPT = """
import enum, re
from os import environ
from random import random
from raybeam.assets.plugins.objects import PluginObject
class Mode(enum.Enum): A, B, C = range(3)
VALUES = set("abcdef"), set(Mode), {object(), re.compile("a")}, random, environ
print(PluginObject.of(lambda x: x in {"a", "b", "c"} and VALUES).hash)
"""


def test_a_name_is_the_same_in_another_process(tmp_path):
    def name(seed):
        (path := tmp_path / f"{seed}.py").write_text(SCRIPT)
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, path], env=environment)

    assert name("1") == name("2")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write the user's modules, whose names begin with `my_`, and forget them afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(path, text):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)
        importlib.invalidate_caches()

    yield write
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def test_an_edit_counts_once_its_module_is_reloaded(write):
    write("my_losses.py", "def f(x): return x * 2")
    module = importlib.import_module("my_losses")
    before = name_of(module.f)
    write("my_losses.py", "def f(x): return x + 20")
    assert name_of(module.f) == before
    assert "20" not in PluginObject.of(module.f).text
    after = name_of(importlib.reload(module).f)
    assert [load_plugin(name)(1) for name in (before, after)] == [2, 21]
    assert "x + 20" in registered(after).text


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    "cell",
    [
        "import my_tools.scales\ndef it(x): return my_tools.scales.scale(x)",
        "from my_tools import scales\ndef it(x): return x * getattr(scales, 'k'.upper())",
        "from my_tools.scales import *\ndef it(x): return scale(x)",
        "def it(x):\n from my_tools.scales import K\n return x * K",
        "def it(x):\n import my_tools\n return my_tools.late(x)",
        "import importlib\ndef it(x): return x * importlib.import_module('my_tools.scales').K",
    ],
)
def test_the_users_modules_count_as_they_are_now_and_go_to_workers(cell, as_file, notebook, write):
    write("my_tools/__init__.py", "def late(x):\n from .scales import scale\n return scale(x)")
    write("my_tools/scales.py", "import my_tools\nK = 2\ndef scale(x): return K * x")
    write("mine.py", cell)

    def name():
        return name_of("mine.py:it" if as_file else notebook(cell))

    first = name()
    assert (load_plugin(first)(1), name()) == (2, first)
    sys.modules["my_tools.scales"].K = 5
    second = name()
    assert second != first
    parcel = Parcel.of([registered(second)])
    forget_modules()
    Path("my_tools").rename("elsewhere")
    with using_plugins(parcel.open()):
        assert load_plugin(second)(1) == 5
    assert "my_tools" not in sys.modules


def test_a_file_follows_an_edit_of_its_helper_and_else_has_the_hash_of_its_text(write):
    write("my_middle.py", "from my_helper import K")
    write("mine.py", "from my_middle import K\ndef f(x): return K")
    names = []
    for k in 2, 30:
        write("my_helper.py", f"K = {k}")
        names.append(name_of("mine.py:f"))
    assert [load_plugin(name)(0) for name in names] == [2, 30]
    write("alone.py", text := "import os, torch, raybeam\ndef f(x):\n import scipy")
    assert name_of("alone.py:f") == f"alone.py:f@{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def test_a_module_that_cannot_be_copied_is_imported_and_checked(write):
    write("my_db.py", "import sqlite3\nDB, K = sqlite3.connect(':memory:'), 2")
    write("mine.py", "import my_db\ndef f(x): return my_db.DB and my_db.K")
    assert on_a_worker(name_of("mine.py:f"), 0) == 2
    sys.modules["my_db"].K = 5
    parcel = Parcel.of([registered(name_of("mine.py:f"))])
    forget_modules()
    with pytest.raises(InputError, match="they differ there"):
        parcel.open()


def test_copies_share_their_state_with_each_other_and_not_with_the_originals(notebook):
    cell = "SEEN = []\nclass Add:\n def __call__(self, x): SEEN.append(x)\n"
    add, count, seen = notebook(cell + "it = Add(), lambda x: len(SEEN), SEEN")
    config = config_of({"loss": add, "strategy": count})
    with using_plugins(Parcel.of(Run(config, "", "").plugin_files()).open()):
        config.bind("loss")("copy")
        assert config.bind("strategy")(0) == 1
    add("original")
    assert seen == ["original"]


def test_an_error_in_a_copy_names_its_line():
    def fails(n):
        return 1 / n

    with pytest.raises(ZeroDivisionError) as raised:
        on_a_worker(name_of(fails), 0)
    line = fails.__code__.co_firstlineno + 1
    assert place_of(raised.value) == f"test_plugin_objects.py:{line}"


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("compiler", ["torch.compile(backend='eager')", "torch.jit.script"])
def test_compiled_functions(compiler, notebook):
    cell = f"import torch\n@{compiler}\ndef f(x): return x * {{}}\ndef it(x): return f(x)"
    name, again, edited = (name_of(notebook(cell.format(k))) for k in (3, 3, 4))
    assert name == again != edited
    assert on_a_worker(name, X).tolist() == [3, 6]


def test_the_record_has_definitions_and_no_values(notebook):
    cell = """
import torch
from torch import nn
CONFIG = {"scale": 2, "key": "secret"}
class Scale(nn.Module):
    token = "secret"
    def forward(self, x): return x * CONFIG["scale"]
def make():
    key = "secret"
    def focal(n): return Scale()(torch.exp(n)) if key else 0  # a comment
    return focal
it = make()
"""
    assert PluginObject.of(notebook(cell)).text.split("\n", 2)[2] == (
        "import torch\nimport torch.nn as nn\n\n\n"
        "def focal(n):\n    return Scale()(torch.exp(n)) if key else 0\n\n\n"
        "class Scale(nn.Module):\n    token = ...\n\n"
        "    def forward(self, x):\n        return x * CONFIG['scale']"
    )


def test_built_in_objects_are_their_names():
    by_object = config_of({"loss": log_beam, "model": Simplified})
    assert by_object == config_of({"loss": "log_beam", "model": "simplified"})


def test_a_run_may_have_two_lambdas():
    config = config_of({"loss": lambda n: 1, "strategy": lambda n: 2})
    assert [config.bind(kind)(0) for kind in ("loss", "strategy")] == [1, 2]


def test_a_partials_numbers_are_options_and_its_tensors_are_not(notebook):
    cell = "Whole = int\ndef f(n, *, k: 'Whole' = 1, w=None): ...\n"
    cell += "it = functools.partial(f, k=2, w=torch.ones(2))"
    config = config_of({"loss": notebook(IMPORTS, cell)})
    assert config.options == {"loss.k": 2}
    with using_plugins(Parcel.of(Run(config, "", "").plugin_files()).open()):
        assert config.bind("loss").keywords["k"] == 2


@pytest.mark.parametrize(
    ("key", "cell", "message"),
    [
        ("loss", "it = 3", "loss takes a name, FILE.py:NAME, a function or a class, not 3"),
        ("model", "it = nn.Linear(1, 1)", "Give the model's class, and not an instance"),
    ],
)
def test_what_is_no_component_is_refused(key, cell, message, notebook):
    with pytest.raises(InputError, match=message):
        config_of({key: notebook(IMPORTS, cell)})
