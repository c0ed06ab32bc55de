"""What cannot fit in memory is refused before it is allocated. The machines here are made up."""

import re
import resource
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from corpora import write_toy
from launches import in_process
from taggers import config_of, random_dataset, small_trainer

import raybeam
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.runtime import host
from raybeam.runtime.host import Capacity, memory_limit
from raybeam.runtime.limits import check_training
from raybeam.runtime.memory import training_bytes, weight_count
from raybeam.spaces.syntax import load_space
from raybeam.sweeps.ray.fitting import check_workers_memory

GIB = 2**30


@pytest.fixture(autouse=True)
def on_a_small_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(host, "memory_limit", lambda: 8 * GIB)


def check(dataset, gibibytes=8, **keys):
    run = Run(config_of(keys), dataset.name, dataset.fingerprint)
    check_training([run], {dataset.fingerprint: dataset}, Capacity(gibibytes * GIB, "worker-3"))


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "main"},
        {"model": "simplified", "pos_dim": 0},
        {"model": "transformer", "model.layers": 3},
        {"model": "main", "task": "parsing"},
        {"model": "simplified", "task": "parsing"},
    ],
)
def test_a_built_in_model_is_measured_without_its_memory(keys):
    trainer = small_trainer(**keys)
    counted = weight_count(trainer.config, random_dataset())
    assert counted == sum(parameter.numel() for parameter in trainer.model.parameters())


@pytest.mark.parametrize("model", ["main", "simplified"])
@pytest.mark.parametrize("labels", [7, 1200])
def test_the_estimate_holds_for_the_core_too(model, labels):
    trainer = small_trainer(random_dataset(labels), model=model, hidden_dim=64, beam_size=1000)
    in_core = 4 * trainer.path._core.numbers_per_token(1000)
    assert 0.8 < training_bytes(trainer.config, trainer.pipeline.sizes, words=1) / in_core < 2


@pytest.mark.parametrize("key", ["beam_size", "hidden_dim", "word_dim", "pos_dim", "label_dim"])
@pytest.mark.parametrize("value", [10**7, 2**31 - 1])
def test_the_key_at_fault_is_named_with_a_value_that_fits(key, value):
    with pytest.raises(raybeam.InputError, match=f"worker-3 has 8.0 GiB. {key}={value} ") as error:
        check(dataset := random_dataset(), **{key: value})
    most = int(re.search(r"Set it to (\d+) or less", str(error.value))[1])
    check(dataset, **{key: most})
    with pytest.raises(raybeam.InputError):
        check(dataset, **{key: round(1.11 * most)})


def test_a_long_sentence_is_named_where_it_does_not_fit():
    dataset = random_dataset(lengths=(5, 1000, 3))
    advice = r"Sentence 2 of the train split has 1,000 words. Split .* over 7\d0 words, or set beam"
    with pytest.raises(raybeam.InputError, match=advice):
        check(dataset, model="transformer")
    check(dataset, model="transformer", gibibytes=32)
    check(dataset, model="transformer", beam_size=1)
    check(dataset, model="main")


def test_a_plugin_is_not_charged_for_weights_that_it_may_not_have():
    window = Path(__file__).parents[2] / "examples/window_scorer.py"
    check(random_dataset(), model=f"{window}:Window", hidden_dim=100_000)
    with pytest.raises(raybeam.InputError, match="beam_size=1000000 is too large"):
        check(random_dataset(), model=f"{window}:Window", beam_size=10**6)


def test_the_papers_runs_fit_a_laptop():
    dataset = random_dataset(labels=1300)
    runs = [Run(point.config, "data", "f") for point in load_space("paper").points()]
    check_training(runs, {"f": dataset}, Capacity(GIB, "laptop"))


@pytest.mark.parametrize("command", ["train", "sweep quickstart", "sweep quickstart --dry-run"])
@pytest.mark.parametrize("key", ["beam_size=1000000", "hidden_dim=100000"])
def test_commands_refuse_before_they_start_or_write_anything(command, key, monkeypatch):
    monkeypatch.setattr("raybeam.sweeps.ray.connection.connect", None)
    monkeypatch.setattr(host, "memory_limit", lambda: GIB)
    result = in_process(f"{command} {key}")
    assert (result.exit_code, f"{key} is too large" in result.stderr) == (2, True)
    assert not Path("results").exists()


def test_a_stored_model_refuses_too(monkeypatch):
    write_toy(Path("corpus"), sentences=12)
    in_process("train model=simplified hidden_dim=8 pos_dim=0 epochs=1 --data corpus")
    model = raybeam.load_model("results")
    for k in 10**9, 10**5000:
        with pytest.raises(raybeam.InputError, match="beam_size"):
            model.tag(["a"] * 20, beam_size=k)
        with pytest.raises(raybeam.InputError, match="beam_size"):
            model.stream(beam_size=k)

    monkeypatch.setattr(host, "memory_limit", lambda: 2**20)
    result = in_process("predict results", input="a " * 5000)
    assert (result.exit_code, "A sentence has 5,000 words" in result.stderr) == (2, True)


def test_a_control_group_or_ulimit_limits_the_memory(monkeypatch):
    monkeypatch.setattr(host, "usable_memory", lambda: 2000)
    assert memory_limit.__wrapped__() == 2000
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (1000, resource.RLIM_INFINITY))
    assert memory_limit.__wrapped__() == 1000


def test_a_cluster_is_judged_by_its_smallest_worker_and_not_by_its_head(monkeypatch):
    class GoneError(Exception):
        pass

    def get(answer):
        if answer is None:
            raise GoneError
        return answer

    def worker(gibibytes):
        answer = gibibytes and Capacity(gibibytes * GIB, f"worker-{gibibytes}")
        return SimpleNamespace(submit=lambda function, share: answer)

    ray = SimpleNamespace(get=get, exceptions=SimpleNamespace(RayError=GoneError))
    monkeypatch.setitem(sys.modules, "ray", ray)
    dataset = random_dataset(lengths=(1000,))
    runs = [Run(Config.resolve({"model": "transformer"}), "data", "f")]
    check_workers_memory(runs, {"f": dataset}, [worker(64), worker(None)], gpu_share=0)
    with pytest.raises(raybeam.InputError, match="worker-12 has 12"):
        check_workers_memory(runs, {"f": dataset}, [worker(64), worker(12)], gpu_share=0)
